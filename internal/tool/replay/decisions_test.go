package replay

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

// load reads a recorded trace. Those from real GPUs are other people's work and
// are looked for beside the repository.
func load(t *testing.T, name string) *trace.Trace {
	t.Helper()
	path := "../../../benchmarks/traces/" + name + ".trace.gz"
	if strings.HasPrefix(name, "gpu-") {
		path = testenv.Recording(t, "../../../../shared/traces", name+".trace.gz")
	}
	loaded, err := trace.Load(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

// recorded reads what the command in ./renew wrote.
func recorded[T any](t *testing.T, path string) (all []T) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(content) {
		var record T
		if err := json.Unmarshal(line, &record); err != nil {
			t.Fatal(err)
		}
		all = append(all, record)
	}
	return all
}

func TestSameDecisionsAsPyTorch(t *testing.T) {
	byTrace := map[string][]peer.Decisions{}
	for _, d := range recorded[peer.Decisions](t, "testdata/decisions.jsonl") {
		byTrace[d.Trace] = append(byTrace[d.Trace], d)
	}
	names := slices.Sorted(maps.Keys(byTrace))
	if len(names) != 19 {
		t.Fatalf("digests of %d traces, want 19", len(names))
	}
	if testing.Short() || raceDetector {
		names = []string{"prefetch-streams"} // the one with events
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			whole := load(t, name)
			for _, want := range byTrace[name] {
				checkDecisions(t, whole, want)
			}
		})
	}
}

func checkDecisions(t *testing.T, whole *trace.Trace, want peer.Decisions) {
	t.Helper()
	played := whole
	if want.Outcome == peer.Fails {
		played = whole.Head(want.Events) // from there on we are free to do better
	}
	got := want
	got.Log = 0
	r, err := Run(played, Config{Capacity: want.Capacity, Confs: []string{settings.PyTorchPolicy, want.Conf}}, func(e Entry) {
		got.Log.Add(e.Index, byte(e.Op), e.ID, uint64(e.Address), e.Allocated, e.Reserved)
	})
	if err != nil {
		t.Fatal(err)
	}
	counters := r.Stats.Map()
	got.Events, got.Counters = r.Events, peer.DigestCounters(counters)
	got.Retries, got.PeakReserved = counters["num_alloc_retries"], counters["reserved_bytes.all.peak"]
	if got != want {
		t.Errorf("unlike PyTorch; docs/contributing.md shows how to find the first difference\n got %+v\nwant %+v", got, want)
	}
}

// The figures are from the memory snapshots that the traces were converted from.
func TestSameAsRealGPUs(t *testing.T) {
	for _, want := range []struct {
		name               string
		reserved, segments int64
	}{
		{"gpu-decomfl", 1897922560, 61},
		{"gpu-lm-small-amp", 1205862400, 88},
		{"gpu-toy-infer", 8879341568, 32},
		{"gpu-lm-large-train", 67071115264, 1185},
	} {
		t.Run(want.name, func(t *testing.T) {
			r, err := Run(load(t, want.name), Config{Capacity: DefaultCapacity, Confs: []string{settings.PyTorchPolicy}}, nil)
			if err != nil {
				t.Fatal(err)
			}
			counters := r.Stats.Map()
			reserved, segments := counters["reserved_bytes.all.peak"], counters["segment.all.peak"]
			if reserved != want.reserved || r.PeakDriver != want.reserved || segments != want.segments {
				t.Errorf("reserved %d (charged %d) in %d segments, want %d in %d", reserved, r.PeakDriver, segments, want.reserved, want.segments)
			}
		})
	}
}
