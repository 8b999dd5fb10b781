package replay

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

var adviceSeeds = flag.Int("advice-seeds", 4000, "random traces on which advice is followed; a fifth of them under -short")

func adviceTraces() uint64 { return uint64(*adviceSeeds / testenv.Size(1, 5)) }

func mustRun(t *testing.T, played *trace.Trace, cfg Config) *Result {
	t.Helper()
	r, err := Run(played, cfg, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// passesWith reports whether one more setting gets a failed replay past its failure.
func passesWith(t *testing.T, played *trace.Trace, failed *Result, conf string) bool {
	t.Helper()
	cfg := failed.Config
	cfg.Confs = append(slices.Clone(cfg.Confs), conf)
	return mustRun(t, played.Head(failed.Events+1), cfg).OOM == nil
}

// causeByTheTable works from the device and the counters, not from the error.
func causeByTheTable(r *Result) allocator.Cause {
	total, reserved := r.Config.Capacity, r.Stats.ReservedBytes.All.Current
	active, request := r.Stats.ActiveBytes.All.Current, r.OOM.Rounded
	idle, free := reserved-active, total-r.Config.Outside-reserved
	room := free
	if r.OOM.Limit >= 0 {
		room = min(free, r.OOM.Limit-reserved)
	}
	free, room = free/granule*granule, room/granule*granule
	if room < request && idle+room >= request && idle < max(reserved/1000, granule) {
		idle = 0 // crumbs
	}
	switch {
	case r.OOM.Requested > total:
		return allocator.CauseOversized
	case idle+free >= request && idle+room < request:
		return allocator.CauseLimit
	case 4*r.Config.Outside >= total && active+request <= total/granule*granule:
		return allocator.CauseExternal
	case idle+room >= request:
		return allocator.CauseFragmentation
	}
	return allocator.CauseExhausted
}

func tightCase(t *testing.T, seed uint64) (*trace.Trace, Config) {
	random := rand.New(rand.NewPCG(seed, 4))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	largest := float64(int64(32*units.MiB) << random.IntN(9))
	spread, streams := 2+10*random.Float64(), 1+random.Uint64N(3)
	b := trace.NewBuilder()
	var live []uint64
	for id := range 6 + random.Uint64N(80) {
		var err error
		switch i, roll := random.IntN(max(len(live), 1)), random.IntN(20); {
		case len(live) == 0 || roll < 10:
			err = b.Add(line.Alloc, id, int64(largest/math.Exp2(spread*random.Float64())), random.Uint64N(streams))
			live = append(live, id)
		case roll < 18:
			err = b.Add(line.Free, live[i], 0, 0)
			live = slices.Delete(live, i, i+1)
		case roll < 19:
			err = b.Add(line.Record, live[i], 0, random.Uint64N(streams))
		default:
			err = b.Add(line.Step, 0, 0, 0)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	played := b.Finish()
	usable := int64(float64(played.PeakLive)*(0.9+0.4*random.Float64())) + granule
	cfg := Config{Capacity: usable, Confs: []string{
		pick("", settings.PyTorchPolicy, settings.PyTorchPolicy, peer.Expandable),
		pick("", "", "", "max_split_size_mb:64", "roundup_power2_divisions:2", "garbage_collection_threshold:0.6"),
	}}
	switch more := int64(float64(usable) * random.Float64()); random.IntN(6) {
	case 0:
		cfg.Capacity, cfg.Outside = usable+more, more
	case 1:
		cfg.Capacity += more
		cfg.Confs = append(cfg.Confs, pick(fmt.Sprint("memory_limit:", usable),
			fmt.Sprintf("per_process_memory_fraction:%.4f", float64(usable)/float64(cfg.Capacity))))
	}
	return played, cfg
}

// tally counts how often something that should hold did not.
type tally struct {
	cases  int
	failed []uint64 // seeds
}

func (n *tally) add(seed uint64, held bool) {
	if n.cases++; !held {
		n.failed = append(n.failed, seed)
	}
}

func (n *tally) wantAtMost(t *testing.T, percent int, what string) {
	t.Helper()
	t.Logf("%s: %d of %d, with seeds %v", what, len(n.failed), n.cases, n.failed)
	if least := testenv.Size(100, 20); n.cases < least || 100*len(n.failed) > percent*n.cases {
		t.Errorf("%s: want at most %d%% of at least %d cases", what, percent, least)
	}
}

// A setting also changes where earlier buffers go, which an error cannot know. So on
// cards that are this tight, advice is held to a rate; the cause is held exactly.
func TestAdviceOnRandomTraces(t *testing.T) {
	var advised, hopeless, roomy tally
	for seed := range adviceTraces() {
		played, cfg := tightCase(t, seed)
		r := mustRun(t, played, cfg)
		e := r.OOM
		if e == nil {
			continue
		}
		checkError(t, r)
		if e.Fix != "" {
			advised.add(seed, passesWith(t, played, r, e.Fix))
		}
		if slices.Contains(cfg.Confs, peer.Expandable) {
			continue
		}
		if strings.Contains(e.Error(), "No setting will help") {
			hopeless.add(seed, !passesWith(t, played, r, peer.Expandable+",roundup_power2_divisions:off"))
		}
		if e.Cause == allocator.CauseFragmentation && e.Limit < 0 && e.Idle+e.Free-e.Rounded > 256*units.MiB {
			roomy.add(seed, e.Fix == peer.Expandable)
		}
	}
	advised.wantAtMost(t, 1, "the recommended setting did not work")
	hopeless.wantAtMost(t, 1, "a setting helped where none should")
	roomy.wantAtMost(t, 5, "pages were not recommended with 256 MiB to spare")
}

// checkError holds the cause to its definition, and the advice to settings that are new.
func checkError(t *testing.T, r *Result) {
	t.Helper()
	e := r.OOM
	if want := causeByTheTable(r); e.Cause != want {
		t.Errorf("%+v: want %s: %v", r.Config, want, e)
	}
	advice := strings.Join(e.Advice, "\n")
	if advice == "" || !strings.Contains(advice, e.Fix) {
		t.Errorf("%+v: the advice lacks %q: %v", r.Config, e.Fix, e)
	}
	for _, conf := range r.Config.Confs {
		if conf != "" && (strings.Contains(advice, conf+" ") || strings.Contains(advice, conf+",")) {
			t.Errorf("%+v: the advice names %s, which is on: %v", r.Config, conf, e)
		}
	}
}

func TestAdviceOnRecordedTraces(t *testing.T) {
	files, err := peer.TraceFiles("../../../benchmarks/traces")
	if err != nil {
		t.Fatal(err)
	}
	if testing.Short() || raceDetector {
		files = slices.DeleteFunc(files, func(f peer.TraceFile) bool { return f.Name != "cuboid-points" })
	}
	followed := 0
	for _, file := range files {
		played := load(t, file.Name)
		for _, percent := range []int64{95, 101, 104, 110, 125} {
			usable := played.PeakLive * percent / 100
			limited := Config{Capacity: 2 * usable, Confs: []string{settings.PyTorchPolicy, fmt.Sprint("memory_limit:", usable)}}
			for _, cfg := range []Config{{Capacity: usable, Confs: []string{settings.PyTorchPolicy}}, limited, {Capacity: usable}} {
				r := mustRun(t, played, cfg)
				if r.OOM == nil {
					break
				}
				if checkError(t, r); r.OOM.Fix == "" {
					if spare := usable - r.OOM.Allocated - r.OOM.Rounded; r.OOM.Cause == allocator.CauseFragmentation && spare > usable/25 {
						t.Errorf("%s with %+v: no advice with over 4%% to spare: %v", file.Name, cfg, r.OOM)
					}
				} else if followed++; !passesWith(t, played, r, r.OOM.Fix) {
					t.Errorf("%s with %+v fails as soon with the advice: %v", file.Name, cfg, r.OOM)
				}
			}
		}
	}
	t.Logf("followed %d pieces of advice", followed)
	if followed < len(files) {
		t.Error("want at least one for each trace")
	}
}
