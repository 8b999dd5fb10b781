package allocator_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/stats/snapshot"
)

func actions(s *snapshot.Snapshot) string {
	var all []string
	for _, e := range s.History[0] {
		all = append(all, string(e.Action))
	}
	return strings.Join(all, " ")
}

func TestHistoryKeepsTheLatestEvents(t *testing.T) {
	r := newRig(t, 64*mib, "history:100")
	plain, shared := r.alloc(30*mib, legacy), r.alloc(100, legacy)
	must(t, shared.RecordStream(r.stream()))
	r.free(plain, shared)
	r.MarkStep()
	r.oom(66*mib, legacy)
	equal(t, "history", actions(r.Snapshot()), "segment_alloc alloc segment_alloc alloc free_requested free_completed "+
		"free_requested step free_completed segment_free segment_free oom")

	must(t, r.Configure("history:3"))
	r.alloc(1, legacy)
	equal(t, "a shorter history", actions(r.Snapshot()), "oom segment_alloc alloc")
	must(t, r.Configure("history:off"))
	equal(t, "no history", actions(r.Snapshot()), "")
}

// busyRig has blocks in every state, on several streams, with labels and stacks.
func busyRig(t *testing.T, conf string) rig {
	r := newRig(t, 400*mib, conf+",history:100000,record_stacks:all")
	c := newClient(r, 7, new(atomic.Int64))
	for i := range 600 {
		if c.act(); i%100 == 0 {
			r.MarkStep()
		}
	}
	pending := r.alloc(100, legacy)
	must(t, r.alloc(100, legacy).SetLabel("<b>\xff\x1b"))
	must(t, pending.RecordStream(r.stream()))
	r.free(pending)
	return r
}

func TestSnapshotAddsUpAndSurvivesAFile(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := busyRig(t, conf)
		path := filepath.Join(t.TempDir(), "memory.pickle")
		must(t, r.Snapshot().WriteFile(path))
		file, err := os.ReadFile(path)
		must(t, err)
		s, err := snapshot.Read(bytes.NewReader(file))
		must(t, err)

		var byState [3]int64
		for _, segment := range s.Segments {
			for _, b := range segment.Blocks {
				if byState[b.State] += b.Size; b.State == snapshot.Live && !strings.HasSuffix(b.Origin.Frames[0].File, "_test.go") {
					t.Fatalf("a block comes from %v", b.Origin.Frames[0])
				}
			}
		}
		stats := r.Stats()
		equal(t, "idle, live, pending", byState, [3]int64{stats.IdleBytes(), r.Allocated(), stats.PendingBytes()})
		equal(t, "events", actions(s), actions(r.Snapshot()))
		var reserved int64
		for _, e := range s.History[0] {
			reserved += e.Size * map[snapshot.Action]int64{
				snapshot.SegmentAlloc: 1, snapshot.SegmentMap: 1, snapshot.SegmentFree: -1, snapshot.SegmentUnmap: -1,
			}[e.Action]
		}
		equal(t, "reserved by the history", reserved, r.Reserved())
	})
}

func TestPyTorchReadsOurSnapshot(t *testing.T) {
	python := testenv.Variable(t, "CUALLOC_TORCH_PYTHON", "a Python with PyTorch")
	eachPolicy(t, func(t *testing.T, conf string) {
		r := busyRig(t, conf)
		path := filepath.Join(t.TempDir(), "memory.pickle")
		must(t, r.Snapshot().WriteFile(path))
		out, err := exec.CommandContext(t.Context(), python, "testdata/memory_viz_totals.py", path).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		s := r.Snapshot()
		var requested int64
		for _, segment := range s.Segments {
			for _, b := range segment.Blocks {
				if b.State == snapshot.Live {
					requested += b.Requested
				}
			}
		}
		equal(t, "PyTorch's totals", string(out), fmt.Sprintf("segments: %d\ntotal_reserved: %d\ntotal_allocated: %d\n", len(s.Segments), r.Reserved(), requested))
	})
}

func TestSnapshotOnOutOfMemory(t *testing.T) {
	dir := t.TempDir()
	r := newRig(t, 64*mib, fmt.Sprintf(`record_stacks:all,history:10,snapshot_on_oom:"%s"`, filepath.Join(dir, "oom-{device}.pickle")))
	r.alloc(40*mib, legacy)
	r.oom(40*mib, legacy)
	file, err := os.ReadFile(filepath.Join(dir, "oom-0.pickle"))
	must(t, err)
	s, err := snapshot.Read(bytes.NewReader(file))
	must(t, err)
	last := s.History[0][len(s.History[0])-1]
	equal(t, "size and free bytes", [2]int64{last.Size, last.Free}, [2]int64{40 * mib, 24 * mib})
	equal(t, "the failed request's site is here", strings.HasSuffix(last.Origin.Frames[1].File, "record_test.go"), true)

	must(t, r.Configure(`snapshot_on_oom:"`+filepath.Join(dir, "missing", "oom")+`"`))
	r.oom(40*mib, legacy) // still the error that the caller needs
}

func TestRecordedTraceReplaysTheSame(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.trace")
	r := newRig(t, 4*gib, `trace_file:"`+path+`"`, sim.BookkeepingOnly())
	loader := r.stream()
	for step := range int64(2000) {
		batch := r.alloc((1+step%7)*3*mib, loader)
		must(t, batch.RecordStream(legacy))
		r.free(r.alloc(1000+step, legacy), batch)
		if step%3 == 0 {
			r.dev.Finish()
			r.MarkStep()
		}
		if step == 999 {
			must(t, r.EmptyCache())
		}
	}
	want := r.Stats()
	must(t, r.Close())
	recorded, err := trace.Load(path, nil)
	must(t, err)
	got, err := replay.Run(recorded, replay.Config{Capacity: 4 * gib}, nil)
	must(t, err)
	equal(t, "reserved", got.Stats.ReservedBytes, want.ReservedBytes)
	equal(t, "active", got.Stats.ActiveBytes, want.ActiveBytes)
}

func TestTraceBeginsWithLiveBuffersAndHasFailures(t *testing.T) {
	r := newRig(t, 64*mib, "")
	early := r.alloc(100, legacy)
	var text bytes.Buffer
	stop, err := r.RecordTrace(&text)
	must(t, err)
	if _, err := r.RecordTrace(&text); err == nil {
		t.Error("two traces at once")
	}
	for range 3 {
		s := r.stream()
		must(t, early.RecordStream(s))
		must(t, s.Retire())
	}
	r.oom(gib, legacy)
	r.free(early)
	must(t, errors.Join(stop(), stop()))
	r.alloc(1, legacy)
	plain := regexp.MustCompile(`(?m)^(done|waited).*\n`).ReplaceAllString(text.String(), "")
	equal(t, "trace", strings.ReplaceAll(plain, fmt.Sprint(uint64(early.Ptr())), "X"),
		"# cualloc trace, format 2\ndevice 67108864 \"expandable_segments:auto\"\ncached 2096640\npeak 2097152\na X 100 0\n"+
			"stream 1\nr X 1\nretire 1\nstream 2\nr X 2\nretire 2\nstream 3\nr X 3\nretire 3\na 1 1073741824 0 failed\nf 1\nf X\nstop\n")
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, iotest.ErrTimeout }

func TestTraceFailureIsReportedByStopAlone(t *testing.T) {
	r := newRig(t, gib, "")
	stop, err := r.RecordTrace(failingWriter{})
	must(t, err)
	for range 5000 {
		r.free(r.alloc(1, legacy))
	}
	wantErr(t, stop(), iotest.ErrTimeout)
	_, err = allocator.New(r.dev, allocator.WithConf(`trace_file:"`+filepath.Join(t.TempDir(), "missing", "x")+`"`))
	wantErr(t, err, os.ErrNotExist)
}

func TestReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gib, pytorch+",memory_limit:500MiB", sim.Outside(24*mib))
		r.free(r.alloc(300*mib, legacy))
		r.ResetPeaks()
		r.MarkStep()
		must(t, r.alloc(100*mib, legacy).SetLabel("weights"))
		r.alloc(512, legacy)
		r.oom(400*mib, legacy)

		got := r.Reading()
		equal(t, "free, limit, largest", [3]int64{got.FreeBytes, got.LimitBytes, got.LargestFreeBytes}, [3]int64{698 * mib, 500 * mib, 200 * mib})
		equal(t, "by label", fmt.Sprint(got.BytesByLabel), "map[:512 weights:104857600]")
		equal(t, "failures by limit", got.FailuresByCause["limit"], 1)
		equal(t, "sizes", slices.Equal([]int64{got.RequestSizes[9], got.RequestSizes[27], got.RequestSizes[29]}, []int64{1, 1, 1}), true)
		for range 59 {
			equal(t, "the spike within the window", r.Reading().RecentPeaks.Allocated, 300*mib)
			time.Sleep(time.Second)
		}
		time.Sleep(3 * time.Second)
		equal(t, "the peak after it", r.Reading().RecentPeaks.Allocated, 100*mib+512)
		equal(t, "the peak since the reset", r.Stats().AllocatedBytes.All.Peak, 100*mib+512)
	})
}
