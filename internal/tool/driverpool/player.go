package driverpool

import (
	"errors"
	"slices"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
)

// Player plays the events of a plain trace on a pool, for one goroutine.
type Player struct {
	dev     cudaext.Device
	pool    Pool
	streams []cudaext.Stream
	handoff cudaext.Event
	blocks  []block // by slot
}

type block struct {
	ptr   cudaext.Ptr // 0 if the block is empty or freed
	owner cudaext.Stream
	users []cudaext.Stream // beside the owner
}

// NewPlayer borrows a stream for each of the trace's, and an event.
func NewPlayer(dev cudaext.Device, pool Pool, t *trace.Trace, streams []cudaext.Stream, handoff cudaext.Event) *Player {
	return &Player{dev, pool, streams, handoff, make([]block, t.Slots)}
}

// Play makes the calls of one event.
func (p *Player) Play(e trace.Event) (err error) {
	switch e.Op {
	case line.Alloc:
		b := &p.blocks[e.Slot]
		if *b = (block{owner: p.streams[e.Stream], users: b.users[:0]}); e.Bytes > 0 {
			b.ptr, err = p.pool.AllocAsync(e.Bytes, b.owner)
		}
		return err
	case line.Free:
		return p.free(&p.blocks[e.Slot])
	case line.Record:
		if b, s := &p.blocks[e.Slot], p.streams[e.Stream]; s != b.owner && !slices.Contains(b.users, s) {
			b.users = append(b.users, s)
		}
		return nil
	}
	return p.dev.Synchronize() // a wait is also what empties the pool
}

// FreeAll frees what is still live, and waits for that.
func (p *Player) FreeAll() (err error) {
	for slot := 0; slot < len(p.blocks) && err == nil; slot++ {
		err = p.free(&p.blocks[slot])
	}
	return errors.Join(err, p.dev.Synchronize())
}

// free orders the owner after the other users, which the driver leaves to the program.
func (p *Player) free(b *block) error {
	if b.ptr == 0 {
		return nil
	}
	for _, user := range b.users {
		if err := errors.Join(p.dev.RecordEvent(p.handoff, user), p.dev.WaitEvent(b.owner, p.handoff)); err != nil {
			return err
		}
	}
	ptr := b.ptr
	b.ptr = 0
	return p.pool.FreeAsync(ptr, b.owner)
}
