package heap

import (
	"maps"
	"sync/atomic"
	"weak"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// An adopted stream is one that the allocator did not create. Its owner may destroy it without
// a word, and the driver may then give its handle to another stream, while the work of the
// first still runs. So:
//
//   - Its handle reaches the driver only in a call that names it, or that frees a buffer
//     recorded on it, or while the device knows it to be alive. It lends no pages, since that takes an event.
//   - The driver's id tells a reused handle. The old stream is then abandoned: retired with a
//     last fence that only a wait for the whole device completes.
//   - Most deaths are never noticed. Only a wait for the whole device shows that their work is
//     done, and that would ruin a capture that we cannot see. So their caches stay until memory runs
//     short, or new streams keep coming while those caches hold a large share of the card. Then a miss
//     takes the unused segments of all of them, dead or alive.

const (
	streamsPerReclaim = 32
	strandedShare     = 16 // a sixteenth
	recentStreams     = 256
)

// adoptedKey names an adopted stream. The per-thread handle names many, so thread is their id.
type adoptedKey struct {
	handle cudaext.Stream
	thread uint64
}

// adoptedStreams is guarded by mu, but recent is also read without it.
type adoptedStreams struct {
	// known is weak: a stream with no memory, fence, use or user is not worth remembering.
	known   map[adoptedKey]weak.Pointer[Stream]
	pruneAt int // the size of known
	added   int // since the last reclaim
	left    int // caches that it left, and that the next must look at again
	recent  [recentStreams]atomic.Pointer[Stream]
}

func (f *adoptedStreams) slot(id uint64) *atomic.Pointer[Stream] { return &f.recent[id%recentStreams] }

// Adopted reports whether the stream's handle may be dead, unless the present call names it.
func (s *Stream) Adopted() bool { return s.key.handle != 0 }

// PerThread reports whether s is one thread's default stream. The driver is given the legacy
// stream in its place, which is ordered with it and means the same on every thread.
func (s *Stream) PerThread() bool { return s.key.handle == cudaext.PerThreadStream }

// Key is equal for adopted streams of which the later one took the place of the earlier.
func (s *Stream) Key() any { return s.key }

// RecentStream is [Heap.AdoptStream] without a lock, or returns nil. id is not 0.
func (h *Heap) RecentStream(handle cudaext.Stream, id uint64) *Stream {
	s := h.adopted.slot(id).Load()
	if s != nil && s.driverID.Load() == id && (s.key.handle == handle || s.queue.Handle == handle) {
		return s
	}
	return nil
}

// AdoptStream returns the open stream with this handle and this id of the driver's, which it
// adds if need be. With an id of 0 it goes by the handle alone.
func (h *Heap) AdoptStream(handle cudaext.Stream, id uint64) *Stream {
	key := adoptedKey{handle: handle}
	if handle == cudaext.PerThreadStream {
		key.thread = id
	}
	h.lock()
	defer h.mu.Unlock()
	s := h.streams[handle]
	if s == nil {
		s = h.adopted.known[key].Value()
		if s != nil && id != 0 && s.driverID.Load() != 0 && s.driverID.Load() != id {
			h.abandon(s)
			s = nil
		}
	}
	if s == nil {
		s = h.addAdopted(key)
	}
	if s.Adopted() && (id == 0 || s.driverID.Load() == 0) { // it may be a new stream
		s.watch = h.calls.Watch(handle)
		s.unwatched = s.watch == nil
	}
	s.driverID.CompareAndSwap(0, id)
	if id == s.driverID.Load() {
		h.adopted.slot(id).Store(s)
	}
	if id == 0 { // as it is during a capture
		_ = h.ask(s) // the next allocation on s reports it
	}
	return s
}

// addAdopted needs mu.
func (h *Heap) addAdopted(key adoptedKey) *Stream {
	f := &h.adopted
	if len(f.known) >= f.pruneAt {
		maps.DeleteFunc(f.known, func(_ adoptedKey, s weak.Pointer[Stream]) bool { return s.Value() == nil })
		f.pruneAt = 2*len(f.known) + recentStreams
	}
	handle := key.handle
	if handle == cudaext.PerThreadStream {
		handle = 0
	}
	s := h.newStream(handle, key)
	f.known[key] = weak.Make(s)
	f.added++
	h.emit(Event{Op: StreamOpened, Stream: s})
	return s
}

// abandon retires a stream without its handle. It needs mu.
func (h *Heap) abandon(s *Stream) {
	h.noticeEnds() // its capture, if it had one, ended first
	h.emit(Event{Op: Abandoning, Stream: s})
	h.emit(Event{Op: Retired, Stream: s})
	h.unlist(s)
	// With nothing to hold back, a last fence would only pile up.
	if !s.hadMemory && !s.queue.InUse() {
		s.queue.Close()
		for a := range s.pools {
			s.leave(a)
		}
		return
	}
	h.retiring[&s.queue] = s
	h.fences.Abandon(&s.queue, nil)
}

// reclaimDue needs mu. It is left to a later miss while another goroutine is waiting for the device.
func (h *Heap) reclaimDue() bool {
	if h.adopted.added < max(streamsPerReclaim, h.adopted.left/2) || len(h.waits) > 0 {
		return false
	}
	var stranded int64
	h.adopted.added, h.adopted.left = 0, 0
	for c := range h.reclaimable {
		h.adopted.left++
		for s := range c.Segments() {
			if isUnused(s) {
				stranded += ledger.ExtentOf(s).Backed()
			}
		}
	}
	return stranded >= min(h.ledger.Rules.Ceiling, h.info.TotalBytes)/strandedShare
}

// reclaimable yields the caches of adopted streams, also of those known to be dead. It needs mu.
func (h *Heap) reclaimable(yield func(*Cache) bool) {
	for a := range h.arenas {
		for each := range a.Caches() {
			if c := each.Owner.(*Cache); !a.unusual && c.Stream.Adopted() && !yield(c) {
				return
			}
		}
	}
}

func isUnused(s *ledger.Segment) bool {
	b := s.First()
	for b != nil && b.Data.State != ledger.Live {
		b = b.Next()
	}
	return b == nil
}

// reclaim passes the memory of adopted streams to the unowned caches. It needs waits.
func (h *Heap) reclaim() error {
	h.growth.Lock() // so that no policy holds a block
	h.mu.Lock()
	h.takeUnusedSegments()
	due := len(h.retiring) > 0
	h.mu.Unlock()
	h.growth.Unlock()
	if !due {
		return nil
	}
	return h.waitForDevice()
}

// takeUnusedSegments gives an abandoned stream, made for the purpose, the segments of adopted
// streams that hold no live buffer. The others must stay: a buffer that is freed later may have
// been used on its stream after the wait. It needs waits, growth and mu.
func (h *Heap) takeUnusedSegments() {
	h.assertBothHeld()
	orphans := &Stream{heap: h}
	orphans.caches = h.newCaches(h.main, orphans)
	h.adopted.left = 0
	for c := range h.reclaimable {
		switch {
		case c.Stream.Retired():
		case h.orphan(c, orphans):
			h.emit(Event{Op: CachePassedOn, Stream: c.Stream})
		default:
			h.adopted.left++
		}
	}
	for a := range h.arenas {
		for s := range a.streams {
			if caches := s.pools[a]; s.Adopted() && caches[ledger.Small].NumSegments()+caches[ledger.Large].NumSegments() == 0 {
				s.leave(a)
			}
		}
	}
	if orphans.hadMemory {
		h.retiring[&orphans.queue] = orphans
		h.fences.Abandon(&orphans.queue, nil)
	}
}

// orphan reports whether it has given orphans all of c.
// Passing on a region of pages takes time in step with its blocks.
func (h *Heap) orphan(c *Cache, orphans *Stream) bool {
	if g := c.Growable; g != nil {
		if g.freed {
			c.Stream, orphans.hadMemory = orphans, true
		}
		return g.freed
	}
	for s := range c.Segments() {
		if isUnused(s) {
			h.transfer(s, h.cachesOf(c.Arena, orphans)[c.Kind].like(c))
		}
	}
	return c.NumSegments() == 0
}
