package overflow

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/survey"
	"github.com/cualloc/cualloc/internal/units"
)

const mostBackoff = 1 << 12

// Router implements [heap.Overflow]. The heap's lock guards it.
type Router struct {
	Heap *heap.Heap

	unreclaimable int64 // seems releasable on the device, but the last release left it
	latest        int64 // the size of the latest block; 0 if there was none
	inStep        bool  // it came in this step
	// served counts the misses that the device has served since that block. Idle host memory
	// goes back once that exceeds backoff, which then doubles: a release waits for the device,
	// and a step may need the memory again and again.
	served, backoff int64
}

// Bound returns the most host memory that may be reserved.
func Bound(h *heap.Heap) int64 {
	if bound := h.Settings().HostOverflow; bound > 0 && !h.Device().Info().Integrated {
		return bound
	}
	return 0
}

// MayServe reports whether Serve would try the host for r.
func (o *Router) MayServe(r *heap.Request) (may bool) {
	if bound := Bound(o.Heap); bound > 0 {
		o.Heap.Read(func(v heap.View) {
			may = v.MayOverflow(r) && v.SizeOf(r) <= bound-v.Usage().Overflow.AllocatedBytes.Current
		})
	}
	return may
}

// Serve serves from the host a request that recovery could not, or returns [heap.ErrNoRoom].
func (o *Router) Serve(r *heap.Request) error {
	if !o.MayServe(r) {
		return heap.ErrNoRoom
	}
	if !r.SkippedSync {
		o.Heap.Read(func(v heap.View) { o.unreclaimable = v.Usage().Releasable })
	}
	err := o.Heap.ServeOnHost(r, factory)
	if err == nil && r.Cache.Arena.Traits.OnHost {
		o.Heap.Read(func(heap.View) { o.latest, o.served, o.inStep = r.Size, 0, true })
	}
	return err
}

// room returns what could be reserved on the device now, or 0 if the driver does not say.
func (o *Router) room() int64 {
	free, err := o.Heap.Device().FreeMemory()
	if err != nil {
		return 0
	}
	u := o.Heap.Usage()
	return max(0, min(free-o.Heap.Settings().Headroom, u.Ceiling-u.Reserved))
}

// SkipSync reports whether requests are overflowing, and waiting for the device and emptying the
// cache would not keep r from doing so too.
func (o *Router) SkipSync(r *heap.Request) bool {
	if !o.MayServe(r) || o.Heap.Usage().Overflow.ReservedBytes.Current == 0 {
		return false
	}
	room, fits := o.room(), true
	var lacking, gain, unreclaimable int64
	o.Heap.Read(func(v heap.View) {
		caches, size, u := v.CachesFor(r.Spec.Stream), v.SizeOf(r), v.Usage()
		if caches == nil {
			return
		}
		lacking = max(units.RoundUp(size, ledger.Granule)-room, 1)
		gain, fits = pendingGain(v, caches[v.Main().KindOf(size)], size)
		o.unreclaimable = min(o.unreclaimable, u.Releasable)
		gain, unreclaimable = gain+u.Releasable-o.unreclaimable, o.unreclaimable
	})
	if fits || gain >= lacking {
		return false
	}
	// The buffers that pinned what was unreclaimable may have been freed since.
	return gain+unreclaimable < lacking || survey.Releasable(o.Heap, r.Spec.Stream) < lacking
}

// pendingGain returns what a wait for pending frees would make releasable, and whether it
// would leave a block of size bytes in the cache own.
func pendingGain(v heap.View, own *heap.Cache, size int64) (gain int64, fits bool) {
	if !v.Usage().HasPending {
		return 0, false
	}
	for s := range v.Segments() {
		c := heap.CacheOf(s.First())
		if c.Arena.OffDevice() || c.Arena.Graph || !c.HasPending() && !c.Stream.Retired() {
			continue
		}
		// A retired stream's cache passes to the others after a wait.
		within := c == own || c.Stream.Retired() && c.Arena == own.Arena && c.Kind == own.Kind
		var run, waiting int64
		for b := s.First(); b != nil; b = b.Next() {
			switch {
			case b.Data.State == ledger.Pending:
				run, waiting = run+b.Size(), waiting+b.Size()
			case c.IsFree(b):
				run += b.Size()
			default:
				run = 0
			}
			fits = fits || within && run >= size
		}
		if !c.Segmented {
			gain += waiting
		} else if waiting > 0 && run == s.Size() {
			gain += run
		}
	}
	return gain, fits
}

// DeviceServed gives the host its idle memory back if the device now has room for as much, or has
// served enough misses in a row.
func (o *Router) DeviceServed() {
	var idle, lacking int64
	var due bool
	o.Heap.Read(func(v heap.View) {
		o.served++
		idle, due = IdleBytes(v), o.served > o.backoff
		if idle > 0 {
			lacking = max(idle, o.latest) - max(v.Usage().Releasable-o.unreclaimable, 0)
		}
	})
	if idle == 0 || !due && o.room() < lacking {
		return
	}
	tried := o.Heap.ReleaseHost()
	if tried {
		o.Heap.Read(func(heap.View) { o.backoff = min(2*o.backoff+1, mostBackoff) })
	}
}

// EndStep ends the backoff after a step of the program's loop in which nothing overflowed.
func (o *Router) EndStep() {
	o.Heap.Read(func(heap.View) {
		if !o.inStep {
			o.backoff = 0
		}
		o.inStep = false
	})
}

// IdleBytes returns the bytes of the host's segments that no buffer or graph holds.
func IdleBytes(v heap.View) (bytes int64) {
	if v.Host() == nil {
		return 0
	}
	graphs := v.Usage().HasGraphs // a pending block may then be one that no wait frees
	for c := range v.Host().Caches() {
		for s := range c.Segments() {
			b := s.First()
			for b != nil && (c.IsFree(b) || b.Data.State == ledger.Pending && !graphs) {
				b = b.Next()
			}
			if b == nil {
				bytes += s.Size()
			}
		}
	}
	return bytes
}
