package replay

import (
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

func mustComplete(t *testing.T, played *trace.Trace, cfg Config) *Result {
	t.Helper()
	r, err := Run(played, cfg, nil)
	if err != nil {
		t.Fatal(err)
	}
	if r.OOM != nil {
		t.Fatalf("event %d with %+v: %v", r.Events, cfg, r.OOM)
	}
	return r
}

func TestPagesBesidePyTorch(t *testing.T) {
	all := recorded[peer.Mappings](t, "testdata/expandable.jsonl")
	if len(all) != 19 {
		t.Fatalf("figures for %d traces, want 19", len(all))
	}
	if testing.Short() || raceDetector {
		all = slices.DeleteFunc(all, func(m peer.Mappings) bool { return m.Trace != "cuboid-points" })
	}
	var (
		mu           sync.Mutex
		played       int
		logOverheads float64
		ours, theirs Calls // on the nearly full card
	)
	t.Run("trace", func(t *testing.T) {
		for _, pytorch := range all {
			t.Run(pytorch.Trace, func(t *testing.T) {
				t.Parallel()
				loose, full := checkPages(t, pytorch)
				mu.Lock()
				defer mu.Unlock()
				played++
				logOverheads += math.Log(float64(loose.PeakDriver) / float64(loose.PeakLive))
				ours.Map, ours.Synchronize = ours.Map+full.Calls.Map, ours.Synchronize+full.Calls.Synchronize
				theirs.Map, theirs.Synchronize = theirs.Map+pytorch.FullMaps, theirs.Synchronize+pytorch.FullWaits
			})
		}
	})

	const inRepository = 13
	if played < inRepository {
		return // the bounds below are for a mix of workloads
	}
	mean := math.Exp(logOverheads / float64(played))
	t.Logf("%d traces: reserved / live %.3f; nearly full: %d mappings and %d waits, PyTorch %d and %d",
		played, mean, ours.Map, ours.Synchronize, theirs.Map, theirs.Synchronize)
	if mean > 1.03 {
		t.Error("want reserved / live of at most 1.03 in geometric mean")
	}
	if 4*ours.Map > 5*theirs.Map || 10*ours.Synchronize > theirs.Synchronize {
		t.Error("want at most 1.25 times PyTorch's mappings, and a tenth of its waits")
	}
}

// checkPages holds one trace to its bounds, with no limit and on a nearly full card.
func checkPages(t *testing.T, pytorch peer.Mappings) (loose, full *Result) {
	t.Helper()
	played, confs := load(t, pytorch.Trace), []string{peer.Expandable}
	loose = mustComplete(t, played, Config{Capacity: DefaultCapacity, Confs: confs})
	if most := played.PeakLive*105/100 + 64*units.MiB; loose.PeakDriver > most {
		t.Errorf("reserved %d for %d live, want at most %d", loose.PeakDriver, played.PeakLive, most)
	}
	checkSettles(t, loose, pytorch)
	capacity := peer.NearlyFull(played.PeakLive)
	if capacity != pytorch.FullCapacity {
		t.Fatalf("PyTorch's figures are for a card of %d bytes, not %d: renew them", pytorch.FullCapacity, capacity)
	}
	return loose, mustComplete(t, played, Config{Capacity: capacity, Confs: confs})
}

func checkSettles(t *testing.T, loose *Result, pytorch peer.Mappings) {
	t.Helper()
	if loose.Steps >= 30 {
		most := max(10, 1.5*peer.PerSteadyStep(pytorch.SteadyMaps, loose.Steps))
		if got := peer.PerSteadyStep(loose.SteadyCalls.Map, loose.Steps); got > most {
			t.Errorf("%.1f mappings a step once warm, want at most %.1f", got, most)
		}
	}
}

func TestPagesCompleteTheOutOfMemoryCases(t *testing.T) {
	const folder = "../../../benchmarks/cases/"
	table, err := os.ReadFile(folder + "cases.tsv")
	if err != nil {
		t.Fatal(err)
	}
	found := 0
	for line := range strings.Lines(string(table)) {
		cells := strings.Split(strings.TrimSpace(line), "\t")
		name, capacity, outside, conf, expected := cells[0], cells[1], cells[2], cells[3], cells[5]
		if !strings.Contains(conf, peer.Expandable) || expected != "completes" {
			continue
		}
		found++
		t.Run(name, func(t *testing.T) {
			played, err := trace.Load(folder+name, nil)
			if err != nil {
				t.Fatal(err)
			}
			mustComplete(t, played, Config{Capacity: number(t, capacity), Outside: number(t, outside), Confs: []string{conf}})
		})
	}
	if found < 6 {
		t.Errorf("found %d cases, want at least 6", found)
	}
}

func number(t *testing.T, cell string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(cell, 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}
