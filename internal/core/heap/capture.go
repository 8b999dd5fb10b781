package heap

import (
	"errors"
	"slices"

	"github.com/cualloc/cualloc/internal/core/ledger"
)

// While a capture is open, most calls that wait, query or free would break it, whichever
// stream or thread they are made on. So nothing is polled or released, and events on
// the capturing streams are recorded only afterwards: one recorded now would become part
// of the graph.

// capturing needs mu.
func (h *Heap) capturing() bool { return len(h.captures) > 0 }

// isCapturing comes before a wait for the device, and asks the driver too.
func (h *Heap) isCapturing() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.askAll()
}

// BeginCapture sends all allocations on the streams to the scope's pool, until end is called.
// A capture that has failed leaves no graph, so the pool keeps nothing for it.
func (s *Scope) BeginCapture(streams []*Stream) (end func(failed bool) error, err error) {
	h := s.heap
	if _, err := h.device.Graphs(); err != nil {
		return nil, wrap(err)
	}
	for i := range streams {
		streams[i] = h.resolve(streams[i])
	}
	h.waits.Lock()
	defer h.waits.Unlock()
	h.lock()
	err = h.checkCapture(s.Arena, streams)
	h.mu.Unlock()
	if err == nil {
		err = wrap(h.makeRoomForCapture(s.Arena))
	}
	if err != nil {
		return nil, err
	}

	for {
		h.growth.Lock() // so that no driver call of ours is under way
		settle := h.unsettled()
		if settle == nil {
			break
		}
		h.growth.Unlock()
		if err := settle(); err != nil {
			return nil, wrap(err)
		}
	}
	defer h.growth.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.checkCapture(s.Arena, streams); err != nil {
		return nil, err
	}
	if err := h.poll(); err != nil { // the last chance to reuse what is pending
		return nil, err
	}
	a := s.Arena
	a.captures++
	before := h.holdOf(a)
	h.openCapture(a, streams)
	return func(failed bool) error {
		err := h.endCapture(streams, failed)
		if failed {
			err = errors.Join(err, wrap(h.undoCapture(a, before)))
		}
		return err
	}, nil
}

// openCapture needs mu.
func (h *Heap) openCapture(a *Arena, streams []*Stream) {
	h.openCaptures = append(h.openCaptures, streams)
	a.Graph, a.unusual, a.beforeCapture, h.graphs[a] = true, true, h.ledger.Serial(), struct{}{}
	for _, stream := range streams {
		h.captures[&stream.queue], stream.queue.Deferred = a, true
		stream.waiters.wake()
	}
	h.emit(Event{Op: CaptureBegan})
	// The legacy stream is ordered with any blocking stream, also one that is captured.
	h.fences.Paused, h.legacy.queue.Deferred = true, true
	a.waiters.wake()
	h.refresh()
}

// unsettled returns work that waits, and so must come before a capture, or nil. It needs waits
// and growth.
func (h *Heap) unsettled() func() error {
	if h.Usage().Capturing {
		return nil
	}
	if a := h.halfAwake(); a != nil {
		return func() error { return h.copyBack(a) }
	}
	for _, p := range h.policies {
		if r, ok := p.Policy.(Remapper); ok && r.BlocksGrowth() {
			return r.Unblock
		}
	}
	return nil
}

// checkCapture needs mu.
func (h *Heap) checkCapture(a *Arena, streams []*Stream) error {
	switch {
	case a.Closed:
		return a.errClosed()
	case !a.Awake():
		return a.errAsleep()
	}
	for _, s := range streams {
		if _, err := (newBuffer{}).validate(h, Spec{Stream: s}); err != nil {
			return err
		}
		if s == h.legacy || s.PerThread() || h.captures[&s.queue] != nil {
			return errorf(ErrCapture, "stream %d is a default stream, or is being captured already", s.id)
		}
	}
	return nil
}

// makeRoomForCapture empties the cache if a quarter of the device is taken, and that adds
// an eighth to what the capture, and all other streams meanwhile, can reserve. Otherwise it
// empties only that of the pool, which its first graph would keep without needing it. It needs waits.
func (h *Heap) makeRoomForCapture(a *Arena) error {
	o, err := h.Headroom()
	if err != nil || o.Capturing {
		return err
	}
	if o.Room <= min(o.Ceiling, h.info.TotalBytes)/4*3 && o.Releasable >= max(o.Room/8, ledger.Granule) {
		return h.release(nothing, true)
	}
	var due bool
	h.Read(func(View) {
		free, split := a.Inactive()
		due = !a.Graph && free[ledger.Small]+free[ledger.Large]-split >= ledger.Granule && !h.askAll()
	})
	if !due {
		return nil
	}
	defer h.calls.Unrelax(h.calls.Relax())
	return a.Policy.Release([]*Arena{a}, All)
}

// endCapture ends the capture even with an error from the driver.
func (h *Heap) endCapture(streams []*Stream, failed bool) error {
	h.growth.Lock()
	h.lock()
	ended := CaptureEnded
	if failed {
		ended = CaptureFailed
	}
	h.emit(Event{Op: ended, Stream: streams[0]})
	err := h.closeCapture(streams, true)
	keep := h.putOff
	h.mu.Unlock()
	h.growth.Unlock()
	return errors.Join(wrap(err), h.releaseTo(keep))
}

// closeCapture records the events that were put off, if the streams' handles are valid. It needs mu.
func (h *Heap) closeCapture(streams []*Stream, valid bool) (err error) {
	h.openCaptures = slices.DeleteFunc(h.openCaptures, func(open []*Stream) bool { return open[0] == streams[0] })
	for _, s := range streams {
		delete(h.captures, &s.queue)
		s.queue.Deferred = false
		if !valid {
			continue
		}
		if next, _ := h.calls.CaptureID(s.Handle()); next == 0 { // or the event would fall into that one
			err = errors.Join(err, h.fences.Resume(&s.queue))
		}
	}
	if !h.capturing() {
		h.fences.Paused = false
		err = errors.Join(err, h.fences.Resume(&h.legacy.queue))
	}
	h.refresh()
	h.changed()
	return err
}

// retain keeps a block that is freed during a capture, and that the graph may use, for
// as long as that graph's arena. It returns how many arenas now hold it, and needs mu.
func (h *Heap) retain(b *Block) (graphs int) {
	if !h.capturing() {
		return 0
	}
	// The graph may reuse only what it writes anew at each launch: its own allocations.
	home := CacheOf(b).Arena
	earlier := b.Data.Serial&^ledger.FreedBit <= home.beforeCapture
	hold := func(q *queue) {
		if a := h.captures[q]; a != nil && (a != home || earlier) {
			a.Retained = append(a.Retained, b)
			graphs++
		}
	}
	hold(&CacheOf(b).Stream.queue)
	b.Data.Uses.Each(hold)
	return graphs
}

// graphBytes returns the free bytes of each kind that graphs keep from being idle, and the part
// of them in split segments. It needs mu.
func (h *Heap) graphBytes() (bytes [2]int64, split int64) {
	for a := range h.graphs {
		if !a.Asleep() {
			free, inSplit := a.Inactive()
			bytes, split = [2]int64{bytes[0] + free[0], bytes[1] + free[1]}, split+inSplit
		}
	}
	return bytes, split
}

// CapturedInto returns the pool of the stream's open capture, or nil. It needs mu.
func (s *Stream) CapturedInto() *Arena { return s.heap.captures[&s.queue] }
