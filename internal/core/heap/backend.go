package heap

import (
	"errors"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/meter"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/stats"
)

// Backend is all that a policy sees of the heap. A policy looks for room, claims blocks so
// that no hit gets them, calls the driver, and then commits or rolls back.
type Backend struct {
	readings
	h       *Heap
	factory *Factory // of the policy that it serves
}

// readings is the methods of the heap that a policy may call as they are.
type readings interface {
	Device() *meter.Device
	Settings() *settings.Config
	Usage() Usage
}

// Room returns how many more bytes the settings allow to be reserved. The driver may have fewer.
func (p Backend) Room() (int64, error) {
	p.h.assertGrowthHeld() // under which alone reserved bytes rise
	u, config := p.Usage(), p.Settings()
	// A driver that spills never refuses. Elsewhere its refusal is the only proof of no room.
	if config.Headroom == 0 && (!p.h.info.SpillsToHost || config.Oversubscribe) {
		return u.Ceiling - u.Reserved, nil
	}
	free, err := p.h.device.FreeMemory()
	return min(u.Ceiling-u.Reserved, free-config.Headroom), Failed("asking for free memory", err)
}

// TakeEvent returns an event for the policy's own use, until ReturnEvent.
func (p Backend) TakeEvent() (cudaext.Event, error) { return p.h.takeEvent() }

// ReturnEvent takes an event that no work will record, or 0.
func (p Backend) ReturnEvent(e cudaext.Event) { p.h.Read(func(View) { p.h.fences.AddSpare(e) }) }

// Captured asks the driver whether a stream that is not retired, and whose handle is valid, is being captured.
func (p Backend) Captured(s *Stream) bool {
	p.h.lock()
	defer p.h.mu.Unlock()
	_ = p.h.ask(s) // the next free on s reports it
	return s.CapturedInto() != nil
}

// CleanUp runs f, and if that fails, again whenever the cache is emptied. f also returns the bytes
// of pages that it has yet to release, which count as reserved until then.
func (p Backend) CleanUp(f func() (held int64, err error)) error {
	var counted int64
	return p.h.cleanUp(func() error {
		held, err := f()
		if held != counted {
			p.h.Read(func(View) {
				p.h.strayBytes += held - counted
				p.h.ledger.CountPages([2]int64{ledger.Large: held - counted}, stats.Pages{})
				p.h.refresh()
			})
		}
		counted = held
		return err
	})
}

// WaitForPending waits for the events of pending frees. Grow may call neither it nor the next two.
func (p Backend) WaitForPending() error { return p.h.waitForPending() }

// WaitForDevice waits for all work.
func (p Backend) WaitForDevice() error { return p.h.waitForDevice() }

// ReleaseAll calls every policy's Release for the sake of r. It suits [Step.MakeRoom].
func (p Backend) ReleaseAll(r *Request) (bool, error) { return true, p.h.releaseFor(r) }

// Claim lets choose read the caches and take blocks out of them. All hits wait for it, so
// it must call neither the driver nor the backend.
func (p Backend) Claim(choose func(Claim)) {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	choose(Claim{p.h.View(), p.factory})
}

// Unclaim puts claimed blocks back, as free blocks or, if they have no memory, as holes.
func (p Backend) Unclaim(claimed ...*Block) {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	for _, b := range claimed {
		c, merged := CacheOf(b), p.h.ledger.Unclaim(b)
		// A stream would otherwise gather every region that it ever took over.
		if c.IsHole(merged) && merged.Whole() && c.Growable == nil {
			p.h.transfer(merged.Segment(), c.Unowned())
		}
	}
}

// add needs mu.
func (h *Heap) add(c *Cache, addr blocks.Addr, size int64, region bool) (*Block, error) {
	b, err := h.ledger.Add(&ledger.Extent{Cache: &c.Cache, Addr: addr, Size: size, Region: region, Stream: c.Stream.ID()})
	if err == nil {
		c.Stream.hadMemory = true
		h.emit(Event{Op: Added, Block: b})
		h.emit(Event{Op: ReservedMoved, Bytes: h.ledger.Reserved()})
	}
	return b, err
}

// AddSegment takes new memory from the driver, and serves r from it.
func (p Backend) AddSegment(r *Request, addr blocks.Addr, size int64) error {
	p.h.assertGrowthHeld()
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	b, err := p.h.add(r.Cache, addr, size, false)
	if err == nil {
		r.Spec.goal.serve(p.h, r, b)
	}
	return err
}

// AddRegion gives c new addresses with no memory behind them, as one hole.
func (p Backend) AddRegion(c *Cache, addr blocks.Addr, size int64) error {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	_, err := p.h.add(c, addr, size, true)
	return err
}

// Remove claims the whole blocks that choose returns, and has free give each segment or region
// to the driver. After a failure, that one and the rest go back to their caches.
func (p Backend) Remove(choose func(Claim) []*Block, free func(cudaext.Ptr, int64) error) error {
	var claimed []*Block
	p.Claim(func(v Claim) {
		for _, b := range choose(v) {
			claimed = append(claimed, v.Take(b))
		}
	})
	for i, b := range claimed {
		if err := p.h.remove(b, free); err != nil {
			p.Unclaim(claimed[i+1:]...)
			return err
		}
	}
	return nil
}

func (h *Heap) remove(b *Block, free func(cudaext.Ptr, int64) error) error {
	h.mu.Lock()
	c := CacheOf(b)
	h.emit(Event{Op: Removing, Block: b})
	e := h.ledger.Detach(b)
	h.mu.Unlock()

	err := free(cudaext.Ptr(e.Addr), e.Size)

	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		h.ledger.Released(e)
		h.dropIfEmpty(c.Arena)
		h.refresh()
		return nil
	}
	if h.passedOn(c.Stream) && c.Growable == nil {
		e.Cache = &c.Unowned().Cache
	}
	b, failure := h.ledger.Attach(e)
	if failure == nil {
		h.emit(Event{Op: Added, Block: b})
	}
	return errors.Join(err, failure)
}

// Change is what has happened behind claimed blocks. Any part may be zero.
type Change struct {
	Emptied []*Block // have lost their memory, and stay claimed
	// Filled is a hole that has memory now. With the blocks beside it, it serves Request.
	Filled  *Block
	Beside  []*Block
	Request *Request

	// The blocks of an arena have all lost their memory, or have it again, which serves Request.
	Slept, Woken *Arena

	Reserved [2]int64    // to add to the reserved bytes of each kind
	Pages    stats.Pages // to add to those counters
}

// Commit applies a change to the memory behind regions.
func (p Backend) Commit(c Change) {
	h := p.h
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, b := range c.Emptied {
		h.ledger.Empty(b)
		h.emit(Event{Op: Unmapped, Block: b})
	}
	h.ledger.CountPages(c.Reserved, c.Pages)
	h.emit(Event{Op: ReservedMoved, Bytes: h.ledger.Reserved()})
	h.refresh()
	switch {
	case c.Slept != nil:
		h.changeSides(c.Slept, true)
	case c.Woken != nil:
		h.changeSides(c.Woken, false)
		c.Request.served = true
	case c.Filled != nil:
		h.ledger.Fill(c.Filled)
		h.emit(Event{Op: Mapped, Block: c.Filled})
		for _, b := range c.Beside {
			h.ledger.Unclaim(b)
		}
		c.Request.Spec.goal.serve(h, c.Request, h.ledger.Unclaim(c.Filled))
	}
}
