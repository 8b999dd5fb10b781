package tune

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

func load(t testing.TB, name string) *trace.Trace {
	t.Helper()
	loaded, err := trace.Load("../../../benchmarks/"+name, nil)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func parse(t *testing.T, text string) *trace.Trace {
	t.Helper()
	parsed, err := trace.Parse(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func tuned(t testing.TB, workload *trace.Trace, capacity int64) *Result {
	t.Helper()
	r, err := Run(workload, capacity, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// workloads are short, and reach every step of recovery.
func workloads(t *testing.T) map[string]*trace.Trace {
	all := map[string]*trace.Trace{}
	for _, name := range []string{"freed-behind-an-event", "last-crumbs", "one-batch-too-many", "two-pinned-segments"} {
		all[name] = load(t, "cases/"+name+".trace")
	}
	for seed := range uint64(testenv.Size(4, 1)) {
		random := rand.New(rand.NewPCG(seed, 0))
		var text strings.Builder
		var live [16]bool
		for range 200 {
			id := random.IntN(len(live))
			if !live[id] {
				fmt.Fprintln(&text, "a", id, 1+random.Int64N(units.MiB<<random.IntN(9)), random.IntN(2))
			} else {
				if random.IntN(8) == 0 {
					fmt.Fprintln(&text, "r", id, 2)
				}
				fmt.Fprintln(&text, "f", id)
			}
			live[id] = !live[id]
		}
		all[fmt.Sprint("seed ", seed)] = parse(t, text.String())
	}
	return all
}

func TestCardsAreThoseOfThePlainSearch(t *testing.T) {
	for name, workload := range workloads(t) {
		r := tuned(t, workload, 0)
		if len(r.Ranked) != Candidates() {
			t.Errorf("%s: %d outcomes of %d", name, len(r.Ranked), Candidates())
		}
		for _, o := range r.Ranked[:min(len(r.Ranked), testenv.Size(Candidates(), 3))] {
			want, err := replay.MinCapacity(workload, replay.Config{Capacity: replay.DefaultCapacity, Confs: []string{o.Conf}})
			if err != nil || o.MinCapacity != want || want < r.Best.MinCapacity {
				t.Errorf("%s with %q: got %d, want %d; the best has %d: %v", name, o.Conf, o.MinCapacity, want, r.Best.MinCapacity, err)
			}
		}
	}
}

func TestCardsForPyTorchAreItsOwn(t *testing.T) {
	program := peer.Program{testenv.Variable(t, peer.Variable, "the harness of benchmarks/peer")}.With("--min-capacity")
	seen := map[Carry]int{}
	for name, workload := range workloads(t) {
		for _, o := range tuned(t, workload, 0).Ranked {
			if o.PyTorchMinCapacity == 0 || seen[o.PyTorch] >= 24 && o.Conf != settings.PyTorchPolicy && !strings.Contains(o.Conf, "fraction") {
				continue
			}
			seen[o.PyTorch]++
			want, err := program.Run(workload.Text(), o.Conf)
			if err != nil {
				t.Fatal(err)
			}
			if o.PyTorchMinCapacity != want.MinCapacity || (o.PyTorch == Same) != (o.MinCapacity == want.MinCapacity) {
				t.Errorf("%s: got %+v, but PyTorch needs %d", name, o, want.MinCapacity)
			}
		}
	}
	if seen[Same] == 0 || seen[OurRecovery] == 0 {
		t.Errorf("the workloads cover only %v", seen)
	}
}

// PyTorch fails on both cases at these capacities: see cases.tsv.
func TestOurRecoveryDoesNotCarryOver(t *testing.T) {
	for name, capacity := range map[string]int64{"freed-behind-an-event": 104857600, "last-crumbs": 123731968} {
		for _, o := range tuned(t, load(t, "cases/"+name+".trace"), capacity).Ranked {
			if o.Conf == settings.PyTorchPolicy && (!o.Fits || o.PyTorchFits || o.PyTorch != OurRecovery) {
				t.Errorf("%s: got %+v", name, o)
			}
		}
	}
}

func TestTheEnvironmentPlaysNoPart(t *testing.T) {
	workload := load(t, "cases/one-batch-too-many.trace")
	want := tuned(t, workload, 0)
	t.Setenv("CUALLOC_CONF", "expandable_segments:True,memory_limit:1GiB")
	t.Setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:nonsense")
	t.Setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
	if got := tuned(t, workload, 0); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got.Best, want.Best)
	}
}

func TestRank(t *testing.T) {
	outcome := func(conf string, cardMiB, reservedMiB, millis int64) *Outcome {
		return &Outcome{Conf: conf, Fits: true, MinCapacity: cardMiB * units.MiB, Reserved: reservedMiB * units.MiB, DriverMicros: millis * 1000}
	}
	for name, c := range map[string]struct {
		outcomes       []*Outcome
		order, cheaper string
	}{
		"card, reserved, time, order": {[]*Outcome{outcome("e", 9000, 1, 1), outcome("d", 8000, 3, 1), outcome("c", 8000, 2, 2), outcome("a", 8000, 2, 1), outcome("b", 8000, 2, 1)}, "abcde", ""},
		"dear on the same card":       {[]*Outcome{outcome("a", 8000, 8000, 900), outcome("b", 8000, 8100, 90)}, "ba", ""},
		"dear for a few MiB":          {[]*Outcome{outcome("a", 8000, 8000, 900), outcome("b", 8010, 8100, 800), outcome("c", 8020, 8100, 90)}, "abc", "c"},
		"dear for a lot":              {[]*Outcome{outcome("a", 8000, 8000, 900), outcome("b", 9000, 9000, 9)}, "ab", ""},
		"many times next to nothing":  {[]*Outcome{outcome("a", 8000, 8000, 5), outcome("b", 8010, 8100, 1)}, "ab", ""},
		"waits are a cost":            {[]*Outcome{{Conf: "a", Fits: true, MinCapacity: 8000 * units.MiB, Waits: 900}, outcome("b", 8000, 8100, 90)}, "ba", ""},
		"what fits comes first":       {[]*Outcome{{Conf: "a", MinCapacity: 1}, outcome("b", 8000, 8000, 1)}, "ba", ""},
	} {
		r := rank(c.outcomes)
		var order, cheaper string
		for _, o := range r.Ranked {
			order += o.Conf
		}
		if r.Cheaper != nil {
			cheaper = r.Cheaper.Conf
		}
		if order != c.order || cheaper != c.cheaper || r.Best != r.Ranked[0] {
			t.Errorf("%s: got %q and %q, want %q and %q", name, order, cheaper, c.order, c.cheaper)
		}
	}
}

func TestProgressCountsEveryCandidate(t *testing.T) {
	calls := 0
	if _, err := Run(parse(t, "a 1 1 0"), 0, func() { calls++ }); err != nil || calls != Candidates() {
		t.Errorf("%d calls, want %d: %v", calls, Candidates(), err)
	}
}

func BenchmarkLargestTrace(b *testing.B) {
	workload := load(b, "traces/llm-decode.trace.gz")
	for b.Loop() {
		tuned(b, workload, 0)
	}
}
