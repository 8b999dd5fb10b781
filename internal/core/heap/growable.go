package heap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

// Growable is a buffer that changes its length at one address.
//
// It has a region to itself, in a cache that serves no other request. The region is its
// body, a live block; then perhaps a tail that was cut off and is pending; then free pages,
// which it takes back when it grows and which others may borrow; then holes. An empty one
// has no body, so views refer to its anchor: a block with no addresses, which holds what
// RecordStream has noted. mu guards it all.
type Growable struct {
	anchor     Block
	Cache      *Cache
	Spec       Spec // of its allocations: the stream, the scope and the holder
	Start      cudaext.Ptr
	MaxSize    int64
	unit       int64 // the smallest page
	Length     int64
	body, tail *Block
	waiters    waiterSet
	freed      bool
	donating   bool // it is in Heap.donors
	// shared says that other streams may still use bytes beyond the length, and that its own
	// has not been put behind them. Those need not be a tail: they may lie within the body.
	shared bool
	// cuts are the shrinks that were not followed by a deeper one, so both fields rise.
	cuts []cut
}

type cut struct {
	number uint64
	length int64
}

// NewGrowable reserves addresses for most bytes, from the policy that f makes.
func (h *Heap) NewGrowable(most int64, s *Stream, scope *Scope, f *Factory) (*Growable, error) {
	spec := h.Spec(ledger.MaxRequest, s, scope) // its stack is never left out by sampling
	spec.Size = most
	g, err := h.newGrowable(spec, f)
	if errors.Is(err, cudaext.ErrOutOfMemory) || errors.Is(err, cudaext.ErrInvalidValue) { // no addresses; idle memory holds some
		if err = h.releaseTo(nothing); err == nil {
			g, err = h.newGrowable(spec, f)
		}
	}
	return g, h.checkIfDebugging(err)
}

func (h *Heap) newGrowable(spec Spec, f *Factory) (*Growable, error) {
	h.growth.Lock()
	defer h.growth.Unlock()
	h.lock()
	arena, err := spec.goal.validate(h, spec)
	h.mu.Unlock()
	switch {
	case err != nil:
		return nil, err
	case spec.Size == 0:
		return nil, errorf(ErrSize, "a growable buffer needs a largest size above 0")
	case arena.Graph:
		return nil, errorf(ErrCapture, "a growable buffer cannot be made on a captured stream")
	}
	policy, err := h.policyFrom(f)
	if err != nil {
		return nil, fmt.Errorf("cualloc: a growable buffer: %w", err)
	}
	g := &Growable{Spec: spec, MaxSize: spec.Size, unit: max(ledger.Granule, h.Settings().PageSize)}
	g.Cache = h.newCache(arena, spec.Stream, ledger.Large, policy)
	g.Cache.Growable = g
	g.anchor.Data.Serial, g.anchor.Data.State = ledger.FreedBit, ledger.Anchor
	h.ledger.Assign(&g.anchor, &g.Cache.Cache)
	defer h.calls.Unrelax(h.calls.Relax())
	if err := policy.(Remapper).Reserve(g.Cache, g.MaxSize); err != nil {
		return nil, fmt.Errorf("cualloc: a growable buffer of up to %s: %w", units.Format(g.MaxSize), err)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	g.Start = cudaext.Ptr(g.region().Addr())
	h.growables[g] = struct{}{}
	if scope := spec.Scope; scope != nil && scope.closed {
		g.joinScope(nil)
		h.emit(Event{Op: GrowableMade, Block: &g.anchor})
		return nil, errors.Join(scope.errClosed(), h.freeGrowable(g))
	}
	h.emit(Event{Op: GrowableMade, Block: &g.anchor})
	g.joinScope(spec.Scope)
	return g, nil
}

func (g *Growable) heap() *Heap { return heapOf(&g.anchor) }

// region returns nil once the addresses have gone back to the driver.
func (g *Growable) region() *ledger.Segment {
	for s := range g.Cache.Segments() {
		return s
	}
	return nil
}

// joinScope passes g from its scope to another, or to none. It needs mu.
func (g *Growable) joinScope(s *Scope) {
	if old := g.Spec.Scope; old != nil {
		delete(old.growables, g)
	}
	g.Spec.holder, g.Spec.Scope = g.Spec.Holder(), s
	g.waiters.wake()
	if s != nil && s.Owns {
		if s.growables == nil {
			s.growables = map[*Growable]struct{}{}
		}
		s.growables[g] = struct{}{}
	}
}

// Anchor returns the block that stands for g in events.
func (g *Growable) Anchor() *Block { return &g.anchor }

// View returns a slice of the present length.
func (g *Growable) View() Handle {
	h := g.heap()
	h.mu.Lock()
	defer h.mu.Unlock()
	return g.view()
}

func (g *Growable) view() Handle {
	var cuts uint64
	if len(g.cuts) > 0 {
		cuts = g.cuts[len(g.cuts)-1].number
	}
	return Handle{&g.anchor, cuts | sliceBit, g.Start, g.Length}
}

// covers reports whether no part of a view has been cut off since it was made.
func (g *Growable) covers(x Handle) bool {
	i := sort.Search(len(g.cuts), func(i int) bool { return g.cuts[i].number > x.serial&^sliceBit })
	return !g.freed && (i == len(g.cuts) || g.Start.Add(g.cuts[i].length) >= x.Ptr.Add(x.Size))
}

// noteCut makes the views beyond length stale.
func (g *Growable) noteCut(length int64) {
	number := g.view().serial&^sliceBit + 1
	deeper := sort.Search(len(g.cuts), func(i int) bool { return g.cuts[i].length >= length })
	g.cuts = append(g.cuts[:deeper], cut{number, length})
}

// RecordStream notes that s uses the buffer, whatever its length.
func (g *Growable) RecordStream(s *Stream) error {
	return Handle{&g.anchor, sliceBit, g.Start, 0}.RecordStream(s)
}

func (g *Growable) errFreed() error {
	return errorf(ErrNotLive, "the growable buffer at %v was already freed", g.Start)
}

// Free ends the life of the buffer. It does so even with an error from the driver.
func (g *Growable) Free() error {
	h := g.heap()
	h.mu.Lock()
	if g.freed {
		h.mu.Unlock()
		return g.errFreed()
	}
	slow, err := h.slowFree, h.freeGrowable(g)
	h.mu.Unlock()
	if slow {
		err = h.checkIfDebugging(errors.Join(err, h.afterFrees()))
	}
	return err
}

// freeGrowable needs mu.
func (h *Heap) freeGrowable(g *Growable) (err error) {
	h.emit(Event{Op: GrowableFreed, Block: &g.anchor})
	g.freed, g.Length, g.cuts = true, 0, nil
	delete(h.growables, g)
	if b := g.body; b != nil {
		g.Spec.Scope.book(b, -1)
		b.Data.Uses, g.anchor.Data.Uses = g.anchor.Data.Uses, b.Data.Uses
		b.Data.Flags |= ledger.Recorded
		g.body = nil
		err = h.free(b, nil)
	}
	h.fences.Forget(&g.anchor.Data.Uses)
	g.joinScope(nil)
	h.offerPages(g)
	return err
}

// offerPages lists g among those that may have idle pages or an empty region. It needs mu.
func (h *Heap) offerPages(g *Growable) {
	if !g.donating {
		g.donating, h.donors = true, append(h.donors, g)
	}
}

// spent reports whether g has nothing more to offer.
func (g *Growable) spent() bool {
	if g.freed {
		return g.region() == nil
	}
	return g.Cache.Backed()-g.bodySize() < ledger.Granule // pages that a miss has claimed may yet come back
}

// Donors returns the caches of a few growable buffers that may have idle pages, or were freed.
// Calls go round them all.
func (v Claim) Donors(most int) (caches []*Cache) {
	h := v.h
	for range min(most, len(h.donors)) {
		g := h.donors[0]
		h.donors[0], h.donors = nil, h.donors[1:]
		if g.spent() {
			g.donating = false
			continue
		}
		h.donors = append(h.donors, g)
		c := g.Cache
		if h.passedOn(c.Stream) {
			c.Stream = h.unowned
		}
		if !c.Arena.Graph && c.Arena.Awake() && !c.Stream.Retired() {
			caches = append(caches, c)
		}
	}
	return caches
}

// MayGrow reports whether c is the cache of a growable buffer that has not been freed.
func (v Claim) MayGrow(c *Cache) bool { return c.Growable != nil && !c.Growable.freed }

// IsEmptyRegion reports whether b is a hole that fills a region which nothing needs.
func (v Claim) IsEmptyRegion(b *Block) bool {
	c := CacheOf(b)
	return b.Whole() && c.IsHole(b) && (c.Growable == nil || c.Growable.freed)
}

// First returns the first block of the one region of a growable buffer's cache.
func (v Claim) First(c *Cache) *Block { return c.Growable.region().First() }

// After returns the block into which the growable buffer of r would grow, or nil.
func (v Claim) After(r *Request) *Block {
	g, _ := r.Spec.Growth()
	return g.next()
}

func byStart(set map[*Growable]struct{}) []*Growable {
	return slices.SortedFunc(maps.Keys(set), func(a, b *Growable) int { return cmp.Compare(a.Start, b.Start) })
}
