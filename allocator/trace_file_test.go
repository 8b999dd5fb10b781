package allocator_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/stats/snapshot"
)

func TestATraceFileKeepsUpAndOpensWhereverItIsCut(t *testing.T) {
	for _, name := range []string{"run.trace", "run.trace.gz"} {
		inBubble(t, name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), name)
			r := newRig(t, gib, `trace_file:"`+path+`"`)
			opening, err := os.ReadFile(path)
			must(t, err)
			for i := range 20 {
				r.free(r.alloc(1000, legacy))
				time.Sleep(300 * time.Millisecond)
				synctest.Wait()
				recorded, err := trace.Load(path, nil)
				must(t, err)
				equal(t, "events on disk", len(recorded.Events), 2*(i+1))
			}
			must(t, r.Close())
			whole, err := os.ReadFile(path)
			must(t, err)
			equal(t, "gzipped", whole[0] == 0x1f, filepath.Ext(name) == ".gz")
			for n := len(opening); n <= len(whole); n++ {
				cut, err := trace.Load("-", bytes.NewReader(whole[:n]))
				must(t, err)
				saysCut := slices.ContainsFunc(cut.Departures, func(d trace.Departure) bool { return d.Kind == "cut_short" })
				if cut.PeakLive%1000 != 0 || saysCut == cut.Run.Stopped || n == len(whole) && saysCut || len(cut.Events) < 40 && !saysCut {
					t.Fatalf("cut at %d of %d bytes: %+v", n, len(whole), cut)
				}
			}
		})
	}
}

func TestASecondAllocatorSparesARunningTrace(t *testing.T) {
	const variable = "CUALLOC_TEST_RUNNING_TRACE"
	refused := func(path string) {
		t.Helper()
		_, err := allocator.New(sim.New(gib), allocator.WithoutEnvironment(), allocator.WithConf(`trace_file:"`+path+`"`))
		if err == nil || !strings.Contains(err.Error(), "{pid}") {
			t.Fatalf("got %v, want advice on the path", err)
		}
	}
	if path := os.Getenv(variable); path != "" {
		refused(path)
		return
	}
	wantPeak := func(path string, want int64) {
		t.Helper()
		recorded, err := trace.Load(path, nil)
		must(t, err)
		equal(t, "peak of the trace", recorded.PeakLive, want)
	}
	for _, conf := range []string{"expandable_segments:False", "expandable_segments:True"} {
		path := filepath.Join(t.TempDir(), "run.trace")
		conf += `,trace_file:"` + path + `"`
		first := newRig(t, gib, conf)
		first.free(first.alloc(654321, legacy))
		refused(path)
		testenv.InChild(t, variable+"="+path)
		must(t, first.Close())
		wantPeak(path, 654321)

		next := newRig(t, gib, conf)
		must(t, next.Close())
		wantPeak(path, 0)
	}
}

func TestAllocatorsMayAllTraceToTheNullDevice(t *testing.T) {
	first, second := newRig(t, gib, "trace_file:"+os.DevNull), newRig(t, gib, "trace_file:"+os.DevNull)
	must(t, errors.Join(first.Close(), second.Close()))
}

// PyTorch's viewer undoes the history from the last segments, and throws if a range that was mapped
// is not within one segment. It joins neighbours only if their streams match.
func TestMappedRangesKeepTheirStreamAfterRetire(t *testing.T) {
	r := newRig(t, gib, "expandable_segments:True,history:10000", sim.BookkeepingOnly())
	for i := range int64(30) {
		s := r.stream()
		r.free(r.alloc((8+i*5%40)*mib, s))
		must(t, s.Retire())
		if r.dev.Finish(); i%7 == 6 {
			must(t, r.Trim(16*mib))
		}
	}
	s, streamAt := r.Snapshot(), map[snapshot.Addr]snapshot.Stream{}
	note := func(addr snapshot.Addr, size int64, stream snapshot.Stream) {
		for page := addr; page <= addr+snapshot.Addr(size); page += snapshot.Addr(2 * mib) {
			if known, ok := streamAt[page]; ok && known != stream {
				t.Fatalf("%#x is on streams %d and %d", page, known, stream)
			}
			streamAt[page] = stream
		}
	}
	for _, e := range s.History[0] {
		if e.Action == snapshot.SegmentMap || e.Action == snapshot.SegmentUnmap {
			note(e.Addr, e.Size, e.Stream)
		}
	}
	for _, segment := range s.Segments {
		note(segment.Addr, segment.Size, segment.Stream)
	}
}
