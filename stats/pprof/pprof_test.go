package pprof

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/stats"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAllocator(t *testing.T, conf string) *allocator.Allocator {
	a, err := allocator.New(sim.New(8<<30), allocator.WithoutEnvironment(), allocator.WithConf(conf))
	must(t, err)
	t.Cleanup(func() { _ = a.Close() }) // tests leave buffers live
	return a
}

func loadWeights(t *testing.T, a *allocator.Allocator) {
	_, err := a.Scope("weights").Alloc(64<<20, allocator.Stream{})
	must(t, err)
}

// leakyStep keeps one buffer of 16 MiB in three.
func leakyStep(t *testing.T, a *allocator.Allocator) {
	for i := range 3 {
		buf, err := a.Alloc(16<<20, allocator.Stream{})
		must(t, err)
		if i > 0 {
			must(t, buf.Free())
		}
	}
}

func encoded(t *testing.T, sources ...Source) []byte {
	var out bytes.Buffer
	must(t, Write(&out, sources...))
	return out.Bytes()
}

func parsed(t *testing.T, sources ...Source) *profile.Profile {
	p, err := profile.ParseData(encoded(t, sources...))
	must(t, err)
	return p
}

// totals are allocated objects and space, then objects and space in use.
func totals(p *profile.Profile) (sums [4]int64) {
	for _, sample := range p.Sample {
		for i, value := range sample.Value {
			sums[i] += value
		}
	}
	return sums
}

func TestGoToolPprof(t *testing.T) {
	goTool, dir := testenv.Program(t, "go"), t.TempDir()
	save := func(name string, a Source) { must(t, os.WriteFile(filepath.Join(dir, name), encoded(t, a), 0o600)) }
	a, plain := newAllocator(t, "record_stacks:all"), newAllocator(t, "")
	loadWeights(t, a)
	save("before", a)
	leakyStep(t, a)
	save("after", a)
	loadWeights(t, plain)
	save("plain", plain)
	server := httptest.NewServer(Handler(a))
	defer server.Close()

	const weights, leak = `(?m)^ +64MB .* 64MB .*\.loadWeights$`, `(?m)^ +16MB .* 16MB .*\.leakyStep$`
	cases := []struct{ args, want, not string }{
		{"-top after", weights, `allocator\.|No stacks|binary`},
		{"-top " + server.URL, leak, `allocator\.`},
		{"-top -sample_index=alloc_space after", `(?m)^ +48MB .*\.leakyStep$`, `inuse`},
		{"-top -sample_index=alloc_objects after", `(?m)^ +3 .*\.leakyStep$`, `inuse`},
		{"-top -diff_base before after", leak, `loadWeights`},
		{"-top -tagfocus label=weights after", weights, `leakyStep`},
		{"-top -tagfocus device=gpu0 after", weights, `matched no`},
		{"-top plain", `(?s)No stacks were recorded.* 64MB .*no stack recorded: see the setting record_stacks`, `loadWeights`},
	}
	for _, c := range cases[:testenv.Size(len(cases), 2)] {
		cmd := exec.CommandContext(t.Context(), goTool, append([]string{"tool", "pprof"}, strings.Fields(c.args)...)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PPROF_TMPDIR="+dir)
		out, err := cmd.CombinedOutput()
		if err != nil || !regexp.MustCompile(c.want).Match(out) || regexp.MustCompile(c.not).Match(out) {
			t.Errorf("pprof %s: %v; want %s and not %s in:\n%s", c.args, err, c.want, c.not, out)
		}
	}
}

func TestTotalsAreThoseOfStats(t *testing.T) {
	// Buffers this large are always sampled.
	for _, conf := range []string{"record_stacks:off", "record_stacks:sampled", "record_stacks:all"} {
		a, b := newAllocator(t, conf), newAllocator(t, conf)
		loadWeights(t, a)
		leakyStep(t, a)
		leakyStep(t, b)
		if got, want := totals(parsed(t, a, b)), [4]int64{7, 160 << 20, 3, a.Allocated() + b.Allocated()}; got != want {
			t.Errorf("%s: got %v, want %v", conf, got, want)
		}
	}
}

type sitesFunc func() []stats.Site

func (f sitesFunc) Sites() []stats.Site  { return f() }
func (sitesFunc) Reading() stats.Reading { return stats.Reading{DeviceOrdinal: 2} }

func TestOddSites(t *testing.T) {
	p := parsed(t, sitesFunc(func() []stats.Site {
		return []stats.Site{{}, {Label: "a\x1b\xff", LiveBuffers: 1, LiveBytes: 512, EverBuffers: 9, EverBytes: math.MinInt64}}
	}))
	if got, want := totals(p), [4]int64{9, math.MaxInt64, 1, 512}; len(p.Sample) != 1 || got != want {
		t.Fatalf("got %v in %d samples, want %v in one", got, len(p.Sample), want)
	}
	if tags := p.Sample[0].Label; !slices.Equal(tags["label"], []string{`a\x1b\xff`}) || !slices.Equal(tags["device"], []string{"gpu2"}) {
		t.Errorf("got the tags %q", tags)
	}
}

func TestWriteErrors(t *testing.T) {
	for _, source := range []Source{nil, (*allocator.Allocator)(nil)} {
		if err := Write(io.Discard, source); err == nil {
			t.Errorf("%#v was accepted", source)
		}
	}
	r, w := io.Pipe()
	must(t, r.Close())
	if err := Write(w); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestHandlerServesAChange(t *testing.T) {
	site := stats.Site{LiveBuffers: 9, LiveBytes: 9000, EverBytes: 1 << 60}
	server := httptest.NewUnstartedServer(Handler(sitesFunc(func() []stats.Site {
		site.LiveBuffers, site.LiveBytes = site.LiveBuffers-1, site.LiveBytes-512
		site.EverBuffers, site.EverBytes = site.EverBuffers+1, site.EverBytes+3
		return []stats.Site{site}
	})))
	server.Config.WriteTimeout = 900 * time.Millisecond // less than the wait
	server.Start()
	defer server.Close()
	response, err := server.Client().Get(server.URL + "?seconds=1")
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	p, err := profile.Parse(response.Body)
	must(t, err)
	if got, want := totals(p), [4]int64{1, 3, -1, -512}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestHandlerRefuses(t *testing.T) {
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		handler     http.Handler
		query, want string
		status      int
	}{
		{Handler(), "seconds=0", "1 to 3600", http.StatusBadRequest},
		{Handler(), "seconds=3601", "1 to 3600", http.StatusBadRequest},
		{Handler(), "seconds=soon", `"soon"`, http.StatusBadRequest},
		{Handler(), "seconds=3600", "canceled", http.StatusInternalServerError},
		{Handler(nil), "", "nil", http.StatusInternalServerError},
	} {
		response := httptest.NewRecorder()
		c.handler.ServeHTTP(response, httptest.NewRequestWithContext(gone, http.MethodGet, "/?"+c.query, nil))
		if response.Code != c.status || !strings.Contains(response.Body.String(), c.want) {
			t.Errorf("%q: got %d %s", c.query, response.Code, response.Body)
		}
	}
}
