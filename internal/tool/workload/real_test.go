package workload_test

import (
	"reflect"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// realSnapshots holds files that other people recorded on GPUs. They are theirs, so they
// are kept beside the repository.
const realSnapshots = "../../../../shared/snapshots"

func TestRealSnapshots(t *testing.T) {
	for _, want := range []struct {
		name                         string
		segments                     int
		reserved, active, peakLive   int64
		allocs, frees, growth, steps int
		exact                        bool // the history explains every segment
	}{
		{"decomfl", 61, 1897922560, 1014430208, 1783664516, 7946, 7549, 61, 1, true},
		{"lm-small-amp", 88, 1205862400, 426733056, 977167528, 4404, 4242, 88, 4, true},
		{"toy-infer", 32, 8879341568, 658109952, 7261386052, 6649, 6500, 30, 1, true},
		{"lm-large-train", 1185, 67071115264, 41105504768, 55108591620, 8768, 8956, 678, 2, true},
		{"lm-medium-train", 234, 25178406912, 6874481152, 24207167496, 7591, 7370, 0, 1, false},
		{"lm-expandable", 2, 22821208064, 13636478976, 22734989312, 1704, 1704, 0, 1, false},
		{"inductor-mini", 14, 421527552, 0, 0, 28, 4, 14, 1, false},
		{"flexgen-oom", 176, 11844714496, 11840159744, 0, 0, 0, 0, 1, false},
		{"kivi-ring", 259, 17133731840, 16397578240, 0, 0, 1, 0, 1, false},
		{"verl-segments", 127, 26189234176, 25513411584, 0, 0, 0, 0, 1, false},
	} {
		t.Run(want.name, func(t *testing.T) {
			w, err := workload.Load(testenv.Recording(t, realSnapshots, want.name+".pickle.gz"), nil)
			if err != nil {
				t.Fatal(err)
			}
			t.Log(w.Notes)
			check := func(what string, got, want any) {
				t.Helper()
				if !reflect.DeepEqual(got, want) {
					t.Errorf("%s: %v, want %v", what, got, want)
				}
			}
			totals, actions := inspect.Sum(w.Snapshot.Segments), map[snapshot.Action]int{}
			for _, e := range w.Snapshot.History[0] {
				actions[e.Action]++
			}
			check("segments", totals.Segments, want.segments)
			check("reserved", totals.Reserved, want.reserved)
			check("active", totals.Active, want.active)
			check("waste", inspect.WasteOf(w.Snapshot.Segments).Total, totals.Reserved-totals.Requested)
			check("allocs", actions[snapshot.Alloc], want.allocs)
			check("frees", actions[snapshot.FreeCompleted], want.frees)
			check("new segments", actions[snapshot.SegmentAlloc], want.growth)
			check("steps", w.Trace.Steps, want.steps)
			check("origins", len(w.Origins), len(w.Trace.IDs))
			if want.peakLive > 0 {
				check("peak live", w.Trace.PeakLive, want.peakLive)
			}

			timeline := inspect.NewTimeline(w.Snapshot, 0)
			levels := timeline.Levels()
			for n := 0; n < len(timeline.Events); n += 997 {
				then := inspect.Sum(timeline.At(n))
				check("rolled back", inspect.Level{Reserved: then.Reserved, Live: then.Requested}, levels[n])
			}

			r, err := replay.Run(w.Trace, replay.Config{Capacity: replay.DefaultCapacity}, nil)
			if err != nil || r.OOM != nil {
				t.Fatal(err, r)
			}
			if want.exact {
				check("replayed peak", r.Stats.ReservedBytes.All.Peak, want.reserved)
				check("replayed segments", r.Calls.Malloc, int64(want.segments))
			}
		})
	}
}
