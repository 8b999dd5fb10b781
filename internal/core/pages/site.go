package pages

import (
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/units"
)

// siteCandidates bounds the free blocks that a miss looks at for a hole beside them.
const siteCandidates = 32

// site is where a request will go: a hole, and the free blocks beside it that make up
// the rest. All are claimed.
type site struct {
	hole, before, after *heap.Block
	missing             int64 // the bytes of pages that it takes
	gap                 int64 // the start of the hole, which is left free
	holeSize            int64 // without the gap
	region              blocks.Addr
}

// siteAt returns the cheapest way to use a hole for size bytes, if there is one.
func siteAt(c *heap.Cache, hole *heap.Block, size int64) (s site, ok bool) {
	if !c.IsHole(hole) {
		return s, false
	}
	free := func(b *heap.Block) (*heap.Block, int64) {
		if !c.IsFree(b) {
			return nil, 0
		}
		return b, b.Size()
	}
	before, beforeSize := free(hole.Prev())
	after, afterSize := free(hole.Next())
	s = site{hole: hole, before: before, missing: size - beforeSize}
	if afterSize > beforeSize {
		s = site{hole: hole, after: after, missing: size - afterSize}
	}
	if s.missing <= hole.Size() {
		return s, s.missing > 0 // a block that fits by itself was refused for a limit
	}
	return site{hole: hole, before: before, after: after, missing: hole.Size()}, beforeSize+hole.Size()+afterSize >= size
}

// claimSite finds the hole that needs the fewest pages, or reports that the cache has
// none large enough.
func claimSite(v heap.Claim, r *heap.Request, unit int64) (best site, found bool) {
	c, whole := r.Cache, units.RoundUp(r.Size, unit)
	consider := func(hole *heap.Block) {
		if s, ok := siteAt(c, hole, r.Size); ok && (!found || s.missing < best.missing) {
			best, found = s, true
		}
	}
	consider(c.Holes().BestFit(whole))
	looked := 0
	for free := range c.Free().Descending() {
		consider(free.Next())
		consider(free.Prev())
		looked++
		if looked == siteCandidates {
			break
		}
	}
	if isGrowing(c, r.Size) && (!found || best.missing > r.Size/2) {
		// It has to move as a whole. With room on both sides, one neighbour cannot force that again.
		if hole := c.Holes().BestFit(3 * whole); hole != nil {
			best, found = site{hole: hole, missing: r.Size, gap: whole}, true
		}
	}
	if !found {
		if hole := c.Unowned().Holes().BestFit(whole); hole != nil {
			v.TakeOver(c, hole)
			consider(hole)
		}
	}
	if found {
		best = best.claim(v)
	}
	return best, found
}

func (s site) claim(v heap.Claim) site {
	for _, b := range append(s.neighbours(), s.hole) {
		v.Take(b)
	}
	s.holeSize, s.region = s.hole.Size()-s.gap, s.hole.Segment().Addr()
	return s
}

// isGrowing reports whether a request of many pages has just outgrown a free block.
func isGrowing(c *heap.Cache, size int64) bool {
	const large, nearly = 16 * leastPage, 16 // within a sixteenth
	return size >= large && c.Free().BestFit(size-size/nearly) != nil
}

func (s site) neighbours() []*heap.Block {
	return slices.DeleteFunc([]*heap.Block{s.before, s.after}, func(b *heap.Block) bool { return b == nil })
}

// narrow gives back all of the hole but size bytes beside a neighbour.
func (s *site) narrow(v heap.Claim, size int64) {
	from := s.hole.Addr() + blocks.Addr(s.gap)
	if s.after != nil {
		from = s.hole.End() - blocks.Addr(size)
	}
	s.hole = v.Narrow(s.hole, from, size)
}
