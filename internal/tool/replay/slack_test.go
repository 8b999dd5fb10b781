package replay

import (
	"math"
	"slices"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

// withSlack returns reserved / live, and the frees a step once warm or NaN.
func withSlack(t *testing.T, played *trace.Trace) (overhead, frees float64) {
	t.Helper()
	r := mustComplete(t, played, Config{Capacity: DefaultCapacity, Confs: []string{settings.PyTorchPolicy, settings.UsualSegmentSlack}})
	if c := r.Calls; c.AddressReserve+c.Create+c.Map+c.SetAccess+c.Unmap != 0 {
		t.Errorf("want no virtual memory call: %+v", c)
	}
	if frees = math.NaN(); r.SteadyCalls != nil {
		frees = peer.PerSteadyStep(r.SteadyCalls.Free, played.Steps)
	}
	return float64(r.PeakDriver) / float64(r.PeakLive), frees
}

func TestSlackKeepsSegmentsNearTheLivePeak(t *testing.T) {
	traces := recorded[peer.Mappings](t, "testdata/expandable.jsonl")
	if testing.Short() || raceDetector {
		traces = traces[:1]
	}
	var logOverheads, allFrees, played, stepped float64
	for _, pytorch := range traces {
		t.Run(pytorch.Trace, func(t *testing.T) {
			overhead, frees := withSlack(t, load(t, pytorch.Trace))
			t.Logf("reserved / live %.3f, %.1f frees a step", overhead, frees)
			if overhead > 1.25 {
				t.Error("want reserved / live of at most 1.25")
			}
			logOverheads, played = logOverheads+math.Log(overhead), played+1
			if !math.IsNaN(frees) {
				allFrees, stepped = allFrees+frees, stepped+1
			}
		})
	}
	const inRepository = 13
	if played < inRepository {
		return
	}
	mean, frees := math.Exp(logOverheads/played), allFrees/stepped
	t.Logf("%.0f traces: reserved / live %.3f, %.1f frees a step", played, mean, frees)
	if mean > 1.06 || frees > 6 {
		t.Error("want at most 1.06 in geometric mean, and 6 frees a step on average")
	}
}

// Without the rule on loops, this trace frees about 25 segments a step at any scale.
func TestSlackSettlesInALoop(t *testing.T) {
	original := load(t, "cuboid-points")
	for _, percent := range []int64{13, 37, 100, 230} {
		scaled := *original
		scaled.Events, scaled.PeakLive = slices.Clone(original.Events), original.PeakLive*percent/100
		for i, e := range scaled.Events {
			if e.Op == line.Alloc {
				scaled.Events[i].Bytes = max(e.Bytes*percent/100, 1)
			}
		}
		if overhead, frees := withSlack(t, &scaled); overhead > 1.25 || frees > 2 {
			t.Errorf("at %d%%: reserved / live %.3f and %.1f frees a step, want at most 1.25 and 2", percent, overhead, frees)
		}
	}
}
