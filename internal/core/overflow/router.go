package overflow

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/survey"
)

const mostBackoff = 1 << 12

// Router implements [heap.Overflow]. The heap's lock guards it.
type Router struct {
	Heap *heap.Heap

	unreclaimable int64 // seems releasable on the device, but the last release left it
	bound         bound
	latest        int64 // the size of the latest block; 0 if there was none
	inStep        bool  // it came in this step
	// served counts the misses that the device has served since that block. Idle host memory
	// goes back once that exceeds backoff, which then doubles: a release waits for the device,
	// and a step may need the memory again and again.
	served, backoff int64
}

// bound is the largest request that the device could serve for a stream, while its state lasts.
type bound struct {
	state
	most int64
}

type state struct {
	stream        *heap.Stream
	version, room int64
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
		o.Heap.Read(func(v heap.View) {
			o.unreclaimable = v.Usage().Releasable
			if o.bound.stream == r.Spec.Stream && o.bound.version == v.Version() { // the miss has shown better
				o.bound.most = min(o.bound.most, r.Size-1)
			}
		})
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
	room, err := o.Heap.Headroom()
	now, known, size := state{stream: r.Spec.Stream, room: room.Room}, bound{}, int64(0)
	o.Heap.Read(func(v heap.View) { now.version, known, size = v.Version(), o.bound, v.SizeOf(r) })
	if err != nil {
		return false
	}
	if u := o.Heap.Usage(); size > room.Room+u.Idle+u.Pending { // however well it were packed
		return true
	}
	if known.state != now { // the walk is made once for many requests
		known = bound{now, survey.Available(o.Heap, now.stream).Most}
		o.Heap.Read(func(heap.View) { o.bound = known })
	}
	return size > known.most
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
		if !c.HasPending() {
			for b := range c.IdleSegments(0) {
				bytes += b.Size()
			}
			continue
		}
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
