package heap

import (
	"errors"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// Free ends the life of a buffer. It does so even with an error from the driver.
func (x Handle) Free() (err error) {
	b := x.block
	if b == nil {
		return nil
	}
	h := heapOf(b)
	h.mu.lockQuickly()
	switch {
	case b.Data.Serial != x.serial || h.slowFree:
		h.mu.Unlock()
		return h.freeSlowly(x)
	case h.isPlain(b):
		h.ledger.Recache(b) // all that free would do, without its call
	default:
		err = h.free(b, nil)
	}
	h.mu.unlockQuickly()
	return err
}

// isPlain reports whether the ledger is all that the free of a live block concerns. It needs mu.
func (h *Heap) isPlain(b *Block) bool {
	return b.Data.Flags == 0 && b.Data.Serial > h.wakeUpTo && !h.notedFree
}

// free needs mu. named is the stream that the caller has named, or nil. An error comes from the
// driver: the block then stays pending for longer.
func (h *Heap) free(b *Block, named *Stream) (err error) {
	h.assertMuHeld()
	e := &b.Data
	if e.Flags&(ledger.OnStream|ledger.Recorded) != 0 {
		err = h.askAbout(b, named)
	}
	awaited := 0
	if e.Flags&(ledger.Recorded|ledger.Collected|ledger.Leased) != 0 || e.Serial <= h.wakeUpTo || h.notedFree || h.sleepers > 0 {
		awaited, err = h.announceFree(b, err)
	}
	if e.Flags&ledger.Noted != 0 {
		dropNote(b)
	}
	h.ledger.Free(b, awaited)
	return err
}

// announceFree tells all whom a free concerns, and returns how many of them hold the block back.
// It needs mu.
func (h *Heap) announceFree(b *Block, err error) (awaited int, _ error) {
	e := &b.Data
	if e.Serial <= h.wakeUpTo {
		h.waiter.freed(e.Serial)
	}
	h.emitIfRecording(Freed, b)
	if e.Flags&ledger.Collected != 0 {
		delete(h.collected, b)
		h.ledger.Count(ledger.CollectedFrees, 1)
	}
	if e.Flags&ledger.Recorded != 0 || h.fences.Paused { // other streams or a graph may still use it
		graphs := h.retain(b)
		fences, failure := h.fences.Enqueue(&e.Uses, b)
		awaited = graphs + fences
		if failure != nil && err == nil {
			err = Failed("cualloc: the buffer is freed, but recording an event for it failed", failure)
		}
	}
	if e.Flags&ledger.Leased != 0 {
		awaited += h.holdForImporters(b)
	}
	if h.sleepers > 0 {
		h.freeWhileAsleep(b, awaited > 0)
	}
	if awaited == 0 {
		h.emitIfRecording(Cached, b)
	}
	return awaited, err
}

// settle notes that one thing less holds a pending block. It needs mu.
func (h *Heap) settle(b *Block) {
	if b.Data.Awaited == 1 {
		if serial := b.Data.Serial &^ ledger.FreedBit; serial <= h.wakeUpTo {
			h.waiter.freed(serial)
		}
		if h.sleepers > 0 {
			h.dropSaved(CacheOf(b).Arena, b)
		}
		h.emitIfRecording(Cached, b)
	}
	h.ledger.Settle(b)
}

// freeSlowly is Free for a bad handle, in debug mode, without caching or after Close.
func (h *Heap) freeSlowly(x Handle) error {
	freed, err := h.freeGuarded(x)
	if freed {
		err = errors.Join(err, h.afterFrees())
	}
	return h.checkIfDebugging(err)
}

func (h *Heap) freeIfLive(x Handle) (freed bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := x.checkFreeable(); err != nil {
		return false, err
	}
	return true, h.free(x.real().block, nil)
}

// afterFrees releases what would otherwise stay cached for good.
func (h *Heap) afterFrees() (err error) {
	if h.uncached {
		err = h.releaseTo(nothing)
	}
	return errors.Join(err, h.finishClosing())
}

// Discard frees buffers that no caller has seen. It waits only to finish a Close.
func (h *Heap) Discard(buffers ...Handle) {
	for _, x := range buffers {
		if x.block != nil {
			_, _ = h.freeIfLive(x) // with no uses, it fails only if its scope freed it first
		}
	}
	if err := h.finishClosing(); err != nil {
		h.owner.Log(err)
	}
}

// lookup needs mu.
func (h *Heap) lookup(ptr cudaext.Ptr) (*Block, error) {
	b := h.ledger.LiveAt(blocks.Addr(ptr.Add(-h.ledger.Rules.Guard)))
	if h.debug && (b == nil || CacheOf(b).Growable != nil) {
		b = h.ledger.LiveAt(blocks.Addr(ptr)) // a growable buffer has no guards
		if b != nil && CacheOf(b).Growable == nil {
			b = nil
		}
	}
	switch {
	case b != nil:
		return b, nil
	case h.ledger.BlockAt(blocks.Addr(ptr)) == nil:
		return nil, errorf(ErrNotLive, "%v is not in this allocator's memory", ptr)
	}
	return nil, errorf(ErrNotLive, "%v was already freed, or is not the start of its buffer", ptr)
}

// Lookup returns the live buffer that starts at ptr, or the empty buffer for 0.
func (h *Heap) Lookup(ptr cudaext.Ptr) (Handle, error) {
	if ptr == 0 {
		return Handle{}, nil
	}
	h.mu.lockQuickly()
	defer h.mu.Unlock()
	b, err := h.lookup(ptr)
	if err != nil {
		return Handle{}, err
	}
	return h.handleOf(b), nil
}

// FreePtr frees the buffer that Lookup would return. With record, it first notes a use on s.
func (h *Heap) FreePtr(ptr cudaext.Ptr, s *Stream, record bool) error {
	if ptr == 0 {
		return nil
	}
	h.mu.lockQuickly()
	b, err := h.lookup(ptr)
	if err != nil {
		h.mu.Unlock()
		return err
	}
	c := b.Data.Cache.Owner.(*Cache)
	record = record && c.Stream != h.resolve(s)
	if !record && !h.slowFree && c.Growable == nil {
		if h.isPlain(b) {
			h.ledger.Recache(b)
		} else {
			err = h.free(b, s)
		}
		h.mu.unlockQuickly()
		return err
	}
	x := h.handleOf(b)
	h.mu.Unlock()
	if record || s != nil {
		err = x.RecordStream(s)
	}
	if errors.Is(err, ErrStream) || errors.Is(err, ErrForeign) { // after any other, the use is noted
		return err
	}
	return errors.Join(err, x.Free())
}
