package heap

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/fault"
	"github.com/cualloc/cualloc/internal/settings"
)

// With expandable_segments:auto the allocator's own arena starts on segments, and changes to pages
// for good once the device has refused and the cache has been released, or just before, when the
// last of the card would go to shared segments. Its streams keep their caches of segments, whose
// free blocks still serve, and each of those gains a cache of pages.

const (
	mostProbes = 16
	// On a full card only the smallest buffers are worth pages of their own, of which each stream
	// leaves the last one partly unused.
	smallOnPages = 64 << 10
)

// fallback is that change. Its fields change under growth and mu.
type fallback struct {
	to    *Factory // nil without the setting, or once it has been tried
	pages Policy   // nil before the change
	tries int
	// heldOff keeps to while the program wants no pages.
	heldOff *Factory
	// news is the outcome, until a caller that holds no lock has told the owner.
	news atomic.Pointer[error]
}

// paged returns the cache of pages that goes with one of the arena's own, or c itself if there is
// none. It needs mu.
func (c *Cache) paged() *Cache {
	h := c.Stream.heap
	if h.fallback.pages == nil || c.Arena != h.main || c.older != nil {
		return c
	}
	if c.newer == nil {
		c.newer = h.newCache(c.Arena, c.Stream, c.Kind, h.fallback.pages)
		c.newer.older = c
		if c.Kind == ledger.Small && !c.Stream.Unowned() {
			h.ledger.ParkFor(&c.newer.Cache, &c.Cache)
		}
	}
	return c.newer
}

// like returns c, or its cache of pages if model is such a one. It needs mu.
func (c *Cache) like(model *Cache) *Cache {
	if model.older != nil {
		return c.paged()
	}
	return c
}

// fallBack follows the release of the cache for r. Pages are no use to a request that would not fit
// even if nothing were idle. It needs waits.
func (h *Heap) fallBack(r *Request) error {
	var due bool
	h.Read(func(View) { due = h.fallback.to != nil && !h.closed })
	if !due {
		return nil
	}
	room, err := h.Headroom()
	if fault.IsSticky(err) {
		return err
	}
	if hopeless := err == nil && room.Available < r.Size; hopeless {
		return nil
	}
	h.growth.Lock()
	defer h.growth.Unlock()
	return h.changeToPages()
}

// crowded reports whether r should have pages before any refusal. One buffer would pin each of the
// last shared segments, and no later change could cure that. It needs growth.
func (h *Heap) crowded(r *Request) bool {
	if h.fallback.to == nil || r.Cache.Arena != h.main || !r.Spec.IsBuffer() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ledger.Crowded(&r.Cache.Cache, r.Size) && !h.askAll()
}

// changeToPages tries the change, unless another miss has. It needs growth.
func (h *Heap) changeToPages() error {
	if h.fallback.to == nil {
		return nil
	}
	pages, noPages := h.policyFrom(h.fallback.to)
	if fault.IsSticky(noPages) {
		return noPages
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fallback.tries++
	// A passing fault of the driver must not cost a long run its pages, so a later miss tries again.
	refused := errors.Is(noPages, errors.ErrUnsupported) || errors.Is(noPages, cudaext.ErrNotSupported)
	if again := noPages != nil && !refused && h.fallback.tries < mostProbes; again {
		return nil
	}
	h.fallback.to, h.fallback.pages = nil, pages
	h.fallback.news.Store(&noPages)
	if noPages == nil {
		h.main.Policy, h.main.SmallUpTo = pages, smallOnPages
		// All but OnHost, which is read under no lock.
		from, to := pages.Traits(), &h.main.Traits
		to.Moves, to.Exportable, to.LeastRest = from.Moves, from.Exportable, from.LeastRest
		h.ledger.Count(ledger.ChangesToPages, 1)
		h.emit(Event{Op: ChangedToPages})
	} else if config := h.Settings(); config.Get(settings.KeySegmentSlack).Source == settings.SourceDefault {
		config, _, _ = config.Update(settings.UsualSegmentSlack) // the nearest thing to pages; it is valid
		h.apply(config)
	}
	return nil
}

// announce tells the owner of the change, once. That runs the user's code.
func (h *Heap) announce(r *Request) {
	news := h.fallback.news.Swap(nil)
	if news == nil {
		return
	}
	told := false
	defer func() {
		if !told { // it panicked, so no caller will see the buffer
			h.Discard(r.buffer)
		}
	}()
	h.owner.FellBack(*news)
	told = true
}

// measureCard tells the waste threshold how much this allocator can really have. It needs growth.
func (h *Heap) measureCard(r *Request) error {
	config := h.Settings()
	switch {
	case !config.AutoPages || h.fallback.pages != nil && !r.Cache.Segmented:
		return nil
	case h.spills(): // nothing is refused, so a segment that the guard spared would never be released
		h.Read(func(View) { h.ledger.SetCard(ledger.Unset) })
		return nil
	}
	free, err := h.device.FreeMemory()
	if fault.IsSticky(err) {
		return Failed("asking for free memory", err)
	}
	if err == nil { // otherwise the last figure stands
		h.Read(func(View) { h.ledger.SetCard(h.ledger.Reserved() + free - config.Headroom) })
	}
	return nil
}

// lastResort is the step after all of a policy's. It needs growth.
func (h *Heap) lastResort(r *Request) error {
	if !r.Spec.IsBuffer() || r.Cache.Arena.Traits.OnHost {
		return nil
	}
	h.Read(func(View) {
		if h.searchAll(r) || h.refusesCache(r.Size) {
			return
		}
		// Small and large buffers are kept apart only while there is room for that.
		other := h.cachesOf(r.Cache.Arena, r.Spec.Stream)[ledger.Small+ledger.Large-r.Cache.Kind]
		if b := cmp.Or(h.find(other, r.Size), h.wasteful(other, r.Size)); b != nil {
			h.takeOver(other, b)
			r.Spec.goal.serve(h, r, b)
		}
	})
	pages := r.Cache
	if r.Done() || pages.older == nil {
		return nil
	}
	// A segment may fit where pages do not, as for want of addresses or with large pages.
	defer func() { r.Cache = pages }()
	r.Cache = pages.older
	steps := r.Cache.Policy.Steps()
	if err := steps[0].Grow(r); err != nil || r.Done() {
		return err
	}
	return steps[len(steps)-1].Grow(r) // which asks for the least
}
