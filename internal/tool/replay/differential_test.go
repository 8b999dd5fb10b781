package replay

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

var seeds = flag.Int("seeds", 200, "how many random traces to compare with PyTorch")

func livePyTorch(t *testing.T) peer.Program {
	t.Helper()
	path := os.Getenv(peer.Variable)
	if path == "" {
		const why = "needs PyTorch's allocator: export " + peer.Variable + "=$(benchmarks/peer/setup.sh)"
		if os.Getenv("CI") == "true" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
	return peer.Program{path}
}

func TestRandomTracesAgainstLivePyTorch(t *testing.T) {
	pytorch := livePyTorch(t)
	n := *seeds
	if testing.Short() || raceDetector {
		n /= 10
	}
	for seed := range n {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(uint64(seed), 0))
			random := randomTrace(t, rng)
			cfg := Config{Confs: []string{settings.PyTorchPolicy, randomConf(rng)}, Capacity: DefaultCapacity}
			if rng.IntN(5) > 0 {
				cfg.Capacity = int64(float64(random.PeakLive)*(1+2*rng.Float64())) + rng.Int64N(100*units.MiB)
			}
			if difference := differenceFrom(t, pytorch, random, cfg); difference != "" {
				path := filepath.Join(t.ArtifactDir(), "random.trace")
				if err := os.WriteFile(path, random.Text(), 0o600); err != nil {
					t.Fatal(err)
				}
				t.Errorf("%s\nwith --conf '%s' --capacity %d %s (go test -artifacts keeps it)", difference, strings.Join(cfg.Confs, ","), cfg.Capacity, path)
			}
		})
	}
}

// differenceFrom describes the first disagreement before PyTorch fails, if any.
func differenceFrom(t *testing.T, pytorch peer.Program, played *trace.Trace, cfg Config) string {
	t.Helper()
	want, err := pytorch.WithCapacity(cfg.Capacity).With("--log").Run(played.Text(), cfg.Confs[1])
	if err != nil {
		t.Fatal(err)
	}
	if want.OOMEvent != nil {
		return differenceFrom(t, pytorch, played.Head(*want.OOMEvent), cfg)
	}
	var log []byte
	got, err := Run(played, cfg, func(e Entry) { log = e.AppendLine(log) })
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(want.Log) {
		var same bool
		if log, same = bytes.CutPrefix(log, line); !same {
			ours, _, _ := bytes.Cut(log, []byte("\n"))
			return fmt.Sprintf("log: got %q, want %q", ours, bytes.TrimSpace(line))
		}
	}

	var differences []string
	counters := got.Stats.Map()
	for key, value := range want.Counters {
		if ours, ok := counters[key]; !ok || ours != value && !dependsOnHashOrder(played, key) {
			differences = append(differences, fmt.Sprintf("%s: got %d, want %d", key, ours, value))
		}
	}
	for key, ours := range callsByName(t, got.Calls) {
		// Only queries are left out on purpose, and none may be added.
		if theirs := want.Calls[key]; ours > theirs || ours < theirs && key != "event_query" {
			differences = append(differences, fmt.Sprintf("driver calls, %s: got %d, want %d", key, ours, want.Calls[key]))
		}
	}
	slices.Sort(differences)
	return strings.Join(differences, "\n")
}

// dependsOnHashOrder reports whether a counter is at the mercy of the order in
// which PyTorch visits streams whose events have completed, that of a hash map.
// The order changes which merges happen on the way, but not where they end.
func dependsOnHashOrder(played *trace.Trace, key string) bool {
	if !strings.HasPrefix(key, "inactive_split") || strings.HasSuffix(key, ".current") {
		return false
	}
	recordedOn := map[trace.Stream]bool{}
	for _, e := range played.Events {
		if e.Op == line.Record {
			recordedOn[e.Stream] = true
		}
	}
	return len(recordedOn) > 1
}

func callsByName(t *testing.T, calls Calls) (byName map[string]int64) {
	t.Helper()
	encoded, err := json.Marshal(calls)
	if err == nil {
		err = json.Unmarshal(encoded, &byName)
	}
	if err != nil {
		t.Fatal(err)
	}
	return byName
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func randomConf(rng *rand.Rand) string {
	var chosen []string
	for _, setting := range []string{
		fmt.Sprint("max_split_size_mb:", oneOf(rng, 21, 32, 64, 200)),
		fmt.Sprint("max_non_split_rounding_mb:", oneOf(rng, 21, 64, 1024)),
		"roundup_power2_divisions:" + oneOf(rng, "1", "2", "4", "16", "[1:2,32:8,>:4]", "[16:4,64:1]"),
		fmt.Sprint("per_process_memory_fraction:", oneOf(rng, 0.7, 0.9, 0.99)) +
			// Without a fraction the threshold differs on purpose.
			oneOf(rng, "", ",garbage_collection_threshold:0.3", ",garbage_collection_threshold:0.6", ",garbage_collection_threshold:0.9"),
	} {
		if rng.IntN(2) == 0 {
			chosen = append(chosen, setting)
		}
	}
	return strings.Join(chosen, ",")
}

// randomSize favours the sizes at which a rule changes, and sizes seen before,
// which make ties for the best fit.
func randomSize(rng *rand.Rand, largest int64, seen []int64) int64 {
	switch rng.IntN(8) {
	case 0:
		return oneOf[int64](rng, 1, 2, 9, 10, 19, 20, 21, 32, 64, 200)*units.MiB + oneOf[int64](rng, -512, -1, 0, 0, 1, 512)
	case 1:
		return oneOf[int64](rng, 0, 1, 511, 512, 513, 1024)
	case 2, 3:
		if len(seen) > 0 {
			return oneOf(rng, seen...)
		}
	case 4:
		return 1 + rng.Int64N(largest)
	}
	return int64(math.Pow(float64(largest), 0.4+0.6*rng.Float64()))
}

func randomTrace(t *testing.T, rng *rand.Rand) *trace.Trace {
	t.Helper()
	streams := oneOf(rng, []uint64{0}, []uint64{0, 1}, []uint64{7, 0, 3}, []uint64{5, 4, 3, 2, 1})
	recordedOn := oneOf(rng, streams, []uint64{oneOf(rng, streams...)})
	largest := oneOf[int64](rng, 3, 40, 500) * units.MiB
	usuallyLive := oneOf(rng, 4, 20, 100)

	b := trace.NewBuilder()
	var live []uint64
	var sizes []int64
	for id := range uint64(1500) {
		var err error
		switch dice := rng.IntN(1000); {
		case dice < 2:
			err = b.Add(line.EmptyCache, 0, 0, 0)
		case dice < 30:
			err = b.Add(line.Step, 0, 0, 0)
		case dice < 130 && len(live) > 0:
			err = b.Add(line.Record, oneOf(rng, live...), 0, oneOf(rng, recordedOn...))
		case rng.IntN(2*usuallyLive) < len(live):
			i := rng.IntN(len(live))
			err = b.Add(line.Free, live[i], 0, 0)
			live = slices.Delete(live, i, i+1)
		default:
			size := randomSize(rng, largest, sizes)
			err = b.Add(line.Alloc, id, size, oneOf(rng, streams...))
			live, sizes = append(live, id), append(sizes, size)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return b.Finish()
}
