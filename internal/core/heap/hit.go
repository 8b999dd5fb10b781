package heap

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// Alloc returns size bytes for use on s, in the scope or pool if that is not nil.
func (h *Heap) Alloc(size int64, s *Stream, scope *Scope) (Handle, error) {
	s = h.resolve(s)
	h.mu.lockQuickly()
	if uint64(size-1) >= ledger.MaxRequest || h.slowAlloc || s.heap != h || s.Retired() ||
		scope != nil && (scope.closed || scope.Arena.unusual) {
		h.mu.Unlock()
		return h.allocSlowly(size, s, scope)
	}
	if s.unwatched {
		if err := h.ask(s); err != nil || h.slowAlloc {
			h.mu.Unlock()
			if err != nil {
				return Handle{}, err
			}
			return h.allocSlowly(size, s, scope)
		}
	}
	if h.fences.Busy() && h.fences.Due() {
		if err := pollError(h.fences.PollDue()); err != nil {
			h.mu.Unlock()
			return Handle{}, err
		}
	}
	rounded, arena, caches := h.ledger.Rules.Round(size), h.main, &s.caches
	if scope != nil {
		if scope.quota.refusing(rounded) != nil {
			h.mu.Unlock()
			return h.allocByMiss(plainSpec(size, s, scope))
		}
		arena, caches = scope.Arena, h.cachesOf(scope.Arena, s)
	}
	var b *Block
	c := caches[ledger.Large]
	if arena.KindOf(rounded) == ledger.Small { // a branch is predicted, where an index would be waited for
		c = caches[ledger.Small]
		b = h.ledger.Parked(&c.Cache, rounded)
	}
	if b == nil {
		h.ledger.Searching(c.Kind)
		b = c.BestFit(rounded)
		if b == nil || b.Size() >= h.ledger.Rules.PlainBelow && !h.prefers(c, b, rounded) {
			var err error
			b, err = h.searchFurther(c, rounded)
			if b == nil {
				h.mu.Unlock()
				if err != nil {
					return Handle{}, err
				}
				return h.allocByMiss(plainSpec(size, s, scope))
			}
			c = CacheOf(b)
		}
	}
	b = h.ledger.Place(&c.Cache, b, rounded, size, scope.underQuota())
	if scope != nil {
		h.addNote(b, scope.holder, 0, scope)
	}
	if h.recording {
		h.emit(Event{Op: Allocated, Block: b})
	}
	serial, addr := b.Data.Serial, b.Addr()
	h.mu.unlockQuickly()
	return Handle{b, serial, cudaext.Ptr(addr), size}, nil
}

// allocSlowly is Alloc for bad arguments and the rarer modes.
func (h *Heap) allocSlowly(size int64, s *Stream, scope *Scope) (Handle, error) {
	spec := h.Spec(size, s, scope)
	x, err := h.FromCache(spec)
	switch {
	case err == nil:
		return h.Prepare(x)
	case noRoom(err) || Refusal(err) != nil:
		return h.allocByMiss(spec)
	}
	return Handle{}, err
}

func (h *Heap) allocByMiss(spec Spec) (Handle, error) {
	r := &Request{Spec: spec}
	if err := h.Miss(r); err != nil {
		return Handle{}, err
	}
	if !r.Cache.Arena.Traits.OnHost {
		h.owner.Overflow.DeviceServed()
	}
	return h.Prepare(r.buffer)
}

// FromCache serves an allocation from the cache, or returns [ErrNoRoom] or a [*QuotaError].
// [Heap.Prepare] or [Heap.Discard] must follow.
func (h *Heap) FromCache(spec Spec) (Handle, error) {
	h.mu.lockQuickly()
	defer h.mu.Unlock()
	if len(h.following) > 0 {
		h.noticeEnds()
	}
	if s := spec.Stream; s.heap == h && s.unwatched {
		if err := h.ask(s); err != nil {
			return Handle{}, err
		}
	}
	arena, err := spec.goal.validate(h, spec)
	if err != nil || spec.Size == 0 {
		return Handle{}, err
	}
	if !spec.IsBuffer() {
		return Handle{}, ErrNoRoom
	}
	size := h.ledger.Rules.BlockSize(spec.Size)
	if err := cmp.Or(h.pollIfDue(), h.checkQuota(spec.Scope, spec.Size, size)); err != nil {
		return Handle{}, err
	}
	c := h.cachesOf(arena, spec.Stream)[arena.KindOf(size)]
	h.ledger.Searching(c.Kind)
	if h.trimDue() {
		return Handle{}, ErrNoRoom
	}
	b := h.ledger.Parked(&c.Cache, size)
	if b == nil {
		b = h.find(c, size)
	}
	if b == nil {
		b, err = h.searchFurther(c, size)
	}
	if b == nil {
		return Handle{}, cmp.Or(err, ErrNoRoom)
	}
	return h.grant(&spec, b, size), nil
}

// Try is FromCache that also asks the driver, but releases nothing and never waits.
func (h *Heap) Try(spec Spec) (Handle, error) {
	spec.Call = max(spec.Call, TryCall)
	x, err := h.FromCache(spec)
	if errors.Is(err, ErrNoRoom) {
		r := &Request{Spec: spec}
		err = h.RunSteps(r, Plan{FirstStep: true})
		if noRoom(err) && spec.Call == TryCall { // an idle segment that no release can follow is better split
			h.Read(func(View) {
				if !h.locate(r) || h.searchAll(r) {
					err = r.invalid
				}
			})
		}
		x = r.buffer
	}
	if err != nil && spec.Call == TryCall {
		h.lockAndDeny(denialOf(err), spec)
	}
	return x, err
}

// pollIfDue needs mu.
func (h *Heap) pollIfDue() error {
	if h.fences.Busy() && h.fences.Due() {
		return pollError(h.fences.PollDue())
	}
	return nil
}

// poll needs mu.
func (h *Heap) poll() error {
	h.assertMuHeld()
	return pollError(h.fences.Poll())
}

func pollError(err error) error { return Failed("cualloc: polling pending frees", err) }

// searchFurther follows a search of c that failed. A merge or a poll may save the miss,
// so it does those and looks again, and then among what retired streams have left. It needs mu.
func (h *Heap) searchFurther(c *Cache, size int64) (*Block, error) {
	if c.newer != nil { // which has not been searched yet
		if b := h.find(c, size); b != nil {
			return b, nil
		}
	}
	for h.ledger.MergeSome() {
		if b := c.BestFit(size); h.prefers(c, b, size) {
			return b, nil
		}
	}
	if h.fences.Busy() {
		if err := pollError(h.fences.PollSome(h.worthAsking(c))); err != nil {
			return nil, err
		}
	}
	if len(h.undeclared) > 0 {
		h.dropGoneGraphs()
	}
	h.ledger.Merge() // what those have parked
	return h.find(c, size), nil
}

// worthAsking returns how many streams with nothing to deliver may be polled before a miss of c.
func (h *Heap) worthAsking(c *Cache) int {
	switch config := h.Settings(); {
	case len(h.retiring) == 0 && !slices.ContainsFunc(c.reach(new([4]*Cache)), (*Cache).HasPending):
		return 64 // no event can add to this cache; the others only give a policy more to work with
	case config.AutoPages || config.ExpandableSegments:
		return 256 // on an H100 so many queries take as long as the miss that they might save
	}
	return math.MaxInt // as PyTorch does
}

// reach returns the caches whose free blocks a request for c may take, the stream's own first.
func (c *Cache) reach(room *[4]*Cache) []*Cache {
	c = cmp.Or(c.older, c)
	all := room[:0]
	all = append(all, c, c.Unowned())
	if pages := c.paged(); pages != c {
		all = append(all, pages, pages.Unowned())
	}
	return all
}

// peek returns the free block that may serve size, or nil. It needs mu.
func (h *Heap) peek(c *Cache, size int64) (idle *Block) {
	for _, from := range c.reach(new([4]*Cache)) {
		b := from.BestFit(size)
		if h.prefers(from, b, size) {
			return b
		}
		if idle == nil && h.fits(from, b, size) {
			idle = b
		}
	}
	return idle
}

// find is peek that also takes over the block's segment, if that is unowned. It needs mu.
func (h *Heap) find(c *Cache, size int64) *Block {
	if h.refusesCache(size) {
		return nil
	}
	b := h.peek(c, size)
	if b != nil {
		h.takeOver(c, b)
	}
	return b
}

// takeOver gives c's stream the segment of b, which is within its reach. It needs mu.
func (h *Heap) takeOver(c *Cache, b *Block) {
	h.transfer(b.Segment(), cmp.Or(c.older, c).like(CacheOf(b)))
}

// prefers is fits, but after the change to pages an idle segment comes last, so that it can be released.
func (h *Heap) prefers(c *Cache, b *Block, size int64) bool {
	return h.fits(c, b, size) && (c.newer == nil || !b.Whole())
}

// refusesCache reports whether no free block may serve size. It needs mu.
func (h *Heap) refusesCache(size int64) bool {
	return h.uncached || h.ledger.OverLimit() && h.ledger.Figures().Active+size > h.ledger.Rules.Ceiling
}

// fits reports whether b, the best fit for size or nil, may serve it. During a capture no segment
// can be released, so none is kept whole. It needs mu.
func (h *Heap) fits(c *Cache, b *Block, size int64) bool {
	return b != nil && (!c.Segmented || h.ledger.Rules.Allows(b.Size(), size) && (!h.ledger.Wasteful(b, size) || h.capturing()))
}

// grant makes a buffer of the start of a free block. It needs mu.
func (h *Heap) grant(spec *Spec, free *Block, size int64) Handle {
	c := ledger.CacheOf(free)
	b := h.ledger.Place(c, free, size, spec.Size, spec.Scope.underQuota())
	if holder := spec.Holder(); holder != nil {
		h.addNote(b, holder, spec.unsampled, spec.Scope)
	}
	if h.recording {
		h.emit(Event{Op: Allocated, Block: b, Call: spec.Call})
	}
	return h.handleOf(b)
}
