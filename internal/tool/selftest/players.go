package selftest

import (
	"errors"
	"slices"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/driverpool"
)

// cachePlayer is our allocator, with its default settings but for the policy.
type cachePlayer struct {
	*allocator.Allocator
	streams []allocator.Stream
	buffers []allocator.Buffer // by slot
	live    []bool
}

func newCachePlayer(t *trial, tr *trace.Trace, paged bool) *cachePlayer {
	p := &cachePlayer{t.allocatorWith(paged), []allocator.Stream{{}}, make([]allocator.Buffer, tr.Slots), make([]bool, tr.Slots)}
	for t.ok() && len(p.streams) < len(tr.Streams) {
		p.streams = append(p.streams, get(t, p.NewStream))
	}
	t.later(func() (err error) {
		for slot := 0; slot < len(p.live) && err == nil; slot++ {
			if p.live[slot] {
				err = p.buffers[slot].Free()
			}
		}
		return err
	})
	return p
}

func (p *cachePlayer) play(e trace.Event) (err error) {
	switch e.Op {
	case line.Alloc:
		p.buffers[e.Slot], err = p.Alloc(e.Bytes, p.streams[e.Stream])
		p.live[e.Slot] = err == nil
		return err
	case line.Free:
		p.live[e.Slot] = false
		return p.buffers[e.Slot].Free()
	case line.Record:
		return p.buffers[e.Slot].RecordStream(p.streams[e.Stream])
	case line.EmptyCache:
		return p.EmptyCache()
	}
	return p.Device().Synchronize()
}

func (p *cachePlayer) peak() (int64, string) {
	return p.Stats().ReservedBytes.All.Peak, "peak reserved"
}

func (*cachePlayer) overhead() time.Duration { return 0 }

// poolPlayer is cuMemAllocAsync, as a program gets it that sets nothing.
type poolPlayer struct {
	dev     cudaext.Device
	pool    driverpool.Pool
	streams []cudaext.Stream
	handoff cudaext.Event
	blocks  []poolBlock // by slot

	freeAtStart, leastFree int64
	sampling               time.Duration
}

type poolBlock struct {
	ptr   cudaext.Ptr // 0 if the block is empty or freed
	owner cudaext.Stream
	users []cudaext.Stream // beside the owner
}

func newPoolPlayer(t *trial, tr *trace.Trace) *poolPlayer {
	pool := capability(t, func() (driverpool.Pool, error) { return driverpool.Of(t.dev) })
	p := &poolPlayer{dev: t.dev, pool: pool, streams: []cudaext.Stream{0}, handoff: t.event(), blocks: make([]poolBlock, tr.Slots)}
	for t.ok() && len(p.streams) < len(tr.Streams) {
		p.streams = append(p.streams, t.stream())
	}
	t.do(t.dev.Synchronize) // which empties the pool
	p.freeAtStart = get(t, t.free)
	p.leastFree = p.freeAtStart
	t.later(func() (err error) {
		for slot := 0; slot < len(p.blocks) && err == nil; slot++ {
			err = p.free(&p.blocks[slot])
		}
		return errors.Join(err, t.dev.Synchronize())
	})
	return p
}

func (p *poolPlayer) play(e trace.Event) error {
	switch e.Op {
	case line.Alloc:
		return p.alloc(&p.blocks[e.Slot], e.Bytes, p.streams[e.Stream])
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

func (p *poolPlayer) alloc(b *poolBlock, size int64, s cudaext.Stream) (err error) {
	if *b = (poolBlock{owner: s}); size == 0 {
		return nil
	}
	if b.ptr, err = p.pool.AllocAsync(size, s); err != nil {
		return err
	}
	start := time.Now()
	free, _, err := p.dev.MemInfo()
	p.leastFree = min(p.leastFree, free)
	p.sampling += time.Since(start)
	return err
}

// free orders the owner after the other users, which the driver leaves to the program.
func (p *poolPlayer) free(b *poolBlock) error {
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

func (p *poolPlayer) peak() (int64, string) {
	return p.freeAtStart - p.leastFree, "largest fall in free memory, which other processes also change"
}

func (p *poolPlayer) overhead() time.Duration { return p.sampling }
