package pinned

import (
	"math/bits"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/units"
)

// All that is in this file runs under mu.

const (
	alignment    = 512
	pageSize     = 4 * units.KiB
	largestSmall = 128 * units.KiB // small buffers share segments, and leave little at the end of one
	smallSegment = 2 * units.MiB
	maxSize      = units.PiB // leaves room to round
)

type (
	block = blocks.Block[state]
	pool  = blocks.Pool[state]
)

// state is what the allocator knows of a taken block.
type state struct {
	generation uint64 // rises at each free
	live       bool
	uses       int // copies that are being queued or may be pending, and graphs
}

type segment struct {
	memory []byte
	pool   *pool
}

func segmentOf(b *block) *segment { return b.Segment().Owner.(*segment) }

// spare returns how much of a segment a buffer may leave idle. That part cannot be released while
// the buffer lives, so it is kept to a twentieth of what the limit still allows after the buffer.
func (a *Allocator) spare(size int64) int64 {
	return max((a.limit-a.active.Current()-size)/20, pageSize)
}

// segmentSize returns the size of a new segment for a buffer, in whole pages. A large buffer gets
// no more than it needs, unless it has just outgrown an idle block. Then it gets up to an
// eighth more, so that the next one fits even if it is a little larger again.
func (a *Allocator) segmentSize(size int64) int64 {
	size = units.RoundUp(size, alignment)
	most := size + a.spare(size)
	if size <= largestSmall {
		return units.RoundUp(min(smallSegment, most)/size*size, pageSize)
	}
	if b := a.large.BestFit(size - size/8); b != nil && b.Size() < size {
		size = min(units.RoundUp(size, 1<<(bits.Len64(uint64(size))-4)), most)
	}
	return units.RoundUp(size, pageSize)
}

// wasteful reports whether a buffer would keep too much of an idle segment from being released.
// Releasing it instead waits for the device, so an allocator that often has to splits it after all.
func (a *Allocator) wasteful(fit *block, size int64) bool {
	const firstReleases, allocationsPerRelease = 4, 100
	return fit.Whole() && fit.Pool() != a.reserve && fit.Size()-size > a.spare(size) &&
		a.forcedReleases < firstReleases+(a.stats.Hits+a.stats.Misses)/allocationsPerRelease
}

func (a *Allocator) poolFor(size int64) *pool {
	if size <= largestSmall {
		return a.small
	}
	return a.large
}

// room returns the size of the largest segment that the limit allows.
func (a *Allocator) room() int64 {
	return (a.limit - a.reserved.Current()) / pageSize * pageSize
}

// held returns the bytes that are freed and not yet idle.
func (a *Allocator) held() int64 {
	return a.active.Current() - a.allocated.Current()
}

func (a *Allocator) addSegment(memory []byte, p *pool) {
	size := int64(len(memory))
	b := a.space.Add(a.nextAddr, size)
	a.nextAddr += blocks.Addr(size)
	b.Segment().Owner = &segment{memory, p}
	p.Put(b)
	a.reserved.Add(size)
	a.segments.Add(1)
}

// take cuts a buffer from the first of the pools that has room. As a last resort it may be wasteful.
func (a *Allocator) take(size int64, lastResort bool, pools ...*pool) (Buffer, bool) {
	rounded := units.RoundUp(size, alignment)
	for _, p := range pools {
		if fit := p.BestFit(rounded); fit != nil && (lastResort || !a.wasteful(fit, rounded)) {
			b := p.Take(fit, rounded)
			b.Data.live = true
			a.requested.Add(size)
			a.allocated.Add(rounded)
			a.active.Add(rounded)
			a.buffers.Add(1)
			return Buffer{a, b, b.Data.generation, size}, true
		}
	}
	return Buffer{}, false
}

func (a *Allocator) endUse(b *block) {
	b.Data.uses--
	a.cacheIfUnused(b)
}

// holds is a set of blocks, each with one use counted for it.
type holds map[*block]struct{}

func (h holds) add(b *block) {
	if _, held := h[b]; !held {
		h[b] = struct{}{}
		b.Data.uses++
	}
}

func (a *Allocator) endUses(h holds) {
	for b := range h {
		a.endUse(b)
	}
}

func (a *Allocator) cacheIfUnused(b *block) {
	if !b.Data.live && b.Data.uses == 0 {
		a.active.Sub(b.Size())
		segmentOf(b).pool.Put(b)
	}
}

// takeIdleSegments takes the segments that are all idle.
func takeIdleSegments(pools []*pool) (idle []*block) {
	for _, p := range pools {
		for b := range p.Descending() {
			if b.Whole() {
				idle = append(idle, p.Take(b, b.Size()))
			}
		}
	}
	return idle
}
