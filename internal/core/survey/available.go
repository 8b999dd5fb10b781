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

// The largest request that a miss would serve is not worked out, which would take a second copy of
// each policy. It is bounded, by two things that every miss does before it fails: it waits for pending
// frees and searches its caches, and it releases all that is idle and asks the driver.

// A driver needs some of the memory that it calls free, for page tables. So the lower bound leaves
// out this share of what the driver would have to give, up to a most.
const marginShare, mostMargin = 64, 256 * units.MiB

// Idler is a [heap.Policy] that can say what a release would give back. Those of the device are.
// Its methods must not wait.
type Idler interface {
	// Survey calls [Walk.Add] for each of [Walk.Runs], and returns any other bytes that it would release.
	Survey(*Walk) int64
	// Unit returns the least that it can get from the driver.
	Unit() int64
}

// Bounds are those of the largest request that a stream could get on the device.
type Bounds struct{ Least, Most int64 }

// Walk is one pass over the idle memory of all policies.
type Walk struct {
	view      heap.View
	caches    [2]*heap.Cache // that would serve the request, by kind
	asked     heap.Policy
	retained  map[*heap.Block]bool // pending, but not for an event
	capturing bool                 // so nothing is waited for or released
	flushes   bool                 // the cache would be emptied before it is searched
	ceiling   int64                // the largest block that the limits allow

	bounds     Bounds
	releasable int64
	remnant    int64 // the most that a release would leave of a run, and that new pages might extend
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

// Runs yields those of the policy that is being asked, in any order. A graph's are left out, unless
// they would serve the request. It may be called only within [heap.Backend.Claim].
func (w *Walk) Runs() iter.Seq[Run] {
	return func(yield func(Run) bool) {
		for _, a := range w.view.Arenas() {
			if a.OffDevice() || a.Graph && a != w.caches[ledger.Small].Arena {
				continue
			}
			for each := range a.Caches() {
				c := each.Owner.(*heap.Cache)
				for s := range c.Segments() {
					if c.Policy == w.asked && !w.runsOf(c, s, yield) {
						return
					}
				}
			}
		}
	}
}

func (w *Walk) runsOf(c *heap.Cache, s *ledger.Segment, yield func(Run) bool) bool {
	run := Run{Cache: c}
	for b := s.First(); b != nil; b = b.Next() {
		switch {
		case c.IsFree(b) || b.Data.State == ledger.Pending && !w.capturing && !w.retained[b]:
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

// Add takes a run, of which a release would give the driver so many bytes.
func (w *Walk) Add(run Run, releasable int64) {
	c, own := run.Cache, w.caches[run.Cache.Kind]
	if w.capturing {
		releasable = 0
	}
	w.releasable += releasable
	passedOn := c.Stream.Unowned() || c.Stream.Retired() && !w.capturing
	if c.Arena != own.Arena || c.Growable != nil || c.Stream != own.Stream && !passedOn {
		return
	}
	w.bounds.Most = max(w.bounds.Most, run.Size())
	if !c.Segmented {
		w.remnant = max(w.remnant, run.Size()-releasable)
	}
	// What a release takes may not all come back, so such a run counts only if a search comes first.
	// Pages search after their wait, and segments only before it.
	isFree := run.First == run.Last && c.IsFree(run.First) && !c.Stream.Retired()
	if rules := w.view.Rules(); !rules.Uncached && (releasable == 0 || !w.flushes && (isFree || !c.Segmented)) {
		w.offer(run.Size(), func(block int64) bool {
			return own.Arena.KindOf(block) == c.Kind && (!c.Segmented || rules.Allows(run.Size(), block))
		})
	}
}

// offer raises the lower bound to the largest request within so many bytes, if its block suits.
func (w *Walk) offer(bytes int64, suits func(block int64) bool) {
	bytes = min(bytes, w.ceiling, ledger.MaxRequest)
	if bytes <= w.bounds.Least {
		return
	}
	rules := w.view.Rules()
	size := ledger.DriverAlignment * int64(sort.Search(int(bytes/ledger.DriverAlignment), func(i int) bool {
		return rules.BlockSize(int64(i+1)*ledger.DriverAlignment) > bytes
	}))
	if suits(rules.BlockSize(size)) {
		w.bounds.Least = max(w.bounds.Least, size)
	}
}

// Available walks every block, and neither waits nor changes anything.
func Available(h *heap.Heap, s *heap.Stream) (bounds Bounds) {
	h.WithoutGrowth(func() { // keeps reserved bytes from rising after the driver has said what is free
		free, noFree := h.Device().FreeMemory()
		var w *Walk
		var policies []heap.Policy
		h.Read(func(v heap.View) { w, policies = newWalk(v, s), v.Policies() })
		if w == nil || fault.IsSticky(noFree) {
			return
		}
		for _, w.asked = range policies {
			if idler, ok := w.asked.(Idler); ok {
				if more := idler.Survey(w); !w.capturing {
					w.releasable += more
				}
			}
		}
		if noFree != nil {
			free = 0
		}
		least, most := roomAfter(h, w.releasable, free)
		unit := w.caches[ledger.Small].Policy.(Idler).Unit()
		h.Read(func(heap.View) { w.offer(least/unit*unit, func(int64) bool { return true }) })
		bounds = Bounds{w.bounds.Least, max(w.bounds.Most, most+2*w.remnant)}
	})
	return bounds
}

// newWalk returns nil if the stream can have nothing.
func newWalk(v heap.View, s *heap.Stream) *Walk {
	caches, u := v.CachesFor(s), v.Usage()
	if caches == nil {
		return nil
	}
	w := &Walk{caches: *caches, capturing: u.Capturing, flushes: u.TrimDue, view: v, ceiling: ledger.Unset}
	held := u.Active
	if !w.capturing {
		held, w.retained = u.Allocated, map[*heap.Block]bool{}
		for b := range v.LeasedBlocks {
			w.retained[b], held = true, held+b.Size()
		}
		for _, a := range v.Arenas() {
			for _, b := range a.Retained {
				if !w.retained[b] && !heap.CacheOf(b).Arena.OffDevice() {
					w.retained[b], held = true, held+b.Size()
				}
			}
		}
	}
	if u.Reserved > max(u.Ceiling, 0) {
		w.ceiling = u.Ceiling - held
	}
	return w
}

// roomAfter returns what could be reserved once so much is released, with the margin and without,
// if the driver says that so much is free now.
func roomAfter(h *heap.Heap, released, free int64) (least, most int64) {
	u, config := h.Usage(), h.Settings()
	// A driver that has promised more than it has says 0, and others may get all that we release.
	owing := free <= 0 && u.Reserved < u.Total
	free = min(max(free, 0), u.Total-u.Reserved) + released
	margin := min(free/marginShare/ledger.Granule*ledger.Granule, mostMargin)
	if config.Divisions != [16]int{} { // it would cost a whole step, and rounding down to one nearly always leaves enough
		margin = 0
	}
	room := func(margin int64) int64 {
		return max(0, min(u.Ceiling-(u.Reserved-released), free-max(margin, config.Headroom)))
	}
	if owing {
		margin = free
	}
	return room(margin), room(0)
}
