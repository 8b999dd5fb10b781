package workload

import (
	"strings"

	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// growablesOf returns the greatest length of the growable buffers at each address. A history has a resize
// as a free and an allocation, and on segments each of those would reserve a new one. It does not name
// such buffers, but where the policy is segments, nothing else has pages.
func growablesOf(s *snapshot.Snapshot, t *inspect.Timeline, p *pools) map[snapshot.Addr]int64 {
	if !s.Native {
		return nil
	}
	paged, pagesByDefault := map[snapshot.Addr]bool{}, s.ChangedToPages || strings.Contains(s.Conf, settings.PagesPolicy)
	onSegments := func(id poolID) bool {
		listed, known := p.listed[id]
		return id == poolID{} && !pagesByDefault || known && !listed.Pages && !listed.Graph
	}
	for _, segment := range t.Final {
		paged[segment.Addr] = segment.Expandable && !segment.OnHost && onSegments(segment.Pool)
	}
	for _, e := range t.Events {
		if e.Action == snapshot.SegmentMap && !e.OnHost && onSegments(e.Pool) {
			paged[e.Addr] = true
		}
	}
	for _, e := range t.Events {
		if e.Action == snapshot.SegmentAlloc { // the driver used the address again
			delete(paged, e.Addr)
		}
	}
	longest := map[snapshot.Addr]int64{}
	for _, life := range t.Lives {
		if paged[life.Addr] {
			longest[life.Addr] = max(longest[life.Addr], life.Requested)
		}
	}
	return longest
}

// home is where a growable buffer was made.
type home struct {
	id      poolID
	pool    *pool // or nil
	retired int   // of its stream, until then
}

// resizes reports whether next is what ended, the buffer of this id, became by a resize. Once the trace
// has closed its pool or retired its stream, it cannot grow, so next is another buffer.
func (c *converter) resizes(id uint64, ended, next inspect.Life) bool {
	h, grown := c.grown[id]
	return grown && h.pool == c.pools.open[h.id] && h.retired == c.retired[uint64(ended.Stream)] &&
		next.Addr == ended.Addr && next.Born == ended.Done+1 && next.Stream == ended.Stream
}

func (c *converter) newGrowable(life inspect.Life, pool poolID) (id uint64) {
	id = c.request(line.Line{Op: line.Growable, Bytes: c.growables[life.Addr], Stream: uint64(life.Stream)}, life.Origin, pool, false)
	c.grown[id] = home{pool, c.pools.open[pool], c.retired[uint64(life.Stream)]}
	c.add(line.Line{Op: line.Resize, ID: id, Bytes: life.Requested})
	return id
}
