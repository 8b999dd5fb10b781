package workload

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// longestAction bounds the work on each event, since all may share one huge name.
const longestAction = 64

// FromSnapshot makes a trace of the busiest device of s.
func FromSnapshot(s *snapshot.Snapshot) (*Workload, error) {
	awake, _ := inspect.SplitSleeping(s)
	t := inspect.NewTimeline(awake, inspect.Busiest(s))
	c := &converter{
		w:        &Workload{Snapshot: s, Device: t.Device},
		timeline: t,
		builder:  trace.NewBuilder(),
		pools:    newPools(s, t),
		streams:  map[uint64]bool{},
		grown:    map[uint64]home{},
		retired:  map[uint64]int{},
		unknown:  map[snapshot.Action]int{},
	}
	if c.growables = growablesOf(s, t, c.pools); len(c.growables) > 0 || c.needsFormat2() {
		c.builder = trace.NewBuilder2()
	}
	if c.convert(); c.err != nil {
		return nil, fmt.Errorf("the history cannot be replayed: %w", c.err)
	}
	w := c.w
	w.Trace = c.builder.Finish()
	w.Trace.Departures, w.Trace.Holder, w.Trace.PyTorchRules = c.departures(), holderOf(w.Origins), w.underPyTorchRules()
	for _, d := range w.Trace.Departures {
		w.Notes = append(w.Notes, d.Message)
	}
	w.Warnings = inspect.Contradictions(s, t.Highest())
	return w, nil
}

// holderOf returns nil if no allocation has a label or a stack. Replays may call its result at once.
func holderOf(origins []*snapshot.Origin) func(id uint64) string {
	if !slices.ContainsFunc(origins, func(o *snapshot.Origin) bool { return o != nil }) {
		return nil
	}
	var mu sync.Mutex
	sites := inspect.Sites{}
	return func(id uint64) string {
		if origins[id] == nil {
			return ""
		}
		mu.Lock()
		defer mu.Unlock()
		return sites.Of(origins[id])
	}
}

// converter keeps its first error, and counts what the departures will mention.
type converter struct {
	w        *Workload
	timeline *inspect.Timeline
	builder  *trace.Builder
	pools    *pools
	streams  map[uint64]bool // those that the trace has open
	retired  map[uint64]int  // how often each was closed
	last     line.Op
	err      error

	growables map[snapshot.Addr]int64
	grown     map[uint64]home // by the ids that are theirs

	fatal                            *snapshot.Event // the failure that is replayed
	survived, emptied, moved, asleep int
	unknown                          map[snapshot.Action]int
}

func (c *converter) add(l line.Line) {
	if c.err == nil {
		c.last, c.err = l.Op, c.builder.AddLine(l)
	}
}

func (c *converter) alloc(size int64, stream snapshot.Stream, origin *snapshot.Origin, pool poolID, graph bool) (id uint64) {
	return c.request(line.Line{Op: line.Alloc, Bytes: size, Stream: uint64(stream)}, origin, pool, graph)
}

func (c *converter) request(l line.Line, origin *snapshot.Origin, pool poolID, graph bool) (id uint64) {
	l.ID = uint64(len(c.w.Origins))
	c.w.Origins, c.streams[l.Stream] = append(c.w.Origins, origin), l.Stream != 0
	if pool == (poolID{}) {
		c.add(l)
	} else {
		c.allocIn(pool, graph, l)
	}
	return l.ID
}

// retire has the stream's work complete at once: the history has the moment at which it had.
func (c *converter) retire(stream uint64) {
	if c.streams[stream] {
		delete(c.streams, stream)
		c.retired[stream]++
		c.add(line.Line{Op: line.Retire, Stream: stream})
		c.add(line.Line{Op: line.Done, Stream: stream, ID: 1})
		c.add(line.Line{Op: line.Waited})
	}
}

func (c *converter) convert() {
	events, lives := c.timeline.Events, c.timeline.Lives
	var ending []int32 // indexes into lives, in the order that they end
	for i, life := range lives {
		if int(life.Done) < len(events) {
			ending = append(ending, int32(i))
		}
	}
	slices.SortFunc(ending, func(a, b int32) int { return cmp.Compare(lives[a].Done, lives[b].Done) })

	c.fillGraphPools()
	fatal := inspect.FatalFailure(events)
	ids := make([]uint64, 0, len(lives))
	for i := inspect.Before; i <= len(events) && c.err == nil; i++ {
		for ; len(ending) > 0 && int(lives[ending[0]].Done) == i; ending = ending[1:] {
			if id, next := ids[ending[0]], len(ids); next < len(lives) && c.resizes(id, lives[ending[0]], lives[next]) {
				c.add(line.Line{Op: line.Resize, ID: id, Bytes: lives[next].Requested})
				ids = append(ids, id)
			} else {
				c.add(line.Line{Op: line.Free, ID: id})
			}
		}
		for len(ids) < len(lives) && int(lives[len(ids)].Born) == i {
			life := lives[len(ids)]
			if pool, graph := c.poolOf(life.Addr, i); c.growables[life.Addr] > 0 && !graph && !c.pools.open[pool].isGraph() {
				ids = append(ids, c.newGrowable(life, pool))
			} else {
				ids = append(ids, c.alloc(life.Requested, life.Stream, life.Origin, pool, graph))
			}
		}
		if i == inspect.Before || i == len(events) {
			continue
		}
		switch e := &events[i]; e.Action {
		case snapshot.Alloc, snapshot.FreeRequested, snapshot.FreeCompleted: // among the lives
		case snapshot.SegmentAlloc, snapshot.SegmentMap, "snapshot": // the replay grows by itself
		case "annotate": // it takes no memory
		case inspect.WhileAsleep:
			c.asleep++
		case snapshot.StreamRetired:
			c.retire(uint64(e.Stream))
		case snapshot.PoolReleased:
			c.closePool(e.Pool)
		case snapshot.SegmentFree, snapshot.SegmentUnmap:
			c.release(i)
		case snapshot.Step:
			c.add(line.Line{Op: line.Step})
		case snapshot.OutOfMemory:
			if i == fatal {
				c.fatal = e
				var pool poolID
				var graph bool
				if c.pools.inEvent {
					pool, graph = c.poolOf(0, i)
				}
				c.add(line.Line{Op: line.Free, ID: c.alloc(min(e.Size, line.MaxBytes), e.Stream, e.Origin, pool, graph)})
			} else {
				c.survived++
			}
		default:
			c.unknown[e.Action[:min(len(e.Action), longestAction)]]++
		}
	}
	if c.last != 0 && c.last != line.Step {
		c.add(line.Line{Op: line.Step})
	}
}

// release turns a run of releases, at its last event, into emptying the cache. A history
// does not say who asked, except that a failure right after it was the allocator's own try.
func (c *converter) release(i int) {
	events := c.timeline.Events
	var next snapshot.Action
	if i+1 < len(events) {
		next = events[i+1].Action
	}
	if !c.w.Snapshot.Native { // PyTorch releases nothing of a private pool that is in use
		c.closePool(events[i].Pool)
	}
	switch {
	case c.w.Snapshot.Native && c.last == line.Close && c.pools.open[events[i].Pool] == nil && events[i].Pool != poolID{}: // which releases that pool alone
	case c.w.Snapshot.Native && events[i].Action == snapshot.SegmentUnmap:
		c.moved++ // we also unmap whenever a page has moved
	case next != snapshot.SegmentFree && next != snapshot.SegmentUnmap && next != snapshot.OutOfMemory:
		c.emptied++
		c.add(line.Line{Op: line.EmptyCache})
	}
}
