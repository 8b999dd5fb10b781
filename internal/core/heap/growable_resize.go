package heap

import (
	"errors"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/order"
	"github.com/cualloc/cualloc/internal/units"
)

// Resize changes the length. After a failure it is as it was. wait, unless it is nil, must serve
// an allocation as AllocWait does.
func (g *Growable) Resize(length int64, wait func(Spec) error) error {
	h := g.heap()
	if length < 0 || length > g.MaxSize {
		return errorf(ErrSize, "%d bytes is not between 0 and the growable buffer's largest size, %d", length, g.MaxSize)
	}
	h.FlushIfDue()
	h.lock()
	spec, shrinks := g.Spec, length < g.Length
	spec.Size = max(length-g.Length, 0)
	err := h.checkResize(g, length)
	if err == nil && shrinks { // which takes events, and a loop that only resizes must get them back
		_ = h.pollIfDue() // a failure only keeps them for longer
	}
	done := err != nil || !shrinks && h.extend(g, length, PlainCall)
	h.mu.Unlock()
	switch {
	case done:
	case shrinks:
		err = h.shrink(g, length)
	case wait != nil:
		spec.goal = resize{g, length}
		err = wait(spec)
		if err == nil && g.View().Size < length { // it needed no room, only a wait for other streams
			return g.Resize(length, nil)
		}
	default:
		spec.goal = resize{g, length}
		err = h.Miss(&Request{Spec: spec})
	}
	return h.checkIfDebugging(err)
}

// checkResize needs mu.
func (h *Heap) checkResize(g *Growable, length int64) error {
	a, s := g.Cache.Arena, g.Spec.Stream
	switch {
	case g.freed:
		return g.errFreed()
	case !a.Awake():
		return a.errAsleep()
	case h.captures[&s.queue] != nil:
		return errorf(ErrCapture, "a growable buffer cannot be resized while its stream is captured")
	case length < g.Length:
		var err error
		g.anchor.Data.Uses.Each(func(q *queue) {
			if h.captures[q] != nil {
				err = errorf(ErrCapture, "a growable buffer cannot shrink while a stream that uses it is captured")
			}
		})
		return err
	case length == g.Length:
		return nil
	case h.closed:
		return ErrHeapClosed
	case a.Closed:
		return a.errClosed()
	case g.shared && s.queue.Deferred: // the legacy stream, which cannot be put behind the others now
		return errorf(ErrCapture, "a growable buffer on the default stream cannot take back what others may be reading")
	}
	return h.checkStream(s)
}

func (g *Growable) bodySize() int64 {
	if g.body == nil {
		return 0
	}
	return g.body.Size()
}

// lacks returns by how much the body must grow for a length.
func (g *Growable) lacks(length int64) int64 {
	return units.RoundUp(length, ledger.Alignment) - g.bodySize()
}

// charge returns what a length counts toward a quota. That is whole pages, since no other
// buffer can share them.
func (g *Growable) charge(length int64) int64 { return units.RoundUp(length, g.unit) }

// checkGrowth returns a [*QuotaError] if g may not have a length. It needs mu.
func (h *Heap) checkGrowth(g *Growable, length int64) error {
	err := h.checkQuota(g.Spec.Scope, length-g.Length, g.charge(length)-g.charge(g.Length))
	if over, ok := errors.AsType[*QuotaError](err); ok {
		over.GrowsTo = g.charge(length)
	}
	return err
}

// next returns the block after the body, or nil.
func (g *Growable) next() *Block {
	if g.body == nil {
		return g.region().First()
	}
	return g.body.Next()
}

// extend grows g into the free pages after it, and reports whether they were enough. It
// needs mu.
func (h *Heap) extend(g *Growable, length int64, call Call) bool {
	if length <= g.Length { // another goroutine has got further
		return true
	}
	lacks, next := g.lacks(length), g.next()
	if g.shared || lacks > 0 && (!g.Cache.IsFree(next) || next.Size() < lacks || !h.admitsGrowth(g, length)) {
		return false
	}
	h.setLength(g, length, call)
	return true
}

// setLength moves the end of the body, into a free block or leaving one. It needs mu.
func (h *Heap) setLength(g *Growable, length int64, call Call) {
	c, old := g.Cache, g.body
	size := units.RoundUp(length, ledger.Alignment)
	if h.recording {
		h.emit(Event{Op: Resized, Call: call, Block: &g.anchor, Bytes: length})
	}
	g.Spec.Scope.book(old, -1)
	switch {
	case old == nil:
		g.body = h.ledger.Place(&c.Cache, g.next(), size, length, false)
		if holder := g.Spec.Holder(); holder != nil {
			h.addNote(g.body, holder, 0, nil)
		}
		h.emitIfRecording(Allocated, g.body)
	case size == 0:
		g.body = nil
		_ = h.free(old, nil) // it has no uses, so nothing can fail
	default:
		g.body = h.resizeBlock(old, size, length)
	}
	g.Spec.Scope.book(g.body, 1)
	g.Length = length
}

// resizeBlock returns the block that now stands for a live one. To an observer that is a free and
// an allocation. It needs mu.
func (h *Heap) resizeBlock(old *Block, size, requested int64) *Block {
	h.emitIfRecording(Freed, old)
	h.emitIfRecording(Cached, old)
	if holder := ledger.HolderOf(old); holder != nil {
		holder.Resize(size - old.Size())
	}
	if size < old.Size() && old.Data.Serial <= h.wakeUpTo {
		h.waiter.freed(old.Data.Serial)
	}
	b := h.ledger.Resize(old, size, requested)
	h.emitIfRecording(Allocated, b)
	return b
}

// shrink takes growth, so that no policy is filling the hole after the body.
func (h *Heap) shrink(g *Growable, length int64) error {
	h.growth.Lock()
	defer h.growth.Unlock()
	var users int
	h.mu.Lock()
	g.anchor.Data.Uses.Each(func(*queue) { users++ })
	h.mu.Unlock()
	events := make([]cudaext.Event, users)
	for i := range events {
		events[i], _ = h.takeEvent() // without one, the tail waits for the whole device
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.fences.AddSpare(events...)
	if err := h.askUsers(&g.anchor.Data.Uses); err != nil {
		return err
	}
	if !g.Spec.Stream.Adopted() {
		_ = h.ask(g.Spec.Stream) // any capture that it finds is refused next
	}
	if err := h.checkResize(g, length); err != nil || length >= g.Length {
		return err
	}
	end := g.bodySize() + h.freeTail(g)
	g.noteCut(length)
	h.setLength(g, length, PlainCall)
	h.offerPages(g)

	// The buffer's own stream needs no event here: whoever borrows the pages waits for one.
	var uses order.Uses[*Block]
	g.anchor.Data.Uses.Each(func(q *queue) { h.fences.AddUse(&uses, q, true) })
	fences, _ := h.fences.Enqueue(&uses, &g.anchor) // a failed recording only keeps the tail for longer
	g.anchor.Data.Awaited += int32(fences)
	g.shared = g.anchor.Data.Awaited > 0
	if g.shared && end > g.bodySize() { // what was cut off is pending until those fences complete
		g.tail = h.ledger.Withhold(&g.Cache.Cache, g.next(), g.next().Addr(), end-g.bodySize())
		h.emitIfRecording(Withheld, g.tail)
	}
	return nil
}

// freeTail ends the wait for what was cut off, and returns the size of the tail. It needs mu.
func (h *Heap) freeTail(g *Growable) (size int64) {
	g.shared = false
	if tail := g.tail; tail != nil {
		size, g.tail = tail.Size(), nil
		h.settle(tail)
	}
	return size
}

// tailFenceCompleted needs mu.
func (h *Heap) tailFenceCompleted(g *Growable) {
	g.anchor.Data.Awaited--
	if g.anchor.Data.Awaited == 0 {
		h.freeTail(g)
	}
}

// takeBackTail lets g grow over its tail, by having its stream wait on the device for the
// others. Where they have no event, the tail stays until a later step waits for it. It needs growth.
func (h *Heap) takeBackTail(g *Growable) (err error) {
	h.assertGrowthHeld()
	own := &g.Spec.Stream.queue
	var events []cudaext.Event
	h.mu.Lock()
	possible := g.shared && !own.Deferred && !own.Retired() && g.Cache.Arena.Awake()
	g.anchor.Data.Uses.Each(func(q *queue) {
		event, known := q.Latest()
		events, possible = append(events, event), possible && known
	})
	h.mu.Unlock()
	if !possible {
		return nil
	}
	for _, event := range events {
		if event != 0 {
			err = errors.Join(err, h.device.WaitEvent(own.Handle, event))
		}
	}
	if err != nil {
		return Failed("ordering a growable buffer's stream behind the others", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !g.freed { // or the uses have gone, and the events may not be all
		h.freeTail(g)
	}
	return nil
}

// admitsGrowth reports whether g's quota, and a limit that was lowered, allow a length. It needs mu.
func (h *Heap) admitsGrowth(g *Growable, length int64) bool {
	return h.checkGrowth(g, length) == nil && (!h.ledger.OverLimit() || h.ledger.Figures().Active+g.lacks(length) <= h.ledger.Rules.Ceiling)
}
