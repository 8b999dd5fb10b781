package pinned

import (
	"errors"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/order"
)

// EmptyCache waits for the copies of freed buffers and returns idle segments to the driver,
// all but that of pinned_reserve_segment_size_mb. Each release waits for the whole device.
// During [Allocator.Capturing] it takes effect afterwards.
func (a *Allocator) EmptyCache() error {
	a.growth.Lock()
	defer a.growth.Unlock()
	return wrap(a.empty())
}

// Close refuses further allocations and returns idle memory to the driver. If buffers are
// still live it returns a [*LeakError]; they stay valid, and freeing the last one releases
// the rest. What graphs hold stays too, until their release function or a later Close.
// Close never closes the device.
func (a *Allocator) Close() error {
	a.growth.Lock()
	defer a.growth.Unlock()
	a.locked(func() { a.closed = true })
	err := wrap(a.empty())
	if s := a.Stats(); s.Allocations.Current > 0 {
		return errors.Join(&LeakError{s.Allocations.Current, s.AllocatedBytes.Current}, err)
	}
	return err
}

// The rest of this file runs under growth, which keeps a capture from opening meanwhile.

func (a *Allocator) empty() error {
	var later, closed bool
	a.locked(func() {
		a.emptyLater = len(a.captures) > 0
		later, closed = a.emptyLater, a.closed
	})
	if later {
		return nil
	}
	if _, err := a.waitForCopies(a.nothingHeld); err != nil {
		return err
	}
	if err := a.waitForGraphs(); err != nil {
		return err
	}
	pools := []*pool{a.small, a.large}
	if closed {
		pools = append(pools, a.reserve)
	}
	_, err := a.release(pools...)
	if closed {
		err = errors.Join(err, a.destroyEvents())
	}
	return err
}

func (a *Allocator) nothingHeld() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held() == 0
}

// waitForCopies waits for the copies that are pending now, one by one, until enough says so.
func (a *Allocator) waitForCopies(enough func() bool) (waited bool, err error) {
	var waits []order.Wait[use]
	a.locked(func() { waits = a.fences.Waits() })
	for _, w := range waits {
		if enough() {
			break
		}
		if err := a.relaxed(func() error { return w.Run(a.dev) }); err != nil {
			return waited, err
		}
		a.locked(w.Done)
		waited = true
		if err := a.poll(); err != nil {
			return waited, err
		}
	}
	if len(waits) == 0 && !a.nothingHeld() {
		err = a.poll() // an earlier call may have waited, and then failed to poll
	}
	return waited, err
}

// release returns the pools' idle segments to the driver. After a refusal the rest stay cached.
func (a *Allocator) release(pools ...*pool) (released bool, err error) {
	var idle []*block
	a.locked(func() { idle = takeIdleSegments(pools) })
	for _, b := range idle {
		if err == nil {
			err = a.host.Free(segmentOf(b).memory)
		}
		a.locked(func() {
			if err != nil {
				segmentOf(b).pool.Put(b)
				return
			}
			a.reserved.Sub(b.Size())
			a.segments.Sub(1)
			a.space.Remove(b)
			released = true
		})
	}
	return released, err
}

func (a *Allocator) destroyEvents() (err error) {
	var events []cudaext.Event
	a.locked(func() { events = a.fences.TakeSpares() })
	events, err = a.dev.DestroyEvents(events)
	a.locked(func() { a.fences.AddSpare(events...) })
	return err
}
