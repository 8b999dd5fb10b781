package heap

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// noStream is the id of the owner of the unowned caches.
const noStream = -1

// Stream is a stream's caches and its pending frees. Callers pass nil for the legacy stream.
type Stream struct {
	heap   *Heap
	caches [2]*Cache // in the allocator's own arena
	queue  queue
	// The latest entry of pools that was used, which saves a lookup.
	lastPool   *Arena
	lastCaches [2]*Cache
	pools      map[*Arena][2]*Cache

	id      int64 // counts from 0, the legacy stream; unlike a handle, it is never reused
	created bool  // by the allocator, which must destroy it
	index   int   // in Heap.open
	copies  int   // calls that are using the handle for a copy; the last one destroys a retired stream
	waiters waiterSet

	key       adoptedKey             // zero unless it is adopted
	driverID  atomic.Uint64          // 0 until it is known
	watch     func() (uint64, error) // asks about a capture even if the handle is dead; nil unless the device can
	unwatched bool                   // it is adopted, and has no watch
	unasked   []blocks.Addr          // the start and end of each block freed since the driver was last asked about a capture
	hadMemory bool                   // ever, so its work may use some
}

// Handle returns the handle to give the driver.
func (s *Stream) Handle() cudaext.Stream { return s.queue.Handle }

// ID returns the stream's number in records. The unowned caches share the legacy stream's.
func (s *Stream) ID() int64 { return max(s.id, 0) }

// Unowned reports whether s stands for the retired streams whose work has completed.
func (s *Stream) Unowned() bool { return s.id == noStream }

// Retired reports whether the stream is closed. It needs growth or mu.
func (s *Stream) Retired() bool { return s.queue.Retired() }

// passedOn reports whether s is retired, and its cache has gone to the others. It needs mu.
func (h *Heap) passedOn(s *Stream) bool { return s.Retired() && h.retiring[&s.queue] == nil }

func (h *Heap) resolve(s *Stream) *Stream {
	if s == nil {
		return h.legacy
	}
	return s
}

// checkStream needs mu.
func (h *Heap) checkStream(s *Stream) error {
	switch {
	case s.heap != h:
		return errorf(ErrForeign, "stream %d", s.id)
	case s.Retired():
		return errorf(ErrStream, "stream %d was retired, or destroyed by its owner", s.id)
	}
	return nil
}

// newStream needs mu.
func (h *Heap) newStream(handle cudaext.Stream, key adoptedKey) *Stream {
	s := &Stream{heap: h, id: h.lastID, key: key, queue: queue{Handle: handle}}
	s.queue.Owner, s.caches = s, h.newCaches(h.main, s)
	h.lastID++
	return s
}

// addStream adds a stream that is not adopted, in place of any that had its handle. It needs mu.
func (h *Heap) addStream(handle cudaext.Stream) *Stream {
	if dead := h.adopted.known[adoptedKey{handle: handle}].Value(); dead != nil {
		h.abandon(dead)
	}
	s := h.newStream(handle, adoptedKey{})
	s.index = len(h.open)
	h.streams[handle], h.open = s, append(h.open, s)
	h.emit(Event{Op: StreamOpened, Stream: s})
	return s
}

// unlist forgets the handle of a stream that is being retired. It needs mu.
func (h *Heap) unlist(s *Stream) {
	h.adopted.slot(s.driverID.Load()).CompareAndSwap(s, nil)
	if s.Adopted() {
		delete(h.adopted.known, s.key)
	} else {
		if h.streams[s.Handle()] == s {
			delete(h.streams, s.Handle())
		}
		last := len(h.open) - 1
		h.open[s.index], h.open[last].index = h.open[last], s.index
		h.open[last], h.open = nil, h.open[:last]
	}
	s.waiters.wake()
	h.changes++ // its cache comes within the others' reach
}

// OwnStream takes over a stream that was just created, and will destroy it.
func (h *Heap) OwnStream(handle cudaext.Stream) (s *Stream, err error) {
	watch := h.calls.Watch(handle)
	h.mu.Lock()
	if !h.closed {
		s = h.addStream(handle)
		s.created, s.watch = true, watch
	}
	h.mu.Unlock()
	if s == nil {
		return nil, errors.Join(ErrHeapClosed, h.destroyStream(handle))
	}
	return s, nil
}

func (h *Heap) destroyStream(handle cudaext.Stream) error {
	var unknown error
	err := h.cleanUp(func() error {
		err := h.device.DestroyStream(handle)
		// A handle that the driver does not know is gone, and may be someone else's later.
		if errors.Is(err, cudaext.ErrInvalidHandle) {
			unknown, err = err, nil
		}
		return err
	})
	return errors.Join(err, unknown)
}

// Retire closes the stream, even with an error from the driver.
func (s *Stream) Retire() error {
	h := s.heap
	afterClose, err := h.retire(s)
	if afterClose { // no later call would clear up its last event
		err = errors.Join(err, h.Close().Err)
	}
	return h.checkIfDebugging(err)
}

// retire takes growth, so that a policy never sees a handle go away.
func (h *Heap) retire(s *Stream) (afterClose bool, err error) {
	h.growth.Lock()
	defer h.growth.Unlock()
	h.lock()
	_ = h.ask(s) // any capture that it finds is refused next
	if s.CapturedInto() != nil {
		h.mu.Unlock()
		return false, errorf(ErrCapture, "stream %d cannot be retired while it is captured", s.id)
	}
	if s.Retired() {
		h.mu.Unlock()
		return false, nil
	}
	// So that retired streams are cleared up even if nothing is allocated.
	err = h.fences.PollSome(2)
	h.mu.Unlock()
	event, noEvent := h.takeEvent()

	h.mu.Lock()
	h.fences.AddSpare(event)
	if !s.Retired() { // it may have been abandoned meanwhile
		h.emit(Event{Op: Retiring, Stream: s})
		h.unlist(s)
		h.retiring[&s.queue] = s
		err = errors.Join(err, noEvent, h.fences.Retire(&s.queue, nil))
		h.emit(Event{Op: Retired, Stream: s})
	}
	destroy := s.created && s.copies == 0
	h.mu.Unlock()

	if destroy {
		err = errors.Join(err, h.retryCleanUps(2), h.destroyStream(s.Handle()))
	}
	if err != nil {
		err = fmt.Errorf("cualloc: stream %d is retired, but the driver failed: %w", s.id, err)
	}
	return h.closed, err
}

// takeEvent returns an event from the pool, or a new one.
func (h *Heap) takeEvent() (cudaext.Event, error) {
	h.mu.Lock()
	event := h.fences.TakeSpare()
	h.mu.Unlock()
	if event != 0 {
		return event, nil
	}
	event, err := h.device.CreateEvent()
	return event, Failed("creating an event", err)
}

// fenceCompleted takes a pending block, or nil for a stream's last fence. It needs mu.
func (h *Heap) fenceCompleted(q *queue, b *Block) {
	if b != nil && b.Data.State == ledger.Anchor {
		h.ledger.Merge()
		h.tailFenceCompleted(CacheOf(b).Growable)
		return
	}
	if b != nil {
		h.settle(b)
		return
	}
	h.ledger.Merge()
	s := h.retiring[q]
	delete(h.retiring, q)
	h.emit(Event{Op: CachePassedOn, Stream: s})
	passOn := func(caches [2]*Cache) {
		for _, c := range caches {
			for ; c != nil; c = c.newer {
				for segment := range c.Segments() {
					h.waiter.freed(0)
					h.transfer(segment, c.Unowned())
				}
			}
		}
	}
	passOn(s.caches)
	for a, caches := range s.pools {
		passOn(caches)
		s.leave(a)
	}
}

// transfer gives a segment to another cache of its arena. It needs mu.
func (h *Heap) transfer(segment *ledger.Segment, to *Cache) {
	h.ledger.Transfer(segment, &to.Cache)
	to.Stream.hadMemory = true
}

func (s *Stream) leave(a *Arena) {
	delete(s.pools, a)
	delete(a.streams, s)
	s.lastPool, s.lastCaches = nil, [2]*Cache{}
}

// RecordStream notes that s uses the buffer. It does so even with an error from the driver.
func (x Handle) RecordStream(s *Stream) error {
	if x.block == nil {
		return nil
	}
	kept := x.block
	x = x.real()
	h := heapOf(x.block)
	s = h.resolve(s)
	h.mu.lockQuickly()
	done, err := h.addUse(x, s, false)
	slow := h.slowAlloc
	h.mu.unlockQuickly()
	if !done {
		event, noEvent := h.takeEvent()
		h.mu.Lock()
		h.fences.AddSpare(event)
		_, err = h.addUse(x, s, true)
		err = cmp.Or(err, wrap(noEvent))
		h.mu.Unlock()
	}
	runtime.KeepAlive(kept) // or the collector could free it before the use is noted
	if !slow {
		return err
	}
	h.FlushIfDue()
	return h.checkIfDebugging(err)
}

// addUse reports false if it lacks an event. It needs mu.
func (h *Heap) addUse(x Handle, s *Stream, evenWithoutEvent bool) (done bool, err error) {
	r := &x.block.Data
	switch {
	case s.heap == h && r.Serial != x.serial && !x.live(): // the first test saves the call
		return true, x.errStale()
	case s.heap != h || s.Retired():
		return true, h.checkStream(s)
	case s != CacheOf(x.block).Stream:
		q := &s.queue
		if s.PerThread() {
			h.noticeEnds()
			err = h.ask(s)
			if !q.Deferred { // so that any capture puts off its events
				q = &h.legacy.queue
			}
		}
		if !h.fences.AddUse(&r.Uses, q, evenWithoutEvent) {
			return false, nil
		}
		r.Flags |= ledger.Recorded
	case s.unwatched: // its free cannot ask
		h.noticeEnds()
		err = h.ask(s)
	}
	if h.recording {
		h.emit(Event{Op: Used, Block: x.block, Stream: s})
	}
	return true, err
}
