package heap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/order"
	"github.com/cualloc/cualloc/internal/optional"
)

// A program may capture a stream without telling us. A capture leaves no trace once it has ended,
// and the harm is done by a free, so each free asks the driver about the buffer's streams. Once seen,
// a capture is treated as a declared one, in a pool that lasts as long as its graph.
//
// An adopted stream's handle may be dead by the time of a free, and the driver may crash on that. The
// device knows whether its own streams are. On another library's, each allocation asks instead, and
// a capture that it finds also gets what was freed on the stream since the last question.

// graph is a capture that nobody declared, and then the graph that came of it.
type graph struct {
	id       uint64
	follower optional.Follower // nil if the driver failed, and then its memory stays until Close
	arena    *Arena
	streams  []*Stream // those seen in the capture, while it is open
}

// lock takes mu, and notices the end of undeclared captures.
func (h *Heap) lock() {
	h.mu.Lock()
	if len(h.following) > 0 {
		h.noticeEnds()
	}
}

// noticeEnds needs mu.
func (h *Heap) noticeEnds() {
	h.following = slices.DeleteFunc(h.following, func(g *graph) bool {
		if g.follower != nil && g.follower.Open() {
			return false
		}
		for _, s := range g.streams {
			h.emit(Event{Op: CaptureEnded, Stream: s})
			_ = h.closeCapture([]*Stream{s}, !s.Adopted()) // a failed recording only keeps blocks for longer
		}
		g.streams, h.undeclared = nil, append(h.undeclared, g)
		return true
	})
}

// ask notices a capture of s, whose handle must be valid or watched. It needs mu.
func (h *Heap) ask(s *Stream) error {
	if s == h.legacy || s.queue.Deferred || s.Retired() {
		return nil
	}
	// The driver refuses only for a stream or a context that is beyond use, which the next call reports.
	var id uint64
	if s.watch != nil {
		id, _ = s.watch()
	} else {
		id, _ = h.calls.CaptureID(s.queue.Handle)
	}
	if id == 0 {
		s.unasked = s.unasked[:0]
		return nil
	}
	return h.follow(s, id)
}

// Capturing asks about a stream on which the caller is about to queue work.
func (h *Heap) Capturing(s *Stream) (bool, error) {
	if s = h.resolve(s); s == h.legacy {
		return false, nil
	}
	h.lock()
	defer h.mu.Unlock()
	err := h.checkStream(s)
	if err == nil {
		err = h.ask(s)
	}
	return s.queue.Deferred, err
}

// askAbout is ask for the streams of a block that is being freed. named may be one of them.
func (h *Heap) askAbout(b *Block, named *Stream) (err error) {
	if len(h.following) > 0 {
		h.noticeEnds()
	}
	if own := b.Data.Cache.Owner.(*Cache).Stream; !own.unwatched || own == named {
		err = h.ask(own)
	} else if !own.queue.Deferred {
		own.unasked = append(own.unasked, b.Addr(), b.End())
	}
	if b.Data.Flags&ledger.Recorded != 0 {
		if failure := h.askUsers(&b.Data.Uses); failure != nil {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (h *Heap) askUsers(uses *order.Uses[*Block]) (err error) {
	uses.Each(func(q *queue) {
		if failure := h.ask(q.Owner.(*Stream)); err == nil {
			err = failure
		}
	})
	return err
}

// askAll comes before a wait for the whole device, which would ruin any capture. It reports whether
// one is open, as far as can be seen, and needs mu.
func (h *Heap) askAll() bool {
	h.noticeEnds()
	for _, s := range h.open {
		_ = h.ask(s) // the next free on s reports it
	}
	for _, known := range h.adopted.known {
		if s := known.Value(); s != nil && !s.unwatched {
			_ = h.ask(s)
		}
	}
	return h.capturing()
}

// follow needs mu.
func (h *Heap) follow(s *Stream, id uint64) (err error) {
	i := slices.IndexFunc(h.following, func(g *graph) bool { return g.id == id })
	if i < 0 {
		g := &graph{id: id, arena: h.arenaForGraph()}
		g.follower, err = h.calls.FollowCapture(cmp.Or(s.key.handle, s.Handle()))
		if err != nil {
			g.follower, err = nil, fmt.Errorf("%w: stream %d is being captured; declare that with Pool.Capturing: %w", ErrCapture, s.id, err)
		}
		i, h.following = len(h.following), append(h.following, g)
	}
	g := h.following[i]
	g.streams = append(g.streams, s)
	h.openCapture(g.arena, []*Stream{s})
	h.ledger.Merge()
	for span := range slices.Chunk(s.unasked, 2) {
		h.retainFreed(g.arena, s, span[0], span[1])
	}
	s.unasked = nil
	return err
}

// arenaForGraph reuses that of a graph that has gone, or capturing again and again would fill the device.
func (h *Heap) arenaForGraph() *Arena {
	h.dropGoneGraphs()
	arenas := h.View().Arenas()
	i := slices.IndexFunc(arenas, func(a *Arena) bool { return a.Undeclared && a.Closed && a.Policy == h.main.Policy })
	if i < 0 {
		i, arenas = 0, []*Arena{h.newArena(h.main.Policy)}
	}
	a := arenas[i]
	a.Name, a.Undeclared, a.Closed = "undeclared capture", true, false
	h.emit(Event{Op: PoolOpened, Arena: a})
	return a
}

// retainFreed gives a graph the block that was at these addresses, if s still has them.
func (h *Heap) retainFreed(a *Arena, s *Stream, from, to blocks.Addr) {
	b := h.ledger.BlockAt(from)
	if b == nil || b.End() < to || CacheOf(b).Stream != s || CacheOf(b).Arena.Graph {
		return
	}
	switch c := CacheOf(b); {
	case c.Growable != nil && !c.Growable.freed: // it was only emptied, and must be able to grow again
		return
	case b.Data.State == ledger.Pending:
		b.Data.Awaited++
	case c.IsFree(b):
		b = h.ledger.Withhold(&c.Cache, b, from, int64(to-from))
		h.emitIfRecording(Withheld, b)
	default:
		return
	}
	a.Retained = append(a.Retained, b)
}

// dropGoneGraphs makes the memory of destroyed graphs idle. It needs mu.
func (h *Heap) dropGoneGraphs() {
	h.undeclared = slices.DeleteFunc(h.undeclared, func(g *graph) bool {
		if g.follower == nil || !g.follower.Gone() {
			return false
		}
		h.endGraphs(g.arena)
		if g.follower.Close() != nil {
			h.cleanUps = append(h.cleanUps, g.follower.Close)
		}
		return true
	})
}

// catchUp notices what has ended without a call of ours. It needs mu.
func (h *Heap) catchUp() {
	h.noticeEnds()
	h.dropGoneGraphs()
	h.pollLeases(routineLooks)
}
