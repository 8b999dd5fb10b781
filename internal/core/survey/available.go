package survey

import (
	"cmp"
	"iter"
	"sort"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/fault"
	"github.com/cualloc/cualloc/internal/units"
)

// A driver needs some of the memory that it calls free, for page tables. So the search leaves
// out this share of what the driver would have to give, up to a bound.
const marginShare, mostMargin = 64, 256 * units.MiB

// Idler is a [heap.Policy] that can say what its idle memory is good for. Those of the device are.
// Its methods must not wait.
type Idler interface {
	// Releasable returns what a release would give the driver.
	Releasable(*Allocatable) int64
	// Offer makes an offer for each way in which its steps could serve a request.
	Offer(*Allocatable)
}

// Allocatable is the search for the largest request that a stream could get. Each policy of
// the device first adds to Releasable, and then the stream's own makes offers.
type Allocatable struct {
	Caches     [2]*heap.Cache // that would serve the request, by kind
	Releasable int64          // what emptying the cache would give the driver
	Room       int64          // what could be reserved after that; set for the offers
	Capturing  bool           // so nothing is waited for or released
	// Flushes says that the cache would be emptied before it is searched.
	Flushes bool

	view     heap.View
	policies []heap.Policy
	asked    heap.Policy
	retained map[*heap.Block]bool // pending, but not for an event
	most     int64                // the largest block that the limits allow
	best     int64
}

// Run is adjacent blocks that would be one free block after a wait for pending frees.
type Run struct {
	Cache       *heap.Cache
	First, Last *heap.Block
}

// Size returns the bytes of the run.
func (r Run) Size() int64 { return int64(r.Last.End() - r.First.Addr()) }

// Whole reports whether the run is all of its segment.
func (r Run) Whole() bool { return r.First.Prev() == nil && r.Last.Next() == nil }

// Runs yields those of the arenas of the policy that is being asked, in any order.
// A graph's are left out, unless they would serve the request. It may be called only within [heap.Backend.Claim].
func (f *Allocatable) Runs() iter.Seq[Run] {
	return func(yield func(Run) bool) {
		for _, a := range f.view.Arenas() {
			if a.OffDevice() || a.Graph && a != f.Caches[ledger.Small].Arena {
				continue
			}
			for each := range a.Caches() {
				c := each.Owner.(*heap.Cache)
				for s := range c.Segments() {
					if c.Policy == f.asked && !f.runsOf(c, s, yield) {
						return
					}
				}
			}
		}
	}
}

func (f *Allocatable) runsOf(c *heap.Cache, s *ledger.Segment, yield func(Run) bool) bool {
	run := Run{Cache: c}
	for b := s.First(); b != nil; b = b.Next() {
		switch {
		case c.IsFree(b) || b.Data.State == ledger.Pending && !f.Capturing && !f.retained[b]:
			run.First, run.Last = cmp.Or(run.First, b), b
		case run.First != nil:
			if !yield(run) {
				return false
			}
			run.First = nil
		}
	}
	return run.First == nil || yield(run)
}

// Reaches reports whether the request could take a free block of c.
func (f *Allocatable) Reaches(c *heap.Cache) bool {
	own := f.Caches[c.Kind]
	return c == own || c.Arena == own.Arena && c.Growable == nil && (c.Stream.Unowned() || c.Stream.Retired() && !f.Capturing)
}

// Home returns the cache whose segments a miss of this kind would work in: the stream's own,
// or if that has none, an unowned cache with only one to take over.
func (f *Allocatable) Home(kind ledger.Kind) *heap.Cache {
	own := f.Caches[kind]
	if unowned := own.Unowned(); own.NumSegments() == 0 && unowned.NumSegments() == 1 {
		return unowned
	}
	return own
}

// Hits reports whether the run would serve a request as it is, before any step of a miss.
func (f *Allocatable) Hits(r Run) bool {
	c := r.Cache
	return !f.Flushes && r.First == r.Last && c.IsFree(r.First) && (c == f.Caches[c.Kind] || c == f.Caches[c.Kind].Unowned())
}

// Offer says that a request of this kind could have a new block of up to so many bytes.
func (f *Allocatable) Offer(kind ledger.Kind, bytes int64) { f.offer(kind, bytes, false) }

// OfferFree says that it could have a free block of exactly so many, if the settings allow.
func (f *Allocatable) OfferFree(kind ledger.Kind, bytes int64) { f.offer(kind, bytes, true) }

func (f *Allocatable) offer(kind ledger.Kind, bytes int64, free bool) {
	rules, arena, most := f.view.Rules(), f.Caches[kind].Arena, min(bytes, f.most)
	if kind == ledger.Small {
		most = min(most, arena.SmallUpTo)
	}
	if most <= f.best || free && rules.Uncached {
		return
	}
	size := largestRequest(rules, most)
	block := rules.BlockSize(size)
	if arena.KindOf(block) == kind && (!free || !f.Caches[kind].Segmented || rules.Allows(bytes, block)) {
		f.best = max(f.best, size)
	}
}

// largestRequest returns the most that is rounded up to no more than so many bytes.
func largestRequest(rules *ledger.Rules, bytes int64) int64 {
	steps := sort.Search(int(min(bytes, ledger.MaxRequest)/ledger.DriverAlignment), func(i int) bool {
		return rules.BlockSize(int64(i+1)*ledger.DriverAlignment) > bytes
	})
	return int64(steps) * ledger.DriverAlignment
}

// Available returns the largest size that the steps of a miss would find on the device for
// the stream. It walks every block, and neither waits nor changes anything.
func Available(h *heap.Heap, s *heap.Stream) (best int64) {
	h.WithoutGrowth(func() { // keeps reserved bytes from rising after the driver has said what is free
		free, noFree := h.Device().FreeMemory()
		f := begin(h, s)
		if f == nil || fault.IsSticky(noFree) {
			return
		}
		if noFree != nil {
			free = 0
		}
		f.Room, f.asked = roomAfter(h, f.Releasable, free), f.Caches[ledger.Small].Policy
		f.asked.(Idler).Offer(f)
		best = f.best
	})
	return best
}

// Releasable returns what emptying the cache would give the driver, or 0 for an unusable stream.
func Releasable(h *heap.Heap, s *heap.Stream) (bytes int64) {
	h.WithoutGrowth(func() {
		if f := begin(h, s); f != nil {
			bytes = f.Releasable
		}
	})
	return bytes
}

// begin returns nil if the stream can have nothing. It needs growth.
func begin(h *heap.Heap, s *heap.Stream) (f *Allocatable) {
	h.Read(func(v heap.View) { f = blank(v, s) })
	if f == nil || f.Capturing {
		return f
	}
	for _, p := range f.policies {
		if idler, ok := p.(Idler); ok {
			f.asked = p
			f.Releasable += idler.Releasable(f)
		}
	}
	return f
}

func blank(v heap.View, s *heap.Stream) *Allocatable {
	caches, u := v.CachesFor(s), v.Usage()
	if caches == nil {
		return nil
	}
	f := &Allocatable{Caches: *caches, Capturing: u.Capturing, Flushes: u.TrimDue, view: v, policies: v.Policies(), most: ledger.Unset}
	held := u.Active
	if !f.Capturing {
		held, f.retained = u.Allocated, map[*heap.Block]bool{}
		for b := range v.LeasedBlocks {
			f.retained[b], held = true, held+b.Size()
		}
		for _, a := range v.Arenas() {
			for _, b := range a.Retained {
				if !f.retained[b] && !heap.CacheOf(b).Arena.OffDevice() {
					f.retained[b], held = true, held+b.Size()
				}
			}
		}
	}
	if u.Reserved > max(u.Ceiling, 0) {
		f.most = u.Ceiling - held
	}
	return f
}

// roomAfter returns what could be reserved once so much is released, if the driver says
// that so much is free now.
func roomAfter(h *heap.Heap, released, free int64) int64 {
	u, config := h.Usage(), h.Settings()
	free = min(max(free, 0), u.Total-u.Reserved) + released
	margin := min(free/marginShare/ledger.Granule*ledger.Granule, mostMargin)
	if config.Divisions != [16]int{} { // it would cost a whole step, and rounding down to one nearly always leaves enough
		margin = 0
	}
	return max(0, min(u.Ceiling-(u.Reserved-released), free-max(margin, config.Headroom)))
}
