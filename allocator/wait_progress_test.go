package allocator_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// waitInBubble starts an AllocWait, and returns a function that expects it to be served
// within so much fake time.
func (r rig) waitInBubble(sizes ...int64) (servedWithin func(time.Duration)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		_, err := r.AllocWait(ctx, legacy, sizes...)
		done <- err
	}()
	synctest.Wait()
	return func(d time.Duration) {
		defer time.AfterFunc(d, cancel).Stop()
		must(r.t, <-done)
		cancel()
	}
}

func TestWaiterUsesWhatARetiredStreamLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 110*mib, pytorch)
		s := r.stream()
		for _, on := range []allocator.Stream{s, legacy} { // 38 MiB free and pinned on each
			r.free(r.alloc(40*mib, on))
			r.alloc(2*mib, on)
		}
		servedWithin := r.waitInBubble(36*mib, 36*mib, 30*mib)
		time.Sleep(time.Second)
		must(t, s.Retire())
		r.dev.Finish()
		servedWithin(time.Second)
	})
}

func TestWaiterNoticesAFreeDuringItsAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1130*mib, "", sim.Outside(1000*mib))
		other := r.stream()
		r.alloc(512, legacy)
		r.free(r.alloc(120*mib, other))
		must(t, r.stream().Retire()) // its pending event makes an attempt worthwhile
		var pin allocator.Buffer
		var looks, asks atomic.Int32
		r.dev.Intercept(func(c sim.Call) (err error) {
			if c == sim.CallMemInfo && looks.Add(1) == 1 {
				pin, _, err = r.TryAlloc(2*mib, other)
			}
			if c == sim.CallAlloc && asks.Add(1) == 3 {
				err = pin.Free()
			}
			return err
		})
		r.waitInBubble(80 * mib)(time.Second)
	})
}

func TestWaiterNoticesUnpinnedPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 100*mib, paged)
		r.alloc(512, legacy)
		var pins, between, others []allocator.Buffer
		for range 45 {
			between = append(between, r.alloc(mib, legacy), r.alloc(mib-512, legacy))
			pins = append(pins, r.alloc(512, legacy))
		}
		r.free(between...)
		for range 7 {
			others = append(others, r.alloc(512, legacy))
		}
		servedWithin := r.waitInBubble(60 * mib)
		for _, buf := range others { // these fail it until its pause is longest
			time.Sleep(4 * time.Second)
			r.free(buf)
			synctest.Wait()
		}
		r.free(pins...)
		servedWithin(250 * time.Millisecond)
	})
}

func TestWaiterHoldsNothingWhileAnotherStreamFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 100*mib, "")
		cached := r.alloc(50*mib, legacy)
		r.freeBehind(r.alloc(50*mib, legacy))
		r.free(cached)
		_, resume := r.stallDevice()
		servedWithin := r.waitInBubble(50*mib, 50*mib)
		time.Sleep(time.Second)
		equal(t, "allocated", r.Allocated(), 0)
		resume()
		servedWithin(time.Second)
	})
}

func TestWaiterFindsTheOrderThatTheCacheFits(t *testing.T) {
	r := newRig(t, 66*mib, pytorch)
	r.free(r.alloc(30*mib, legacy), r.alloc(20*mib, legacy), r.alloc(16*mib, r.stream()))
	before := r.dev.Count(sim.CallFree, sim.CallAlloc)
	_, err := r.AllocWait(t.Context(), legacy, 12*mib, 18*mib, 18*mib)
	must(t, err)
	equal(t, "driver calls", r.dev.Count(sim.CallFree, sim.CallAlloc), before)
}

func (r rig) waitAndFree(size int64) {
	buffers, err := r.AllocWait(context.Background(), legacy, size)
	must(r.t, err)
	r.free(buffers...)
}

func TestWaitersCollectGarbage(t *testing.T) {
	waited, plain := newRig(t, 1000*mib, "garbage_collection_threshold:0.2"), newRig(t, 1000*mib, "garbage_collection_threshold:0.2")
	for size := 40 * mib; size < 70*mib; size += 2 * mib {
		waited.waitAndFree(size)
		plain.free(plain.alloc(size, legacy))
	}
	equal(t, "some were released", plain.Stats().DeviceFrees > 0, true)
	equal(t, "reserved", waited.Reserved(), plain.Reserved())
}

func TestWaitersReleaseWhatALoweredLimitForbids(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 1000*mib, conf)
		var held []allocator.Buffer
		for range 20 {
			held = append(held, r.alloc(40*mib, legacy))
		}
		must(t, r.Configure("memory_limit:100MiB"))
		r.free(held...)
		r.waitAndFree(40 * mib)
		equal(t, "within the limit", r.Reserved() <= 100*mib, true)
	})
}

func TestCallbacksAreNotRepeatedInVain(t *testing.T) {
	r := newRig(t, 1000*mib, "memory_limit:480MiB")
	var cache []allocator.Buffer
	for range 40 {
		cache = append(cache, r.alloc(12*mib, legacy))
	}
	r.OnPressure(func(int64) { r.free(cache[0]); cache = cache[1:] })
	s := r.stream()
	r.during(r.pool(allocator.Segments), func() { r.oom(12*mib, s) }, s)
	r.oom(600*mib, legacy)
	equal(t, "entries left", len(cache), 38)
}

func TestSlowObserversDoNotSwitchCallbacksOffForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 100*mib, "")
		spare := r.alloc(90*mib, legacy)
		var observed atomic.Int32
		r.OnOOM(func(*allocator.OOMError) {
			if time.Sleep(1500 * time.Millisecond); observed.Add(1) == 1 {
				time.Sleep(time.Minute)
			}
		})
		var burst sync.WaitGroup
		for range 70 {
			burst.Go(func() { _, _ = r.Alloc(50*mib, legacy) })
			synctest.Wait()
		}
		time.Sleep(30 * time.Second)
		r.OnPressure(func(int64) { r.free(spare) })
		r.alloc(50*mib, legacy)
		burst.Wait()
	})
}
