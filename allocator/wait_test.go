package allocator_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// patience only keeps a hang from lasting; no test is timed.
const patience = 30 * time.Second

func soon(t tester, what string, happened func() bool) {
	t.Helper()
	for start := time.Now(); !happened(); time.Sleep(100 * time.Microsecond) {
		if time.Since(start) > patience {
			t.Fatalf("never happened: %s", what)
		}
	}
}

type waitingAllocator interface {
	AllocWait(context.Context, allocator.Stream, ...int64) ([]allocator.Buffer, error)
}

// waitCall is an AllocWait on another goroutine.
type waitCall struct {
	t       tester
	cancel  func()
	done    atomic.Bool
	buffers []allocator.Buffer
	err     error
}

// queueUp returns once the call has joined the queue.
func (r rig) queueUp(from waitingAllocator, s allocator.Stream, sizes ...int64) *waitCall {
	r.t.Helper()
	joined := func() int64 { s := r.Stats(); return s.Waiting + s.Waits }
	before := joined()
	ctx, cancel := context.WithCancel(context.Background())
	r.t.Cleanup(cancel)
	c := &waitCall{t: r.t, cancel: cancel}
	go func() {
		c.buffers, c.err = from.AllocWait(ctx, s, sizes...)
		c.done.Store(true)
	}()
	soon(r.t, "joining the queue", func() bool { return joined() > before })
	return c
}

func (c *waitCall) result() ([]allocator.Buffer, error) {
	c.t.Helper()
	soon(c.t, "AllocWait returning", c.done.Load)
	return c.buffers, c.err
}

func (c *waitCall) served() []allocator.Buffer {
	c.t.Helper()
	buffers, err := c.result()
	must(c.t, err)
	return buffers
}

func (c *waitCall) fails(want error) {
	c.t.Helper()
	buffers, err := c.result()
	wantErr(c.t, err, want)
	equal(c.t, "buffers beside an error", len(buffers), 0)
}

// stallDevice makes every wait for the device hang, as behind a long kernel.
func (r rig) stallDevice() (stalled func() bool, resume func()) {
	var reached atomic.Bool
	gate := make(chan struct{})
	r.dev.Intercept(func(call sim.Call) error {
		if call == sim.CallSynchronize || call == sim.CallSynchronizeEvent || call == sim.CallFree {
			reached.Store(true)
			<-gate
		}
		return nil
	})
	resume = sync.OnceFunc(func() { close(gate) })
	r.t.Cleanup(resume)
	return reached.Load, resume
}

// freeBehind leaves memory of the legacy stream pending behind a new stream.
func (r rig) freeBehind(buf allocator.Buffer) allocator.Stream {
	s := r.stream()
	must(r.t, buf.RecordStream(s))
	r.free(buf)
	return s
}

func TestWaitersAreServedInOrder(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf)
		held := r.alloc(60*mib, legacy)
		large := r.queueUp(r, legacy, 100*mib)
		small := r.queueUp(r, legacy, 20*mib) // there is room for it
		last := r.queueUp(r, legacy, 90*mib)
		r.free(held)
		buffers := large.served()
		equal(t, "waiting behind the first", r.Stats().Waiting, 2)
		r.free(buffers...)
		buffers = small.served()
		equal(t, "waiting behind the second", r.Stats().Waiting, 1)
		r.free(buffers...)
		r.free(last.served()...)
		r.closeClean()
	})
}

func TestWaiterTakesAllOrNone(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf)
		held := r.alloc(60*mib, legacy)
		sizes := []int64{100, 30 * mib, 0, 40 * mib}
		call := r.queueUp(r, legacy, sizes...)
		r.free(r.alloc(40*mib, legacy)) // so the waiter holds nothing
		r.free(held)
		for i, buf := range call.served() {
			equal(t, "size", buf.Len(), sizes[i])
			r.free(buf)
		}
		r.closeClean()
	})
}

func TestWaiterGetsSizesThatFitAnEmptyCard(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, c := range []struct {
			capacity, cached int64
			sizes            []int64
		}{
			{100 * mib, 80 * mib, []int64{60 * mib, 40 * mib}},
			{20 * mib, 0, []int64{3 * mib, 512}},
			{20 * mib, 0, []int64{5 * mib, 12 * mib, 512}},
		} {
			r := newRig(t, c.capacity, conf)
			r.free(r.alloc(c.cached, legacy))
			r.free(r.queueUp(r, legacy, c.sizes...).served()...)
		}
	})
}

func TestQueueIsBoundedAndCancellingMakesWay(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf+",max_waiters:3")
		held := r.alloc(60*mib, legacy)
		first, second, third := r.queueUp(r, legacy, 50*mib), r.queueUp(r, legacy, 50*mib), r.queueUp(r, legacy, mib)
		_, err := r.AllocWait(t.Context(), legacy, 1)
		wantErr(t, err, allocator.ErrQueueFull)
		second.cancel()
		second.fails(context.Canceled)
		equal(t, "waiting", r.Stats().Waiting, 2)
		first.cancel()
		first.fails(context.Canceled)
		r.free(append(third.served(), held)...)
		equal(t, "failures", r.Stats().Failures, 0)
		r.closeClean()
	})
}

func TestWaitThatCanNeverFitFails(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 200*mib, conf+",memory_limit:101MiB")
		held := r.alloc(60*mib, legacy)
		for _, sizes := range [][]int64{{gib}, {60 * mib, 60 * mib}, {101 * mib}, {1 << 60, 1 << 60, 1 << 60, 1 << 60, 1 << 60, 1 << 60, 1 << 60, 1 << 60}} {
			_, err := r.AllocWait(t.Context(), legacy, sizes...)
			if _, ok := errors.AsType[*allocator.OOMError](err); !ok {
				t.Fatalf("%d: got %v", sizes, err)
			}
		}
		equal(t, "waits", r.Stats().Waits, 0)

		call := r.queueUp(r, legacy, 90*mib)
		must(t, r.Configure("memory_limit:80MiB"))
		call.fails(cudaext.ErrOutOfMemory)

		r.free(held)
		must(t, r.EmptyCache())
		r.dev.SetOutside(190 * mib)
		r.queueUp(r, legacy, 20*mib).fails(cudaext.ErrOutOfMemory) // no free could end this wait
	})
}

func TestWaitRefusesBadInput(t *testing.T) {
	r := newRig(t, 100*mib, "")
	_, err := r.AllocWait(t.Context(), legacy, mib, -1)
	wantErr(t, err, allocator.ErrSize)
	_, err = r.AllocWait(t.Context(), newRig(t, mib, "").stream(), mib)
	wantErr(t, err, allocator.ErrForeign)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = r.AllocWait(ctx, legacy, mib)
	wantErr(t, err, context.Canceled)
	var none context.Context
	_, err = r.AllocWait(none, legacy, mib)
	equal(t, "refused a nil context", err != nil, true)
	_, err = r.AllocWait(t.Context(), legacy)
	must(t, err)
	equal(t, "reserved", r.Reserved(), 0)
}

func TestWaiterWakesOnCompletedEvents(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf)
		held := r.alloc(80*mib, legacy)
		call := r.queueUp(r, legacy, 80*mib)
		r.freeBehind(held)
		r.free(call.served()...)
		r.closeClean()
	})
}

func TestWaitersAreNotHeldByTheSlowestStream(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 96*mib, conf)
		slow, quick, plain := r.alloc(32*mib, legacy), r.alloc(32*mib, legacy), r.alloc(32*mib, legacy)
		r.freeBehind(slow)
		quickStream := r.freeBehind(quick)
		stalled, resume := r.stallDevice()

		call := r.queueUp(r, legacy, 32*mib)
		soon(t, "a wait for the device", stalled)
		call.cancel()
		call.fails(context.Canceled)

		call = r.queueUp(r, legacy, 32*mib)
		r.free(plain)
		got := call.served()

		call = r.queueUp(r, legacy, 32*mib)
		must(t, r.dev.SynchronizeStream(quickStream.Handle()))
		r.free(append(got, call.served()...)...)
		resume()
		r.closeClean()
	})
}

func TestCancellingIsPromptWhileTheCacheIsReleased(t *testing.T) {
	r := newRig(t, 100*mib, "")
	r.free(r.alloc(60*mib, legacy))
	stalled, resume := r.stallDevice()
	call := r.queueUp(r, legacy, 80*mib)
	soon(t, "a wait for the device", stalled)
	call.cancel()
	call.fails(context.Canceled)
	resume()
	soon(t, "the end of the release", func() bool { return r.Reserved() == 0 })
	equal(t, "buffers ever made", r.Stats().Allocations.All.Added, 1)
	r.closeClean()
}

func TestWaiterFindsRoomThatNoFreeAnnounces(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf, sim.Outside(60*mib))
		r.alloc(20*mib, legacy)
		call := r.queueUp(r, legacy, 60*mib)
		r.dev.SetOutside(0)
		cached := call.served()[0]

		var asked atomic.Int64
		r.OnPressure(func(int64) {
			if asked.Add(1) == 2 { // an entry that was in use at first
				_, err := r.AllocWait(t.Context(), legacy, 60*mib) // must not queue behind its caller
				if !errors.Is(err, cudaext.ErrOutOfMemory) || cached.Free() != nil {
					t.Errorf("in the callback: %v", err)
				}
			}
		})
		call = r.queueUp(r, legacy, 60*mib)
		_, err := call.served()[0].Collected()
		must(t, err)
		r.queueUp(r, legacy, 60*mib).served()
	})
}

func TestWaiterIsIdleWhileItWaits(t *testing.T) {
	r := newRig(t, 64*mib, pytorch)
	r.free(r.alloc(60*mib, legacy))
	r.alloc(2*mib, legacy) // pins the segment, so there is room only on paper
	start := time.Now()
	call := r.queueUp(r, r.stream(), 512, 40*mib)
	time.Sleep(30 * time.Millisecond)
	retries := r.Stats().Retries
	if most := 2 * (2 + time.Since(start).Milliseconds()/100); retries > most {
		t.Errorf("%d retries, want at most %d", retries, most)
	}
	call.cancel()
	call.fails(context.Canceled)
	soon(t, "the server's rest", func() bool { return r.Allocated() == 2*mib })
}

func TestClosingFailsWaiters(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf)
		held, s, outer := r.alloc(80*mib, legacy), r.stream(), r.Scope("outer")
		scoped, streamed, plain := r.queueUp(outer.Scope("inner"), legacy, 50*mib), r.queueUp(r, s, 50*mib), r.queueUp(r, legacy, 50*mib)
		must(t, s.Retire())
		streamed.fails(allocator.ErrStream)
		must(t, outer.Close())
		scoped.fails(allocator.ErrClosed)
		equal(t, "waiting", r.Stats().Waiting, 1)
		_, leaked := errors.AsType[*allocator.LeakError](r.Close())
		equal(t, "leak reported", leaked, true)
		plain.fails(allocator.ErrClosed)
		r.free(held)
		equal(t, "left on the device", r.dev.Resources(), sim.Resources{})
	})
}

func TestCloseDoesNotCallAWaitersBufferALeak(t *testing.T) {
	for range 50 {
		r := newRig(t, 100*mib, "")
		r.free(r.alloc(60*mib, legacy))
		stalled, resume := r.stallDevice()
		call := r.queueUp(r, legacy, 80*mib)
		soon(t, "a wait for the device", stalled)
		closed := make(chan error)
		go func() { closed <- r.Close() }()
		call.fails(allocator.ErrClosed)
		resume()
		must(t, <-closed)
		equal(t, "left on the device", r.dev.Resources(), sim.Resources{})
	}
}

func TestWaiterGetsAStickyFault(t *testing.T) {
	dev := sim.New(100 * mib)
	a, err := allocator.New(dev, allocator.WithoutEnvironment())
	must(t, err)
	dev.FailNext(sim.CallAlloc, cudaext.ErrIllegalAddress)
	_, err = a.AllocWait(t.Context(), legacy, mib)
	wantErr(t, err, cudaext.ErrIllegalAddress)
	equal(t, "called out of memory", errors.Is(err, cudaext.ErrOutOfMemory), false)
}
