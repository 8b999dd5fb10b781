package workload_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Like those of format 1, these files are never written again. The figures are those of the runs
// that they record.
func TestFilesOfFormat2StayReadable(t *testing.T) {
	for name, want := range map[string]string{
		"segments": "peak 398458880, the first failure of 59758858; 5 pools, quotas [{scope 1048576 16777216}]",
		"pages":    "peak 197132288, the first failure of 92710405; 4 pools, quotas [{pool #1/scope 0 16777216}]",
	} {
		r := replayedAsRecorded(t, name)
		saved, err := workload.Load("testdata/format2/"+name+".pickle.gz", nil)
		check(t, err)
		replayed(t, saved.Snapshot, replay.DefaultCapacity)
		got := fmt.Sprintf("peak %d, the first failure of %d; %d pools, quotas %v", r.Stats.ReservedBytes.All.Peak,
			r.Failures[0].OOM.Requested, len(saved.Snapshot.Pools), saved.Snapshot.Quotas)
		if got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, want)
		}
	}
}

func replayedAsRecorded(t *testing.T, name string) *replay.Result {
	t.Helper()
	recorded, err := workload.Load("testdata/format2/"+name+".trace", nil)
	check(t, err)
	cfg := replay.AsRecorded(recorded.Trace)
	cfg.GoOn = true
	r, err := replay.Run(recorded.Trace, cfg, nil)
	check(t, err)
	return r
}

func TestAStoredTraceOfSegmentsReplaysExactly(t *testing.T) {
	r := replayedAsRecorded(t, "segments")
	if r.OOM != nil || len(r.Failures) != 8 || r.Failures[0].OOM.Reserved != 356515840 || len(r.Departures) > 0 {
		t.Errorf("got %v, the failures %v and the departures %v", r.OOM, r.Failures, r.Departures)
	}
}

// Pages had other sizes in that run, which came within a page of its limit.
func TestAStoredTraceOfPagesPlaysWhole(t *testing.T) {
	r := replayedAsRecorded(t, "pages")
	var failed []int
	for _, f := range r.Failures {
		failed = append(failed, f.Event)
	}
	if r.OOM != nil || r.Events != 648 || fmt.Sprint(failed) != "[53 273 552 574]" || len(r.Departures) > 0 {
		t.Errorf("got %v after %d events, failures at %v and the departures %v", r.OOM, r.Events, failed, r.Departures)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func replayed(t *testing.T, s *snapshot.Snapshot, capacity int64) *replay.Result {
	t.Helper()
	w, err := workload.FromSnapshot(s)
	check(t, err)
	r, err := replay.Run(w.Trace, replay.Config{Capacity: capacity}, nil)
	check(t, err)
	return r
}

func TestASnapshotKeepsRetiredStreams(t *testing.T) {
	dev := sim.New(24<<30, sim.BookkeepingOnly())
	a, err := allocator.New(dev, allocator.WithoutEnvironment(), allocator.WithConf("history:1000"))
	check(t, err)
	for range 20 {
		s, err := a.NewStream()
		check(t, err)
		b, err := a.Alloc(1<<30, s)
		check(t, err)
		check(t, b.Free())
		check(t, s.Retire())
		dev.Finish()
	}
	var file strings.Builder
	check(t, a.Snapshot().Write(&file))
	s, err := snapshot.Read(strings.NewReader(file.String()))
	check(t, err)
	if got := replayed(t, s, replay.DefaultCapacity).Stats.ReservedBytes.All.Peak; got != 1<<30 {
		t.Errorf("the replay reserves %d", got)
	}
}

func TestAPrivatePoolKeepsItsMemoryAndAFailureNamesItsHolders(t *testing.T) {
	const size = 64 << 20
	origin := &snapshot.Origin{Frames: []snapshot.Frame{{Function: "forward", File: "model.py", Line: 57}}}
	segments := []snapshot.Segment{
		{Addr: 1 << 30, Size: size, Pool: [2]int64{0, 1}, Blocks: []snapshot.Block{{Addr: 1 << 30, Size: size}}},
		{Addr: 2 << 30, Size: size, Blocks: []snapshot.Block{{Addr: 2 << 30, Size: size, Requested: size, State: snapshot.Live, Origin: origin}}},
	}
	failure := snapshot.Event{Action: snapshot.OutOfMemory, Size: size}
	for name, events := range map[string][]snapshot.Event{
		"from before the history": {failure},
		"filled in the history": {
			{Action: snapshot.SegmentAlloc, Addr: 1 << 30, Size: size}, {Action: snapshot.Alloc, Addr: 1 << 30, Size: size},
			{Action: snapshot.FreeCompleted, Addr: 1 << 30, Size: size}, failure,
		},
	} {
		r := replayed(t, &snapshot.Snapshot{Segments: segments, History: [][]snapshot.Event{events}}, 2*size)
		if r.OOM == nil || r.OOM.Graphs != size || !strings.Contains(r.OOM.Error(), "model.py:57") {
			t.Errorf("%s: got %v", name, r.OOM)
		}
	}
}
