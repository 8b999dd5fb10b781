package allocator_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

var virtualCalls = []sim.Call{sim.CallReserve, sim.CallCreate, sim.CallMap}

func TestAProgramWithRoomSeesNoPage(t *testing.T) {
	r := newRig(t, 8*gib, "", sim.BookkeepingOnly())
	for size := mib; size < 2*gib; size *= 2 {
		r.free(r.alloc(size, legacy))
	}
	r.oom(9*gib, legacy) // pages would be no use
	must(t, r.EmptyCache())
	equal(t, "virtual memory calls", r.dev.Count(virtualCalls...), 0)
}

func TestASmallBufferDoesNotPinALargeSegment(t *testing.T) {
	for name, c := range map[string]struct {
		card    int64
		conf    string
		outside int64
		pins    bool
	}{
		"a roomy card":           {card: 1024 * gib, pins: true},
		"a tight card":           {card: 16 * gib},
		"a limit":                {card: 1024 * gib, conf: "memory_limit:16GiB"},
		"headroom":               {card: 1024 * gib, conf: "headroom:1008GiB"},
		"another process":        {card: 1024 * gib, outside: 1008 * gib},
		"PyTorch's rules":        {card: 16 * gib, conf: pytorch, pins: true},
		"the user's own maximum": {card: 16 * gib, conf: "max_split_size_mb:12000", pins: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.card, c.conf, sim.BookkeepingOnly(), sim.Outside(c.outside))
			large := r.alloc(10*gib, legacy)
			r.free(large)
			equal(t, "it lies in the large segment", r.alloc(30*mib, legacy).Ptr() == large.Ptr(), c.pins)
		})
	}
}

func TestTryAllocSplitsWhatItCannotRelease(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	r.free(r.alloc(gib, legacy))
	_, ok, err := r.TryAlloc(30*mib, legacy)
	must(t, err)
	equal(t, "served", ok, true)
}

func TestEveryKindOfMissChangesToPagesOnce(t *testing.T) {
	for name, miss := range map[string]func(rig, *allocator.Pool) error{
		"Alloc": func(r rig, _ *allocator.Pool) error { return r.allocAndFree(600 * mib) },
		"AllocWait": func(r rig, _ *allocator.Pool) error {
			bufs, err := r.AllocWait(context.Background(), legacy, 600*mib)
			must(r.t, err)
			return bufs[0].Free()
		},
		"Resize": func(r rig, _ *allocator.Pool) error {
			g, err := r.NewGrowable(gib, legacy)
			must(r.t, err)
			return errors.Join(g.Resize(600*mib), g.Free())
		},
		"Wake": func(_ rig, p *allocator.Pool) error {
			return errors.Join(p.Wake(context.Background()), p.Sleep(allocator.DiscardContents))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			dev := sim.New(gib, sim.BookkeepingOnly())
			r := newRigOn(t, dev, dev, allocator.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			pool := r.pool(allocator.Pages)
			allocIn(t, pool, 600*mib, legacy)
			must(t, pool.Sleep(allocator.DiscardContents))
			for range 2 {
				other := r.stream()
				r.free(r.alloc(700*mib, other))
				must(t, miss(r, pool))
				equal(t, "changed", r.Stats().ChangedToPages, true)
				r.check()
			}
			equal(t, "log lines", strings.Count(log.String(), "\n"), 1)
		})
	}
}

// changeToPages leaves the cache empty, but for pinned segments.
func (r rig) changeToPages(card int64) {
	size := (card - r.Reserved()) / 4 * 3
	r.free(r.alloc(size, r.stream()))
	r.free(r.alloc(size, r.stream()))
	equal(r.t, "changed", r.Stats().ChangedToPages, true)
	must(r.t, r.EmptyCache())
}

func TestOldSegmentsServeAfterTheChangeAndPoolsKeepTheirs(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	pool, pin := r.pool(allocator.Segments), r.alloc(2*mib, legacy)
	r.changeToPages(gib)
	beside := r.alloc(4*mib, legacy)
	equal(t, "beside the pin", beside.Ptr(), pin.Ptr().Add(2*mib))
	maps := r.dev.Count(sim.CallMap)
	allocIn(t, pool, 50*mib, legacy)
	equal(t, "mappings for a pool of segments", r.dev.Count(sim.CallMap), maps)
	r.free(pin, beside)
	r.alloc(gib-50*mib, legacy) // the old segment goes back
}

func TestTheChangeWaitsForTheEndOfACapture(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	r.free(r.alloc(100*mib, r.stream()))
	r.during(r.pool(allocator.Segments), func() {
		r.oom(gib-50*mib, legacy)
		equal(t, "changed", r.Stats().ChangedToPages, false)
	}, r.stream())
	r.alloc(gib-50*mib, legacy)
	equal(t, "changed", r.Stats().ChangedToPages, true)
}

func TestWithoutVirtualMemoryTheDefaultTrims(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly(), sim.NoVirtualMemory())
	r.free(r.alloc(700*mib, r.stream()))
	r.alloc(700*mib, legacy)
	equal(t, "changed", r.Stats().ChangedToPages, false)
	equal(t, "segment_slack", r.setting("segment_slack").Value, "0.03")
}

func TestASmallRequestTakesALargeIdlePieceBeforeItFails(t *testing.T) {
	for _, conf := range []string{"", pytorch} {
		r := newRig(t, 24*mib, conf)
		r.alloc(2*mib, legacy)
		for range 22 * mib / (32 << 10) {
			r.alloc(32<<10, legacy)
		}
		r.oom(512, legacy)
	}
}

func TestAnotherAllocatorsIdleCacheIsReleased(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		dev, elsewhere := sim.New(24*gib, sim.BookkeepingOnly()), newRig(t, 24*gib, conf, sim.BookkeepingOnly())
		elsewhere.free(elsewhere.alloc(gib, legacy))
		var both [2]rig
		for i := range both {
			a, err := allocator.New(dev, allocator.WithoutEnvironment(), allocator.WithConf(conf), allocator.WithLogger(slog.New(slog.DiscardHandler)))
			must(t, err)
			both[i] = rig{a, t, dev}
		}
		both[0].free(both[0].alloc(16*gib, legacy))
		both[1].free(both[1].alloc(16*gib, legacy))
		both[0].alloc(512, legacy) // so that a waiter has something to wait for
		_, err := both[0].AllocWait(t.Context(), legacy, 16*gib)
		must(t, err)
		equal(t, "reserved on another device", elsewhere.Reserved(), gib)
	})
}

func TestAGraphKeepsOnlyWhatItsCaptureTouched(t *testing.T) {
	eachPolicyAndPool(t, func(t *testing.T, conf string, policy allocator.Policy) {
		r := newRig(t, 80*gib, conf, sim.BookkeepingOnly())
		pool, s := r.pool(policy), r.stream()
		capture := func(size int64, outcome error) {
			input := r.alloc(gib, s)
			wantErr(t, pool.Capturing(func() error {
				r.free(r.alloc(size, s))
				if outcome != nil {
					r.free(input)
				}
				return outcome
			}, s), outcome)
			_ = input.Free() // unless the capture has
			must(t, r.EmptyCache())
		}
		capture(2*gib, errInjected)
		equal(t, "reserved after a failed capture", r.Reserved(), 0)
		r.free(allocIn(t, pool, 5*gib, s))
		capture(100*mib, nil)
		equal(t, "reserved for the graph", r.Reserved(), 100*mib)
		capture(2*gib, errInjected)
		equal(t, "reserved after a second that failed", r.Reserved(), 100*mib)
	})
}

func TestAFailedCaptureSparesOneThatOverlappedIt(t *testing.T) {
	eachPolicyAndPool(t, func(t *testing.T, conf string, policy allocator.Policy) {
		r := newRig(t, gib, conf, sim.BookkeepingOnly())
		pool, first, second := r.pool(policy), r.stream(), r.stream()
		begun, ended, failed := make(chan struct{}), make(chan struct{}), make(chan error)
		must(t, pool.Capturing(func() error {
			go func() {
				failed <- pool.Capturing(func() error { close(begun); <-ended; return errInjected }, second)
			}()
			<-begun
			return r.alloc(100*mib, first).Free()
		}, first))
		close(ended)
		wantErr(t, <-failed, errInjected)
		equal(t, "kept for the first graph", r.Stats().GraphBytes, 100*mib)
	})
}

// Each pair fills a shared segment, which its smaller buffer then pins.
func TestTheLastOfTheCardDoesNotGoToSharedSegments(t *testing.T) {
	calls := map[string]func(rig, int64) allocator.Buffer{
		"Alloc": func(r rig, size int64) allocator.Buffer { return r.alloc(size, legacy) },
		"TryAlloc": func(r rig, size int64) allocator.Buffer {
			buf, ok, err := r.TryAlloc(size, legacy)
			must(r.t, err)
			equal(r.t, "served", ok, true)
			return buf
		},
		"AllocWait": func(r rig, size int64) allocator.Buffer {
			bufs, err := r.AllocWait(context.Background(), legacy, size)
			must(r.t, err)
			return bufs[0]
		},
	}
	for call, alloc := range calls {
		for name, c := range map[string]struct {
			total, outside int64
			conf           string
		}{
			"a full card":     {total: 8 * gib},
			"a limit":         {total: 80 * gib, conf: "memory_limit:8GiB"},
			"headroom":        {total: 80 * gib, conf: "headroom:72GiB"},
			"another process": {total: 80 * gib, outside: 72 * gib},
		} {
			t.Run(call+" and "+name, func(t *testing.T) {
				r := newRig(t, c.total, c.conf, sim.BookkeepingOnly(), sim.Outside(c.outside))
				alloc(r, 8*gib-200*mib)
				equal(t, "changed for a segment of its own", r.Stats().ChangedToPages, false)
				var larger []allocator.Buffer
				for range 10 {
					alloc(r, 3*mib)
					larger = append(larger, alloc(r, 17*mib))
				}
				r.free(larger...)
				alloc(r, 120*mib)
			})
		}
	}
}

func TestSharedSegmentsStayWhereTheyAreWanted(t *testing.T) {
	for name, use := range map[string]func(rig){
		"the other process has left": func(r rig) { r.dev.SetOutside(0); r.alloc(3*mib, legacy) },
		"a pool":                     func(r rig) { allocIn(t, r.pool(allocator.Segments), 3*mib, legacy) },
		"a capture": func(r rig) {
			r.during(r.pool(allocator.Segments), func() { r.alloc(3*mib, legacy) }, r.stream())
		},
	} {
		r := newRig(t, 80*gib, "", sim.BookkeepingOnly())
		r.dev.SetOutside(72 * gib)
		r.alloc(8*gib-200*mib, legacy)
		use(r)
		equal(t, name+": virtual memory calls", r.dev.Count(virtualCalls...), 0)
	}
	r := newRig(t, 80*gib, "large_segment_size_mb:512", sim.BookkeepingOnly())
	r.alloc(76*gib, legacy)
	r.alloc(3*mib, legacy)
	equal(t, "reserved with the user's own size", r.Reserved(), 76*gib+512*mib)
}

// Such a driver never refuses, so what the guard spared would never be released.
func TestAnOversubscribedDeviceReusesItsSegments(t *testing.T) {
	r := newRig(t, gib, "oversubscribe:True", sim.BookkeepingOnly(), sim.SpillToHost())
	for size := 900 * mib; size > 10*mib; size -= 10 * mib {
		r.free(r.alloc(size, legacy))
	}
	equal(t, "reserved", r.Reserved(), 900*mib)
}

func TestAPoolsGuardFollowsTheCardAfterTheChange(t *testing.T) {
	r := newRig(t, 80*gib, "", sim.BookkeepingOnly())
	r.dev.SetOutside(79 * gib)
	r.changeToPages(gib)
	r.dev.SetOutside(0)
	pool := r.pool(allocator.Segments)
	for size := gib; size > 100*mib; size -= 10 * mib {
		r.free(allocIn(t, pool, size, legacy))
	}
	equal(t, "reserved", r.Reserved(), gib)
}

// The race detector is the judge of this one.
func TestMissesThatEndDuringTheChange(t *testing.T) {
	for range 20 {
		r := newRig(t, gib, "", sim.BookkeepingOnly())
		first, second := r.stream(), r.stream()
		r.free(r.alloc(600*mib, first))
		errs := make(chan error)
		for range 4 {
			s := r.stream()
			go func() {
				_, err := r.Alloc(30*mib, s)
				errs <- err
			}()
		}
		r.alloc(600*mib, second)
		for range 4 {
			must(t, <-errs)
		}
		equal(t, "changed", r.Stats().ChangedToPages, true)
	}
}

func TestManyStreamsDoNotEachPinASharedSegment(t *testing.T) {
	r := newRig(t, 2*gib, "", sim.BookkeepingOnly())
	for range 64 {
		r.alloc(4*mib, r.stream())
	}
	r.alloc(1400*mib, legacy)
}

// Each state takes the first pages of the scratch, which the next scratch has to replace.
func TestBuffersLeftInMovingScratchPinSmallPages(t *testing.T) {
	for _, conf := range []string{"", "expandable_segments:True"} {
		r := newRig(t, 1536*mib, conf, sim.BookkeepingOnly())
		for range 100 {
			s := r.stream()
			r.free(r.alloc(801*mib, s))
			r.alloc(2*mib+4096, s)
		}
	}
}

// Each small weight lands in the large original before it, and leaves a third of that unused.
func TestManyModestRestsDoNotAddUp(t *testing.T) {
	r := newRig(t, 42*gib, "", sim.BookkeepingOnly())
	for range 38 {
		for _, size := range []int64{768 * mib, 258 * mib} {
			original := r.alloc(size, legacy)
			r.alloc(size, legacy)
			r.free(original)
		}
	}
	r.alloc(1200*mib, legacy)
}
