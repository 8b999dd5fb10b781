package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/http"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/examples/internal/progress"
)

const mib = 1 << 20

// raced reports whether the race detector is on, which slows the arithmetic many times.
func raced() bool {
	build, _ := debug.ReadBuildInfo()
	return build != nil && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t testing.TB, dev *sim.Device, conf string) *trainer {
	t.Helper()
	c, err := loadCorpus("")
	must(t, err)
	tr, err := newTrainer(alloctest.New(t, dev, allocator.WithConf(conf), allocator.WithLogger(slog.New(slog.DiscardHandler))), c)
	must(t, err)
	t.Cleanup(func() { must(t, tr.root.Close()) })
	return tr
}

func losses(t *testing.T, tr *trainer, steps int) []float32 {
	t.Helper()
	all, err := tr.train(t.Context(), steps, steps, progress.New(io.Discard, steps))
	must(t, err)
	return all
}

func TestBeatsABigramModel(t *testing.T) {
	tr := start(t, sim.New(1<<30), "")
	steps, want := 110, bigramLoss(tr.corpus)-0.05
	if raced() || testing.Short() {
		steps, want = 8, math.Log(float64(len(tr.corpus.alphabet))) // only better than guessing
		tr.corpus.heldOut = tr.corpus.heldOut[:200]
	}
	losses(t, tr, steps)
	got, err := tr.heldOutLoss()
	must(t, err)
	if t.Logf("held-out loss %.3f, needed %.3f", got, want); !(got < want) {
		t.Fail()
	}
}

// A model that saw its targets would beat any baseline.
func TestModelCannotSeeAhead(t *testing.T) {
	tr := start(t, sim.New(1<<30), "")
	logits := func(passage ...int32) []float32 {
		scores, err := tr.model.Logits(tr.root.NoGrad(""), [][]int32{passage})
		must(t, err)
		values, err := scores.Floats()
		must(t, err)
		return values
	}
	a, b, before := logits(1, 2, 3, 4), logits(1, 2, 9, 4), 2*len(tr.corpus.alphabet)
	if !slices.Equal(a[:before], b[:before]) || a[len(a)-1] == b[len(b)-1] {
		t.Error("a character must change what follows it, and nothing before it")
	}
}

func TestLossesDoNotDependOnThePolicy(t *testing.T) {
	const steps = 5
	segments := start(t, sim.New(1<<30), "")
	want := losses(t, segments, steps)
	peak := segments.memory.Stats().AllocatedBytes.All.Peak

	// The card has one page to spare, and another stream has used all that it could.
	paged := start(t, sim.New((peak/(2*mib)+2)*2*mib), "expandable_segments:True")
	stream, err := paged.memory.NewStream()
	must(t, err)
	must(t, paged.memory.Prefill(stream, slices.Repeat([]int64{mib}, int(peak/(2*mib))*2+2)...))

	for name, tr := range map[string]*trainer{"pages": paged, "no caching": start(t, sim.New(1<<30), "no_caching:True")} {
		if got := losses(t, tr, steps); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
	if paged.memory.Stats().Pages.Moved == 0 {
		t.Error("no page moved, so the card was not tight")
	}
}

func TestSplitsTheBatchWhenMemoryRunsOut(t *testing.T) {
	small := start(t, sim.New(2*mib), "")
	got, want := losses(t, small, 4), losses(t, start(t, sim.New(1<<30), ""), 4)
	if small.memory.Stats().Failures == 0 || !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-4 }) {
		t.Errorf("got %v after %d failures, want %v", got, small.memory.Stats().Failures, want)
	}
}

func TestGivesUpWhenOnePassageDoesNotFit(t *testing.T) {
	tr := start(t, sim.New(2*mib), "")
	ballast, err := tr.memory.Alloc(mib, allocator.Stream{})
	must(t, err)
	before := tr.memory.Allocated()
	_, err = tr.train(t.Context(), 1, 1, progress.New(io.Discard, 1))
	if _, ok := errors.AsType[*allocator.OOMError](err); !ok || tr.memory.Allocated() != before {
		t.Errorf("got %v, and %d bytes allocated after %d", err, tr.memory.Allocated(), before)
	}
	must(t, ballast.Free())
}

func memoryCalls(dev *sim.Device) int64 {
	return dev.Count(sim.CallAlloc, sim.CallFree, sim.CallReserve, sim.CallUnreserve,
		sim.CallCreate, sim.CallRelease, sim.CallMap, sim.CallSetAccess, sim.CallUnmap)
}

func fixedStep(t testing.TB, tr *trainer, length int) {
	_, err := tr.step(tr.batch(length), progress.New(io.Discard, 1))
	must(t, err)
}

func TestWarmStepMakesNoAllocationCall(t *testing.T) {
	for _, conf := range []string{"", "expandable_segments:True"} {
		dev := sim.New(1 << 30)
		tr := start(t, dev, conf)
		allocated := tr.memory.Allocated()
		fixedStep(t, tr, minLength)
		warm := memoryCalls(dev)
		for range 3 {
			if fixedStep(t, tr, minLength); memoryCalls(dev) != warm || tr.memory.Allocated() != allocated {
				t.Fatalf("%q: calls went from %d to %d, and bytes from %d to %d", conf, warm, memoryCalls(dev), allocated, tr.memory.Allocated())
			}
		}
	}
}

// BenchmarkDriverCalls counts the calls that get or return memory in a step of the
// longest batch. Its times are those of the simulator.
func BenchmarkDriverCalls(b *testing.B) {
	for _, policy := range [][2]string{{"segments", ""}, {"pages", "expandable_segments:True"}, {"no_caching", "no_caching:True"}} {
		b.Run(policy[0], func(b *testing.B) {
			dev := sim.New(24 << 30)
			tr := start(b, dev, policy[1])
			cold := memoryCalls(dev)
			fixedStep(b, tr, maxLength)
			warm, buffers := memoryCalls(dev), tr.memory.Stats().Allocations.All.Added
			for b.Loop() {
				fixedStep(b, tr, maxLength)
			}
			b.ReportMetric(float64(warm-cold), "calls/first-step")
			b.ReportMetric(float64(memoryCalls(dev)-warm)/float64(b.N), "calls/step")
			b.ReportMetric(float64(tr.memory.Stats().Allocations.All.Added-buffers)/float64(b.N), "buffers/step")
		})
	}
}

func TestSampleIsEscaped(t *testing.T) {
	tr := start(t, sim.New(1<<30), "")
	tr.corpus.heldOut = tr.corpus.heldOut[:2]
	for i := range tr.corpus.alphabet {
		tr.corpus.alphabet[i] = []rune("\x1b\u202e")[i%2]
	}
	var out strings.Builder
	must(t, report(&out, tr, 20))
	if got := out.String(); strings.ContainsAny(got, "\x1b\u202e") || !strings.Contains(got, `\x1b`) {
		t.Errorf("got %q", got)
	}
}

// scraper is an output that fetches each address printed on it, and then interrupts.
type scraper struct {
	strings.Builder
	t         *testing.T
	pages     []string
	interrupt func()
}

func (s *scraper) Write(p []byte) (int, error) {
	if strings.HasPrefix(string(p), "step") {
		for _, url := range regexp.MustCompile(`http://127\.0\.0\.1:\S+`).FindAllString(s.String(), -1) {
			response, err := http.Get(url)
			must(s.t, err)
			page, err := io.ReadAll(response.Body)
			must(s.t, errors.Join(err, response.Body.Close()))
			s.pages = append(s.pages, string(page))
		}
		s.interrupt()
	}
	return s.Builder.Write(p)
}

func TestRunServesAndReportsAfterAnInterrupt(t *testing.T) {
	t.Setenv("CUALLOC_CONF", "expandable_segments:True")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	out := &scraper{t: t, interrupt: cancel}
	must(t, run(ctx, out, options{device: "sim:1GiB", text: save(t, []byte(prose)), steps: 1000, sample: 5}))
	for _, want := range []string{"Device: sim:1GiB", "Interrupted after 1 of 1000", "Held-out loss", "Sample:", "Reserved", "Pages:"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, out.String())
		}
	}
	if len(out.pages) != 2 || !strings.Contains(out.pages[0], `"optimizer"`) || !strings.HasPrefix(out.pages[1], "\x1f\x8b") {
		t.Errorf("want metrics and a gzipped profile, got %.300q", out.pages)
	}
}
