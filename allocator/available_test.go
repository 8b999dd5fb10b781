package allocator_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

var availableSeeds = flag.Uint64("available.seeds", 12, "the seeds that TestAvailableIsNearlyTheLargest tries in each setting")

// misreporting is a device whose MemInfo is off by so many bytes.
type misreporting struct {
	*sim.Device
	by int64
}

func (d misreporting) MemInfo() (free, total int64, err error) {
	free, total, err = d.Device.MemInfo()
	return free + d.by, total, err
}

type availableCase struct {
	name, conf, later string
	opts              []sim.Option
	capturing         bool
}

// afterHistory runs the same random calls for the same seed, and then f.
func (c availableCase) afterHistory(t *testing.T, conf string, seed uint64, f func(rig, allocator.Stream)) {
	random := rand.New(rand.NewPCG(seed, 14))
	r := newRig(t, gib, conf+","+c.conf, append([]sim.Option{sim.BookkeepingOnly()}, c.opts...)...)
	streams := []allocator.Stream{r.stream(), r.stream(), r.stream()}
	sources := []func(int64, allocator.Stream) (allocator.Buffer, error){r.Alloc, r.Alloc, r.Alloc, r.Alloc, r.pool(allocator.Segments).Alloc, r.pool(allocator.Pages).Alloc}
	var live []allocator.Buffer
	freeOne := func() {
		i := random.IntN(len(live))
		if s := streams[random.IntN(3)]; random.IntN(3) == 0 {
			must(t, errors.Join(live[i].RecordStream(s), r.dev.Launch(s.Handle(), sim.Work{})))
		}
		r.free(live[i])
		live = slices.Delete(live, i, i+1)
	}
	for range 20 + random.IntN(300) {
		size := 1 + random.Int64N([]int64{4096, mib, 12 * mib, 60 * mib, 200 * mib}[random.IntN(5)])
		if len(live) > 0 && random.IntN(3) == 0 {
			freeOne()
		} else if buf, err := sources[random.IntN(len(sources))](size, streams[random.IntN(3)]); err == nil {
			live = append(live, buf)
		}
	}
	for range random.IntN(len(live)/2 + 1) {
		freeOne()
	}
	if random.IntN(3) == 0 {
		must(t, streams[2].Retire())
	}
	must(t, r.Configure(c.later))
	if !c.capturing {
		f(r, streams[0])
		return
	}
	r.captureGraph(r.pool(allocator.Segments), streams[seed%2], func() { f(r, streams[0]) })
}

func TestAvailableIsNearlyTheLargest(t *testing.T) {
	cases := []availableCase{
		{name: "plain"},
		{name: "limit", conf: "memory_limit:701MiB"},
		{name: "lowered limit", later: "memory_limit:600MiB"},
		{name: "headroom", conf: "headroom:101MiB", opts: []sim.Option{sim.Outside(77 * mib)}},
		{name: "rounding", conf: "roundup_power2_divisions:4,max_split_size_mb:64"},
		{name: "page cache", opts: []sim.Option{sim.Integrated(300 * mib)}},
		{name: "spilling", opts: []sim.Option{sim.SpillToHost()}, conf: "oversubscribe:False"},
		{name: "capture", capturing: true},
	}
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				for seed := range uint64(testenv.Size(int(*availableSeeds), 1)) {
					c.try(t, conf, seed)
				}
			})
		}
	})
}

func (c availableCase) try(t *testing.T, conf string, seed uint64) {
	const largestPage = 32 * mib
	var n int64
	var paged bool
	c.afterHistory(t, conf, seed, func(r rig, s allocator.Stream) {
		before := r.Stats()
		n = r.Available(s)
		equal(t, "the counters after Available", r.Stats(), before)
		if _, err := r.Alloc(n, s); err != nil {
			t.Errorf("seed %d: %d bytes were available: %v", seed, n, err)
		}
		paged = !strings.Contains(conf, "False")
	})
	// What fits need not be one range of sizes, so try several, each on the same history.
	beyond := n*100/95 + 1
	if paged {
		beyond += 2 * largestPage // parts of pages that a buffer could extend are left out
	}
	for _, size := range []int64{beyond, beyond + mib, beyond * 5 / 4, 2 * beyond} {
		c.afterHistory(t, conf, seed, func(r rig, s allocator.Stream) {
			if _, err := r.Alloc(size, s); err == nil {
				t.Errorf("seed %d: %d bytes were available, and %d fit", seed, n, size)
			}
		})
	}
}

func TestAvailableWhenTheDriverOverstates(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for name, c := range map[string]struct{ outside, by int64 }{"a little": {100 * mib, 8 * mib}, "more than the device": {0, 8 * gib}} {
			dev := sim.New(gib, sim.BookkeepingOnly(), sim.Outside(c.outside))
			r := newRigOn(t, dev, misreporting{dev, c.by}, allocator.WithConf(conf))
			r.alloc(200*mib, legacy)
			n := r.Available(legacy)
			equal(t, fmt.Sprint(name, ": near the truth at ", n), n >= (gib-200*mib-c.outside)*95/100, true)
			r.alloc(n, legacy)
		}
	})
}

func TestAvailableInOddStates(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf+",host_overflow:1GiB", sim.BookkeepingOnly())
		r.free(r.alloc(100*mib, legacy))
		r.dev.FailNext(sim.CallMemInfo, cudaext.ErrInvalidValue)
		equal(t, "without the driver's figure", r.Available(legacy), 100*mib)
		equal(t, "on the host", r.alloc(r.Available(legacy), legacy).Overflowed(), false)

		retired := r.stream()
		must(t, retired.Retire())
		equal(t, "on a retired stream", r.Available(retired), 0)
		equal(t, "on another's stream", r.Available(newRig(t, gib, conf).stream()), 0)
		_ = r.Close()
		equal(t, "after Close", r.Available(legacy), 0)
	})
	for _, conf := range []string{"debug:True", "no_caching:True"} {
		r := newRig(t, 32*mib, conf)
		r.alloc(4*mib, legacy)
		n := r.Available(legacy)
		equal(t, conf+": something is available", n > 8*mib, true)
		r.alloc(n, legacy)
	}
}

func BenchmarkAvailable(b *testing.B) {
	for _, p := range policies[:2] {
		b.Run(p.name, func(b *testing.B) {
			r := newRig(b, 80*gib, p.conf, sim.BookkeepingOnly())
			var bufs []allocator.Buffer
			for range 10000 {
				bufs = append(bufs, r.alloc(3*mib, legacy))
			}
			for i := 0; i < len(bufs); i += 4 {
				r.free(bufs[i])
			}
			for b.Loop() {
				r.Available(legacy)
			}
		})
	}
}

func TestAvailableLeavesOutASleepersPagesAfterAFailedRelease(t *testing.T) {
	for _, call := range []sim.Call{sim.CallRelease, sim.CallUnmap} {
		r := newRig(t, 256*mib, "expandable_segments:True", sim.BookkeepingOnly())
		model := r.pool(allocator.Pages)
		weights, err := model.Alloc(128*mib, legacy)
		must(t, errors.Join(err, model.Sleep(allocator.KeepContents)))
		r.alloc(128*mib, legacy)
		r.free(weights, r.alloc(16*mib, legacy))
		r.dev.FailNext(call, errInjected)
		wantErr(t, r.EmptyCache(), errInjected)
		r.alloc(r.Available(legacy), legacy)
	}
}

func TestAvailableHoldsAcrossTheChangeToLargePages(t *testing.T) {
	r := newRig(t, 16*mib, "page_size:6MiB", sim.BookkeepingOnly())
	r.free(r.alloc(mib, r.stream()))
	equal(t, "available", r.Available(legacy), 16*mib)
	r.alloc(16*mib, legacy)
}

// Once requests overflow, a miss skips its waits where the bounds behind Available say that they are futile.
func TestWhatFitsTheDeviceNeverOverflows(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		c := availableCase{}
		for seed := range uint64(testenv.Size(int(*availableSeeds), 2)) {
			for _, more := range []int64{0, 3 * mib, 9 * mib} {
				var onDevice [2]bool
				for i, overflowing := range []bool{false, true} {
					c.afterHistory(t, conf, seed, func(r rig, s allocator.Stream) {
						if overflowing {
							must(t, r.Configure("host_overflow:8GiB"))
						}
						_, _ = r.Alloc(gib+1, s)
						r.freeAfter(r.alloc(min(r.Available(s), 5*mib), s), r.stream())
						buf, err := r.Alloc(r.Available(s)+more, s)
						onDevice[i] = err == nil && !buf.Overflowed()
					})
				}
				if onDevice[0] && !onDevice[1] {
					t.Errorf("seed %d: %d bytes more than are available fit the device, but went to the host", seed, more)
				}
			}
		}
	})
}

func TestPrefillNeverOverflows(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 64*mib, conf+",host_overflow:1GiB", sim.BookkeepingOnly())
		wantErr(t, r.Prefill(legacy, 48*mib, 48*mib), cudaext.ErrOutOfMemory)
		equal(t, "on the host", r.Stats().Overflow.ReservedBytes.Added, 0)
	})
}

// Where the driver understates what is free, a large miss first asks for all its pages at once and gives them back.
func TestTrimAndMissesGetBackPagesWhoseReleaseFailed(t *testing.T) {
	for name, then := range map[string]func(rig){
		"Trim":   func(r rig) { must(t, r.Trim(0)); equal(t, "reserved", r.Reserved(), 0) },
		"a miss": func(r rig) { r.alloc(900*mib, legacy) },
	} {
		dev := sim.New(gib, sim.BookkeepingOnly())
		r := newRigOn(t, dev, misreporting{dev, -800 * mib}, allocator.WithConf("expandable_segments:True"))
		dev.FailNext(sim.CallRelease, errInjected)
		_, err := r.Alloc(512*mib, legacy)
		wantErr(t, err, errInjected)
		equal(t, "reserved before "+name, r.Reserved(), 512*mib)
		then(r)
	}
}
