package record

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/track/history"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// remember adds a rare event to the history, which is on.
func (r *Recorder) remember(e heap.Event) {
	switch b := e.Block; e.Op {
	case heap.Withheld:
		r.arrive(b)
	case heap.Added, heap.Removing:
		if !ledger.ExtentOf(b.Segment()).Region {
			r.span(memoryActions[e.Op], b, b)
		}
	case heap.Mapped, heap.Unmapped:
		r.span(memoryActions[e.Op], b, b)
	case heap.CachePassedOn:
		if e.Stream.ID() != 0 {
			r.history.Add(history.Event{Action: snapshot.StreamRetired, Stream: uint32(e.Stream.ID())})
		}
	case heap.PoolClosing:
		r.history.Add(history.Event{Action: snapshot.PoolReleased, Pool: uint32(e.Arena.ID)})
	case heap.Moving:
		r.leaveSide(e.Arena)
	case heap.Moved:
		r.enterSide(e.Arena)
	case heap.StepEnded:
		r.history.Add(history.Event{Action: snapshot.Step})
	case heap.OutOfMemory:
		r.history.Add(history.Event{
			Action: snapshot.OutOfMemory, Addr: uint64(e.Bytes), Size: e.Spec.Size, Stream: uint32(e.Spec.Stream.ID()),
			Holder: e.Spec.Holder(), Pool: uint32(e.Arena.ID), Graph: e.Arena.Graph,
		})
	}
}

var lifeActions = [...]snapshot.Action{heap.Allocated: snapshot.Alloc, heap.Freed: snapshot.FreeRequested}

var memoryActions = map[heap.Op]snapshot.Action{
	heap.Added: snapshot.SegmentAlloc, heap.Removing: snapshot.SegmentFree, heap.Mapped: snapshot.SegmentMap, heap.Unmapped: snapshot.SegmentUnmap,
}

// block adds what happened to a live or pending block.
func (r *Recorder) block(action snapshot.Action, b *heap.Block, holder *holders.Holder) {
	e, c := r.history.Next(), heap.CacheOf(b)
	e.Action, e.Addr, e.Size, e.Stream, e.Holder = action, uint64(b.Addr()), b.Data.Requested, uint32(c.Stream.ID()), holder
	e.Pool, e.OnHost, e.Asleep, e.Graph = uint32(c.Arena.ID), c.Arena.Traits.OnHost, c.Arena.Asleep(), c.Arena.Graph
	if e.Size == 0 { // the tail of a growable buffer
		e.Size = b.Size()
	}
}

// arrive adds a block that is live or pending from the start.
func (r *Recorder) arrive(b *heap.Block) {
	if b.Data.State == ledger.Live {
		r.block(snapshot.Alloc, b, ledger.HolderOf(b))
		return
	}
	r.block(snapshot.Alloc, b, nil)
	r.block(snapshot.FreeRequested, b, nil)
}

// span adds that the memory under some adjacent blocks came or went.
func (r *Recorder) span(action snapshot.Action, first, last *heap.Block) {
	a := heap.CacheOf(first).Arena
	r.history.Add(history.Event{
		Action: action, Addr: uint64(first.Addr()), Size: int64(last.End() - first.Addr()), Stream: uint32(streamOf(first)),
		Pool: uint32(a.ID), OnHost: a.Traits.OnHost, Asleep: a.Asleep(),
	})
}

// streamOf returns the stream of b's segment. That of a region never changes, since PyTorch's
// viewer joins mapped ranges only if theirs match.
func streamOf(b *heap.Block) int64 {
	if e := ledger.ExtentOf(b.Segment()); e.Region {
		return e.Stream
	}
	return heap.CacheOf(b).Stream.ID()
}

// To the history, a pool that falls asleep or wakes is freed and unmapped, and then mapped and
// allocated again with the other mark. So the events lead to the final segments both for a
// reader that leaves out what sleeps and for one that knows no marks.
func (r *Recorder) leaveSide(a *heap.Arena) {
	r.history.Tick()
	for b := range a.ActiveBlocks {
		if b.Data.State == ledger.Live {
			r.block(snapshot.FreeRequested, b, ledger.HolderOf(b))
		}
		r.block(snapshot.FreeCompleted, b, nil)
	}
	r.mappedSpans(snapshot.SegmentUnmap, a)
}

func (r *Recorder) enterSide(a *heap.Arena) {
	r.mappedSpans(snapshot.SegmentMap, a)
	for b := range a.ActiveBlocks {
		r.arrive(b)
	}
	if a.Asleep() {
		r.history.Add(history.Event{Action: snapshot.PoolReleased, Pool: uint32(a.ID)})
	}
}

func (r *Recorder) mappedSpans(action snapshot.Action, a *heap.Arena) {
	for _, s := range a.Segments() {
		c, first := ledger.ExtentOf(s).Cache, s.First()
		for b := first; b != nil; b = b.Next() {
			if !c.IsBacked(b) {
				first = b.Next()
			} else if !c.IsBacked(b.Next()) {
				r.span(action, first, b)
			}
		}
	}
}
