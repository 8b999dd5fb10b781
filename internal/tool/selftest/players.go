package selftest

import (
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

// poolPlayer is cuMemAllocAsync, as a program gets it that sets nothing. The pool's release
// threshold stays 0, so it gives its idle memory back at the wait that ends each step.
type poolPlayer struct {
	*driverpool.Player
	dev cudaext.Device

	freeAtStart, leastFree int64
	sampling               time.Duration
}

func newPoolPlayer(t *trial, tr *trace.Trace) *poolPlayer {
	pool := capability(t, func() (driverpool.Pool, error) { return driverpool.Of(t.dev) })
	streams := []cudaext.Stream{0}
	for t.ok() && len(streams) < len(tr.Streams) {
		streams = append(streams, t.stream())
	}
	p := &poolPlayer{Player: driverpool.NewPlayer(t.dev, pool, tr, streams, t.event()), dev: t.dev}
	t.do(t.dev.Synchronize) // which empties the pool
	p.freeAtStart = get(t, t.free)
	p.leastFree = p.freeAtStart
	t.later(p.FreeAll)
	return p
}

func (p *poolPlayer) play(e trace.Event) error {
	if err := p.Play(e); err != nil || e.Op != line.Alloc {
		return err
	}
	start := time.Now()
	free, _, err := p.dev.MemInfo()
	p.leastFree = min(p.leastFree, free)
	p.sampling += time.Since(start)
	return err
}

func (p *poolPlayer) peak() (int64, string) {
	return p.freeAtStart - p.leastFree, "largest fall in free memory, which other processes also change"
}

func (p *poolPlayer) overhead() time.Duration { return p.sampling }
