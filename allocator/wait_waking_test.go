package allocator_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// Only the first waiter looks again by itself. The others would sleep until their turn.
func TestWaiterBehindAnotherLearnsOfItsPoolAndStream(t *testing.T) {
	start := func(t *testing.T) (r rig, p *allocator.Pool, s allocator.Stream) {
		r = newRig(t, 100*mib, "")
		r.alloc(60*mib, legacy)
		r.queueUp(r, legacy, 80*mib)
		return r, r.pool(allocator.Segments), r.stream()
	}
	inBubble(t, "the pool closes", func(t *testing.T) {
		r, p, _ := start(t)
		call := r.queueUp(p, legacy, mib)
		synctest.Wait()
		must(t, p.Close())
		call.fails(allocator.ErrClosed)
	})
	inBubble(t, "a graph takes the pool", func(t *testing.T) {
		r, p, s := start(t)
		call := r.queueUp(p, legacy, mib)
		synctest.Wait()
		r.during(p, func() { call.fails(allocator.ErrCapture) }, s)
	})
	inBubble(t, "the stream is captured", func(t *testing.T) {
		r, p, s := start(t)
		call := r.queueUp(r, s, mib)
		synctest.Wait()
		r.during(p, func() { call.served() }, s)
	})
}

func TestRaisingTheLimitWakesAWaiter(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, gib, conf+",memory_limit:100MiB")
			r.alloc(60*mib, legacy)
			call := r.queueUp(r, legacy, 80*mib)
			synctest.Wait()
			must(t, r.Configure("memory_limit:200MiB"))
			synctest.Wait()
			equal(t, "served before the clock moves", call.done.Load(), true)
			call.served()
		})
	})
}

// The buffer is gone when the attempt ends, so no counter and no later free tells of it.
func TestWaiterTriesAgainAfterABufferWasBrieflyInItsWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, afterNextWait := newLateRig(t, 100*mib, "")
		other := r.stream()
		r.alloc(512, legacy) // with nothing live, the waiter would give up
		r.free(r.alloc(60*mib, other))
		afterNextWait(func() {
			brief, _, _ := r.TryAlloc(60*mib, other)
			r.before(func() { _ = brief.Free() }, sim.CallAlloc)
		})
		_, err := r.waitAtMost(time.Minute, 80*mib)
		must(t, err)
		equal(t, "times that the cache was released", r.Stats().Retries, 2)
	})
}

// In the next two, the trace's writer marks the moment at which Close is done with the
// queue and has yet to count the leaks.

func TestCloseWaitsUntilAWaiterHasGivenBackItsPart(t *testing.T) {
	r := newRig(t, gib, "")
	var pastTheQueue atomic.Bool
	_, err := r.RecordTrace(writerFunc(func() { pastTheQueue.Store(true) }))
	must(t, err)
	closed, allocs := make(chan error, 1), 0
	r.dev.Intercept(func(call sim.Call) error {
		if call != sim.CallAlloc {
			return nil
		}
		if allocs++; allocs == 1 {
			return nil
		}
		behind := r.queueUp(r, legacy, mib)
		pastTheQueue.Store(false) // on a slow machine, that call has written the trace
		go func() { closed <- r.Close() }()
		behind.fails(allocator.ErrClosed)
		for range 1000 {
			runtime.Gosched()
		}
		if pastTheQueue.Load() {
			t.Error("Close went on while the waiter held its first buffer")
		}
		return errInjected
	})
	_, err = r.AllocWait(t.Context(), legacy, 32*mib, 32*mib)
	wantErr(t, err, errInjected)
	must(t, <-closed)
}

// spyContext calls a function whenever it is asked whether it has ended.
type spyContext struct {
	context.Context
	asked func()
}

func (c spyContext) Err() error { c.asked(); return c.Context.Err() }

func TestWaiterTakesNothingOnceCloseHasPassedTheQueue(t *testing.T) {
	r := newRig(t, gib, "")
	pastTheQueue, resume, closed := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	_, err := r.RecordTrace(writerFunc(func() { close(pastTheQueue); <-resume }))
	must(t, err)
	looked := false
	r.before(func() { looked = true }, sim.CallMemInfo)
	_, err = r.AllocWait(spyContext{t.Context(), func() {
		if looked { // the waiter has seen room, and the queue still open
			looked = false
			go func() { closed <- r.Close() }()
			<-pastTheQueue
		}
	}}, legacy, 32*mib)
	close(resume)
	wantErr(t, err, allocator.ErrClosed)
	must(t, <-closed)
}
