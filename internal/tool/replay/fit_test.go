package replay

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

// mean is an average under way.
type mean struct{ sum, n float64 }

func (m *mean) add(x float64)  { m.sum, m.n = m.sum+x, m.n+1 }
func (m *mean) value() float64 { return m.sum / max(m.n, 1) }

// waits is the host's waits in a warm step, over the replays that complete. Calls counts each
// cuMemFree. But a request queues no work, so of the frees that it makes only the first can find
// the device busy: bursts counts those as one wait, and each synchronization as another.
type waits struct{ calls, bursts mean }

// play reports whether the trace completes.
func (w *waits) play(t *testing.T, played *trace.Trace, capacity int64, conf string) bool {
	t.Helper()
	var device *sim.Device
	var frees, bursts int64
	steps := 0
	cfg := Config{Capacity: capacity, Confs: []string{conf}, Initially: func(a *allocator.Allocator) { device, _ = a.Device().(*sim.Device) }}
	r, err := Run(played, cfg, func(e Entry) {
		before := frees
		frees = device.Count(sim.CallFree)
		if frees > before && played.Steps/2 <= steps && steps < played.Steps {
			bursts++
		}
		if e.Op == line.Step {
			steps++
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	if r.SteadyCalls != nil {
		w.calls.add(peer.PerSteadyStep(r.SteadyCalls.HostWaits(), played.Steps))
		w.bursts.add(peer.PerSteadyStep(r.SteadyCalls.Synchronize+bursts, played.Steps))
	}
	return r.OOM == nil
}

// fit is how the default fares on a set of traces.
type fit struct {
	card, reserved mean // logarithms: of the least card over live, and of reserved over PyTorch's
	ours, pytorch  waits
	paged          int // traces that map a page on a large card
}

func (f *fit) add(t *testing.T, played *trace.Trace) {
	live := float64(played.PeakLive)
	least, err := MinCapacity(played, Config{Capacity: int64(1.10 * live)})
	if err != nil || least == 0 {
		t.Fatalf("it fails on a card of 1.10 times live: %v", err)
	}
	f.card.add(math.Log(float64(least) / live))

	for i := range 13 {
		capacity := int64(live*(1.02+0.04*float64(i))) / granule * granule
		completes, inPyTorch := f.ours.play(t, played, capacity, ""), f.pytorch.play(t, played, capacity, settings.PyTorchPolicy)
		if inPyTorch && !completes {
			t.Errorf("it fails on %d bytes, where PyTorch's rules complete", capacity)
		}
	}
}

func (f *fit) addOnALargeCard(t *testing.T, played *trace.Trace) {
	ours := mustComplete(t, played, Config{Capacity: 80 * units.GiB})
	if ours.Calls.Map > 0 {
		f.paged++
	}
	theirs := mustComplete(t, played, Config{Capacity: 80 * units.GiB, Confs: []string{settings.PyTorchPolicy}})
	f.reserved.add(math.Log(float64(ours.PeakDriver) / float64(theirs.PeakDriver)))
}

// check holds a whole set to its bounds.
func (f *fit) check(t *testing.T, fewest int) {
	card := math.Exp(f.card.value())
	t.Logf("%.0f traces: least card / live %.4f; waits a warm step %.3f, or %.3f with each free; under PyTorch's rules %.3f, or %.3f",
		f.card.n, card, f.ours.bursts.value(), f.ours.calls.value(), f.pytorch.bursts.value(), f.pytorch.calls.value())
	switch {
	case testing.Short() || raceDetector: // the bounds are for a mix of workloads
	case int(f.card.n) < fewest:
		t.Errorf("want at least %d traces", fewest)
	case card > 1.025 || f.ours.bursts.value() > 0.05:
		t.Error("want a card of at most 1.025 times live in geometric mean, and at most 0.05 waits a warm step")
	}
}

// PyTorch's rules stand in for PyTorch here: TestSameDecisionsAsPyTorch holds them to it.
func TestTheDefaultFitsRecordedRuns(t *testing.T) {
	t.Parallel()
	var f fit
	for _, m := range recorded[peer.Mappings](t, "testdata/expandable.jsonl") {
		if !testing.Short() && !raceDetector || m.Trace == "cuboid-points" {
			t.Run(m.Trace, func(t *testing.T) {
				played := load(t, m.Trace)
				f.add(t, played)
				f.addOnALargeCard(t, played)
			})
		}
	}
	f.check(t, 13)
	reserved := math.Exp(f.reserved.value())
	t.Logf("on 80 GiB: %d map a page, and reserved / PyTorch's is %.4f", f.paged, reserved)
	if f.paged > 2 || f.reserved.n > 1 && reserved > 1.03 {
		t.Error("want at most 2, and at most 1.03 in geometric mean")
	}
}

func TestTheDefaultFitsGeneratedShapes(t *testing.T) {
	// Live buffers on segments cannot move, and nearly all the memory of the second is pending, not live.
	leftOut := []string{"fill-then-free", "results-copied-out"}
	for set, fewest := range map[string]int{"serving": 8, "pinning": 4} {
		t.Run(set, func(t *testing.T) {
			t.Parallel()
			files, err := peer.TraceFiles(filepath.Join("../../../benchmarks", set))
			if err != nil {
				t.Fatal(err)
			}
			var f fit
			for _, file := range files {
				if slices.Contains(leftOut, file.Name) || (testing.Short() || raceDetector) && !strings.HasPrefix(file.Name, "state-after-scratch") {
					continue
				}
				t.Run(file.Name, func(t *testing.T) {
					played, err := trace.Load(file.Path, nil)
					if err != nil {
						t.Fatal(err)
					}
					f.add(t, played)
				})
			}
			f.check(t, fewest)
		})
	}
}
