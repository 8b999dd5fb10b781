package workload

import (
	"slices"
	"sort"

	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

type poolID = [2]int64

// standIn takes the place of the default stream in a graph's pool, since that cannot be captured.
const standIn = snapshot.Stream(1<<64 - 1)

// pools is what a snapshot says of its private pools, and which of them the trace has open.
type pools struct {
	listed  map[poolID]snapshot.Pool
	private []privateSegment // those at the end, by address
	inEvent bool             // events name their pools
	open    map[poolID]*pool
	opened  uint64
	// captured counts allocations for graphs, and kept is their memory from before the history.
	captured int
	kept     int64
}

type privateSegment struct {
	snapshot.Segment
	born  int   // the event that allocated it, or inspect.Before
	added int64 // bytes that came during the history
}

type pool struct {
	number uint64
	graph  bool
}

func (p *pool) isGraph() bool { return p != nil && p.graph }

func newPools(s *snapshot.Snapshot, t *inspect.Timeline) *pools {
	p := &pools{listed: map[poolID]snapshot.Pool{}, open: map[poolID]*pool{}}
	for _, listed := range s.Pools {
		p.listed[listed.ID] = listed
	}
	for _, segment := range t.Final {
		if segment.Pool != (poolID{}) && !segment.OnHost {
			p.private = append(p.private, privateSegment{segment, inspect.Before, 0})
		}
	}
	for i, e := range t.Events {
		p.inEvent = p.inEvent || e.Action == snapshot.Alloc && e.Pool != poolID{} && !e.OnHost
		if growth := inspect.Growth(e); growth == 0 {
			continue
		} else if segment := p.segmentAt(e.Addr); segment != nil && e.Action == snapshot.SegmentAlloc {
			segment.born, segment.added = i, segment.Size
		} else if segment != nil && segment.Expandable {
			segment.added += growth
		}
	}
	return p
}

func (p *pools) segmentAt(addr snapshot.Addr) *privateSegment {
	i := sort.Search(len(p.private), func(i int) bool { return p.private[i].Addr > addr }) - 1
	if i < 0 || addr-p.private[i].Addr >= snapshot.Addr(p.private[i].Size) {
		return nil
	}
	return &p.private[i]
}

// needsFormat2 reports whether the history has pools or retired streams.
func (c *converter) needsFormat2() bool {
	return len(c.pools.private) > 0 || c.pools.inEvent ||
		slices.ContainsFunc(c.timeline.Events, func(e snapshot.Event) bool { return e.Action == snapshot.StreamRetired })
}

// poolOf returns the pool of an allocation, and whether a graph keeps that pool's memory. Older
// files name only the pools of the segments that last to the end.
func (c *converter) poolOf(addr snapshot.Addr, born int) (id poolID, graph bool) {
	if events := c.timeline.Events; c.pools.inEvent && born != inspect.Before && born < len(events) {
		e := &events[born]
		if e.OnHost {
			return poolID{}, false
		}
		return e.Pool, e.Graph || !c.w.Snapshot.Native
	}
	if segment := c.pools.segmentAt(addr); segment != nil && born >= segment.born {
		return segment.Pool, c.isGraph(segment.Pool)
	}
	return poolID{}, false
}

// isGraph is true of all PyTorch's private pools, which keep their memory while they are in use.
func (c *converter) isGraph(id poolID) bool {
	listed, known := c.pools.listed[id]
	return !known || listed.Graph
}

// allocIn adds an allocation to a pool. One for a graph gets a capture to itself.
func (c *converter) allocIn(id poolID, graph bool, l line.Line) {
	p := c.pools.open[id]
	if p == nil {
		c.pools.opened++
		p = &pool{number: c.pools.opened}
		c.pools.open[id] = p
		opening := line.Line{Op: line.Pool, Scope: p.number}
		if listed, known := c.pools.listed[id]; known {
			if opening.Text, opening.Flags = listed.Label, line.Segments; listed.Pages {
				opening.Flags = line.Pages
			}
		}
		c.add(opening)
	}
	if l.Scope, p.graph = p.number, p.graph || graph; !p.graph {
		c.add(l)
		return
	}
	if c.pools.captured++; l.Stream == 0 {
		l.Stream = uint64(standIn)
	}
	c.add(line.Line{Op: line.Capture, Scope: p.number, Stream: l.Stream})
	c.add(l)
	c.add(line.Line{Op: line.EndCapture, Stream: l.Stream})
}

func (c *converter) closePool(id poolID) {
	if p := c.pools.open[id]; p != nil {
		c.add(line.Line{Op: line.Close, Scope: p.number})
		delete(c.pools.open, id)
	}
}

// fillGraphPools allocates and frees what graphs had before the history began. Unlike a cache, that
// takes room whether or not it is used.
func (c *converter) fillGraphPools() {
	var ids []uint64
	for _, segment := range c.pools.private {
		size := min(segment.Size, segment.Size-segment.added)
		if size <= 0 || !c.isGraph(segment.Pool) {
			continue
		}
		c.pools.kept += size
		pieces := []int64{min(size, line.MaxBytes)}
		if segment.Small && !segment.Expandable { // which no one request fills
			pieces = []int64{min(size/2, units.MiB), min(size/2, units.MiB)}
		}
		for _, piece := range pieces {
			ids = append(ids, c.alloc(piece, segment.Stream, nil, segment.Pool, true))
		}
	}
	for _, id := range ids {
		c.add(line.Line{Op: line.Free, ID: id})
	}
}
