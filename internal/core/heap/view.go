package heap

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/fault"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/stats"
)

// View reads the heap. It may be used only while mu is held: within [Heap.Read], or by an observer.
type View struct {
	ledgerReader
	h *Heap
}

// ledgerReader is the methods of the ledger that change nothing.
type ledgerReader interface {
	Segments() iter.Seq[*ledger.Segment]
	Blocks(yield func(*Block) bool)
	LiveBlocks(yield func(*Block) bool)
	Age(*Block) int64
	SegmentSize(c *ledger.Cache, size int64) int64
	Live() holders.Amount
	Serial() uint64
	Total(ledger.Total) int64
}

// View returns one for an observer, which is called under mu.
func (h *Heap) View() View { return View{&h.ledger, h} }

// Read runs f under mu. All hits wait for it, so it must not call the driver.
func (h *Heap) Read(f func(View)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f(h.View())
}

// WithoutGrowth runs f under growth, so that no memory is reserved and no hole is half filled.
func (h *Heap) WithoutGrowth(f func()) {
	h.growth.Lock()
	defer h.growth.Unlock()
	h.Read(func(View) { h.catchUp() })
	f()
}

// Usage is the heap's figures at one moment.
type Usage struct {
	ledger.Figures
	Overflow      stats.Overflow
	Total         int64 // the device's size
	Limit         int64 // on reserved bytes, or Unset
	Ceiling       int64 // the most that could be reserved with the device to ourselves
	PeakRequested int64
	Leased        int64 // pending, and open in another process
	Idle          int64 // reserved, and neither active nor a graph's
	Releasable    int64 // at most what could be released without a wait for pending frees

	HasPending bool // some event has yet to complete
	HasGraphs  bool
	Capturing  bool
	TrimDue    bool // the cache is to be emptied before it is searched
	Closed     bool
}

// Usage walks no blocks.
func (v View) Usage() Usage {
	h, l := v.h, &v.h.ledger
	u := Usage{
		Figures: l.Figures(), Overflow: l.Overflow(), Total: h.info.TotalBytes, Limit: l.Rules.Limit, Ceiling: l.Rules.Ceiling,
		PeakRequested: l.PeakRequested(0), HasPending: h.fences.Busy(), HasGraphs: len(h.graphs) > 0, Capturing: h.capturing(),
		TrimDue: h.trimDue(), Closed: h.closed, Leased: h.leases.bytes,
	}
	u.Idle, u.Releasable = h.idle()
	return u
}

// Usage is [View.Usage].
func (h *Heap) Usage() Usage {
	h.lock()
	defer h.mu.Unlock()
	return h.View().Usage()
}

// Version rises whenever a request that had no room on the device may have got some from us.
func (v View) Version() int64 { return v.h.changes + v.h.ledger.EverRemoved() }

// Rules returns the settings for placing blocks.
func (v View) Rules() *ledger.Rules { return &v.h.ledger.Rules }

// Main returns the allocator's own arena.
func (v View) Main() *Arena { return v.h.main }

// Host returns the arena on the host, or nil if no request has got that far.
func (v View) Host() *Arena { return v.h.host }

// SizeOf returns the bytes that a request takes.
func (v View) SizeOf(r *Request) int64 { return r.Spec.goal.size(v.h, r.Spec) }

// Arenas returns those that are open or have segments, oldest first.
func (v View) Arenas() []*Arena {
	return slices.SortedFunc(maps.Keys(v.h.arenas), func(a, b *Arena) int { return cmp.Compare(a.ID, b.ID) })
}

// Policies returns those that have been set up.
func (v View) Policies() (all []Policy) {
	for _, p := range v.h.policies {
		all = append(all, p.Policy)
	}
	return all
}

// Streams returns the open ones: those that the heap created, and then the adopted.
func (v View) Streams() []*Stream {
	var adopted []*Stream
	for _, known := range v.h.adopted.known {
		if s := known.Value(); s != nil {
			adopted = append(adopted, s)
		}
	}
	slices.SortFunc(adopted, func(a, b *Stream) int { return cmp.Compare(a.id, b.id) })
	return slices.Concat(v.h.open, adopted)
}

// Growables returns those that have not been freed, by address.
func (v View) Growables() []*Growable { return byStart(v.h.growables) }

// Captures returns the streams of each open capture, oldest first.
func (v View) Captures() [][]*Stream { return v.h.openCaptures }

// CachesFor returns the caches that would serve a stream, or nil if it can have nothing.
func (v View) CachesFor(s *Stream) *[2]*Cache {
	s = v.h.resolve(s)
	arena, err := newBuffer{}.validate(v.h, Spec{Stream: s})
	if err != nil {
		return nil
	}
	caches := v.h.cachesOf(arena, s)
	return &[2]*Cache{caches[ledger.Small].paged(), caches[ledger.Large].paged()}
}

// Holdings returns the live buffers of each holder.
func (v View) Holdings() []holders.Holding { return v.h.holdings() }

// HandleOf returns the buffer of a live block.
func (v View) HandleOf(b *Block) Handle { return v.h.handleOf(b) }

// BlockOf returns the block of a buffer, or nil if that has been freed.
func (v View) BlockOf(x Handle) *Block {
	if !x.live() {
		return nil
	}
	return x.real().block
}

// Examine runs f under growth and mu, for a request that has failed. It is given the bytes that are
// free on the device, or why the driver does not say. But first the cache is searched once more,
// so that f never sees a block that would have done; if r is then done, f is not run.
func (h *Heap) Examine(r *Request, f func(v View, free int64, noFree error)) error {
	h.growth.Lock() // keeps reserved bytes from rising after the driver has said what is free
	defer h.growth.Unlock()
	h.owner.Observer.BeforeGrowth()
	_, before := h.Bytes()
	free, noFree := h.device.FreeMemory()
	if fault.IsSticky(noFree) {
		return wrap(Failed("asking for free memory", noFree))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.isSum {
		spec := r.Spec
		spec.Size = 0
		arena, err := spec.goal.validate(h, spec)
		if err != nil {
			return err
		}
		r.Cache = h.cachesOf(arena, spec.Stream)[arena.KindOf(r.Size)].paged()
	} else if !h.locate(r) || h.searchAll(r) {
		return r.invalid
	}
	f(h.View(), free+before-h.ledger.Reserved(), noFree)
	return nil
}
