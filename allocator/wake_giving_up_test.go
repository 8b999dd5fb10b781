package allocator_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func wakeSays(t *testing.T, p *allocator.Pool, within time.Duration, want error, words string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), within)
	defer cancel()
	if err := p.Wake(ctx); !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, want, words)
	}
}

// These run on a clock that stands still until Wake waits, so its context cannot end before the call.

func TestWakeGivesUpBehindASleepOfItsPool(t *testing.T) { synctest.Test(t, wakeBehindASleep) }
func TestWakeSaysWhatItLacks(t *testing.T)              { synctest.Test(t, wakeWithoutRoom) }

func wakeBehindASleep(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	model := r.pool(allocator.Pages)
	_, err := model.Alloc(128*mib, legacy)
	must(t, err)
	waiting, kernel, slept := make(chan struct{}, 8), make(chan struct{}), make(chan error)
	r.dev.Intercept(func(call sim.Call) error {
		if call == sim.CallSynchronize {
			waiting <- struct{}{}
			<-kernel
		}
		return nil
	})
	go func() { slept <- model.Sleep(allocator.KeepContents) }()
	<-waiting
	wakeSays(t, model, 5*time.Millisecond, context.DeadlineExceeded, "still waits for the device")
	close(kernel)
	must(t, errors.Join(<-slept, model.Wake(t.Context())))
	equal(t, "hits", r.Stats().Hits, 0)
}

func wakeWithoutRoom(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	model := r.pool(allocator.Pages)
	weights, err := model.Alloc(600*mib, legacy)
	must(t, errors.Join(err, model.Sleep(allocator.DiscardContents)))
	rival := r.alloc(600*mib, legacy)
	wakeSays(t, model, 5*time.Millisecond, context.DeadlineExceeded, "leave 424.00 MiB")
	r.free(rival)
	must(t, r.EmptyCache())
	r.dev.SetOutside(600 * mib)
	wakeSays(t, model, patience, cudaext.ErrOutOfMemory, "wait_for_others:True")
	r.free(weights)
}

func TestWakeBlamesNoSleepForAContextThatHadEnded(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	model := r.pool(allocator.Pages)
	_, err := model.Alloc(128*mib, legacy)
	must(t, errors.Join(err, model.Sleep(allocator.DiscardContents)))
	for range 20 {
		wakeSays(t, model, 0, context.DeadlineExceeded, "had ended before")
	}
}

// Nothing can wake it any more, and the Go collector does not know of the copy.
func TestCloseDropsTheCopyOfASleepingPool(t *testing.T) {
	r := newRig(t, gib, "")
	model := r.pool(allocator.Pages)
	weights, err := model.Alloc(4*mib, legacy)
	must(t, errors.Join(err, model.Sleep(allocator.KeepContents)))
	equal(t, "Close reports the leak", r.Close() != nil, true)
	equal(t, "on the host", r.Stats().Sleep.HostBytes, 0)
	wantErr(t, model.Wake(t.Context()), allocator.ErrClosed)
	r.free(weights)
}

// A Sleep that could neither unmap nor undo leaves a pool that lacks no page.
func TestWakeThatLacksNoPageOutlastsARefusedMapping(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	model := r.pool(allocator.Pages)
	_, err := model.Alloc(2*mib, legacy)
	must(t, err)
	r.dev.FailNext(sim.CallUnmap, errInjected)
	r.dev.FailNext(sim.CallSetAccess, errInjected)
	wantErr(t, model.Sleep(allocator.DiscardContents), errInjected)
	equal(t, "asleep", model.Asleep(), true)
	r.dev.FailNext(sim.CallSetAccess, cudaext.ErrOutOfMemory)
	must(t, model.Wake(t.Context()))
}

func TestWakeThatHasItsMemoryGivesUpBehindASleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64*mib, "wait_for_others:True")
		m, other := r.model(), r.pool(allocator.Pages)
		must(t, m.Sleep(allocator.KeepContents))
		r.dev.SetOutside(64 * mib)
		var running sync.WaitGroup
		running.Go(func() { wakeSays(t, m.Pool, time.Minute, context.DeadlineExceeded, "still waits for the device") })
		synctest.Wait()
		kernel := make(chan struct{})
		r.dev.Intercept(func(call sim.Call) error {
			if call == sim.CallSynchronize {
				<-kernel
			}
			return nil
		})
		running.Go(func() { must(t, other.Sleep(allocator.KeepContents)) })
		synctest.Wait()
		r.dev.SetOutside(0)
		time.Sleep(time.Hour)
		equal(t, "it got its memory", r.Reserved() > 0, true)
		close(kernel)
		running.Wait()
		synctest.Wait()
		equal(t, "asleep, with nothing taken", m.Asleep() && r.Reserved() == 0, true)
		must(t, m.Wake(t.Context()))
		m.verify()
	})
}

// A Sleep that could neither unmap nor undo leaves memory in the pool.
func TestTrimReachesIdleMemoryOfASleepingPool(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	model := r.pool(allocator.Pages)
	weights := allocIn(t, model, 2*mib, legacy)
	r.dev.FailNext(sim.CallUnmap, errInjected)
	r.dev.FailNext(sim.CallSetAccess, errInjected)
	wantErr(t, model.Sleep(allocator.DiscardContents), errInjected)
	r.free(weights)
	equal(t, "reserved", r.Reserved(), 2*mib)
	must(t, r.Trim(0))
	equal(t, "reserved after Trim", r.Reserved(), 0)
}
