package heap

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/offheap"
	"github.com/cualloc/cualloc/internal/seal"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	// assumedHostMemory stands in where the system does not say.
	assumedHostMemory = 32 * units.GiB
	// sharedChunk is the most that the copies of small blocks share, and so that one of them pins.
	sharedChunk = 2 * units.MiB
)

// saved is the contents of a block of a sleeping pool. It holds its chunk while its arena lists it,
// and so does whoever copies it.
type saved struct {
	start        cudaext.Ptr
	size, offset int64
	chunk        *chunk
}

// chunk counts in full as saved bytes while an arena lists any copy in it.
type chunk struct {
	offheap.Chunk
	listed int
}

// save copies to the host what must survive. It needs waits.
func (h *Heap) save(a *Arena, keepContents bool) error {
	h.mu.Lock()
	others := h.savedBytes
	a.saved, a.discarded = map[blocks.Addr]*saved{}, !keepContents
	if keepContents {
		h.listToSave(a)
	}
	all, total := a.holdSaved(), h.savedBytes-others
	h.mu.Unlock()
	defer letGo(all)

	if limit := h.sleepLimit(others); total > limit-others {
		return fmt.Errorf("%w: its %s and the %s of other pools would pass %s, which is %s", ErrSleepLimit,
			units.Format(total), units.Format(others), settings.KeySleepLimit, units.Format(limit))
	}
	return Failed("copying to the host", h.copyEach(all, func(p cudaext.Ptr, bytes []byte) error { return h.device.CopyToHost(bytes, p, 0) }))
}

// listToSave needs mu.
func (h *Heap) listToSave(a *Arena) {
	c := new(chunk)
	for _, segment := range a.Segments() {
		for b := segment.First(); b != nil; b = b.Next() {
			// A graph may read a pending block, or a free one of its own pool.
			if b.Data.Active() || a.Graph && CacheOf(b).IsFree(b) {
				if c.Size+b.Size() > sharedChunk {
					c = new(chunk)
				}
				a.saved[b.Addr()] = &saved{cudaext.Ptr(b.Addr()), b.Size(), c.Size, c}
				before := c.Footprint()
				c.Hold()
				c.listed++
				c.Size += b.Size()
				h.savedBytes += c.Footprint() - before
			}
		}
	}
}

// holdSaved returns the arena's, by address, which stay until letGo. It needs mu.
func (a *Arena) holdSaved() []*saved {
	all := slices.SortedFunc(maps.Values(a.saved), func(x, y *saved) int { return cmp.Compare(x.start, y.start) })
	for _, s := range all {
		s.chunk.Hold()
	}
	return all
}

func letGo(all []*saved) {
	for _, s := range all {
		if s.chunk.Drop() {
			s.chunk.Unmap()
		}
	}
}

// copyEach needs waits.
func (h *Heap) copyEach(all []*saved, move func(cudaext.Ptr, []byte) error) error {
	if sim, ok := seal.Inner(&h.device).(interface{ HoldsBytes() bool }); ok && !sim.HoldsBytes() {
		return nil
	}
	for _, s := range all {
		memory, err := s.chunk.Map()
		if err == nil {
			err = move(s.start, memory[s.offset:s.offset+s.size])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sleepLimit returns the most that may be saved in all, of which so much is already.
func (h *Heap) sleepLimit(saved int64) int64 {
	if limit := h.Settings().SleepHostLimit; limit != settings.AutoSleepLimit {
		return limit
	}
	limit := hostMemory() / 2
	// Running out of host memory would end the program.
	if available, err := h.device.HostAvailable(); err == nil {
		limit = min(limit, saved+available)
	}
	return limit
}

// dropSaved forgets the bytes of a block that has become free, unless a graph may read them. It needs mu.
func (h *Heap) dropSaved(a *Arena, b *Block) {
	if s := a.saved[b.Addr()]; s != nil && !a.Graph {
		h.forgetSaved(a, s)
	}
}

// keepSaved forgets all other bytes. It needs mu.
func (h *Heap) keepSaved(a *Arena, keep func(blocks.Addr) bool) {
	for addr, s := range a.saved {
		if !keep(addr) {
			h.forgetSaved(a, s)
		}
	}
}

func (h *Heap) forgetSaved(a *Arena, s *saved) {
	s.chunk.listed--
	if s.chunk.listed == 0 {
		h.savedBytes -= s.chunk.Footprint()
	}
	delete(a.saved, blocks.Addr(s.start))
	if s.chunk.Drop() {
		go s.chunk.Unmap() // hits must not wait for it
	}
}
