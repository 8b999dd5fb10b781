package report

import (
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// replays is a [source] that plays a trace again, and looks at the allocator on the way.
type replays struct {
	trace       *trace.Trace
	real, roomy replay.Config
	stopped     int // the point at which real fails and roomy takes over, or 0
}

func (*replays) overhead() int { return 20 }

func (s *replays) visit(places []place, see func(place, func() state)) error {
	places = slices.Compact(slices.SortedFunc(slices.Values(places), place.compare))
	played := len(places)
	if s.stopped > 0 {
		played, _ = slices.BinarySearchFunc(places, place{at: s.stopped}, place.compare)
	}
	if err := s.play(s.real, places[:played], see); err != nil {
		return err
	}
	return s.play(s.roomy, places[played:], see)
}

// play takes places in order, of which only the last may be final.
func (s *replays) play(cfg replay.Config, places []place, see func(place, func() state)) error {
	if len(places) == 0 {
		return nil
	}
	w := watcher{born: map[snapshot.Addr]kind{}, origins: map[kind]*snapshot.Origin{}}
	if s.trace.Steps > 0 {
		w.step = 1
	}
	reach := func(at place) {
		if len(places) > 0 && places[0] == at {
			see(at, w.take)
			places = places[1:]
		}
	}
	cfg.Initially = func(a *allocator.Allocator) {
		w.allocator = a
		reach(place{at: 0})
	}
	cfg.Finally = func(*allocator.Allocator) error {
		reach(place{s.stopped, true})
		return nil
	}
	_, err := replay.Run(s.trace, cfg, func(e replay.Entry) {
		w.follow(e)
		reach(place{at: e.Index + 1})
	})
	return err
}

// watcher names the blocks of a replay, which have no stacks, by their size and step.
type watcher struct {
	allocator *allocator.Allocator
	step      int // 0 if the trace has none
	born      map[snapshot.Addr]kind
	origins   map[kind]*snapshot.Origin
}

// kind is what the blocks of one holder have in common.
type kind struct {
	step     int
	growable bool
	size     int64
}

func (w *watcher) follow(e replay.Entry) {
	switch e.Op {
	case line.Step:
		w.step++
	case line.Alloc, line.Growable:
		w.born[snapshot.Addr(e.Address)] = kind{step: w.step, growable: e.Op == line.Growable}
	}
}

func (w *watcher) take() state {
	file, overflow := inspect.SplitOverflow(&snapshot.Snapshot{Segments: w.allocator.Snapshot().Segments})
	file, sleeping := inspect.SplitSleeping(file)
	for _, segment := range file.Segments {
		for i, b := range segment.Blocks {
			if b.State != snapshot.Idle {
				segment.Blocks[i].Origin = w.originOf(b)
			}
		}
	}
	s := stateOf(file.Segments)
	if overflow != nil {
		s.onHost = overflow.Allocated
	}
	if sleeping != nil {
		s.asleep = sleeping.Allocated
	}
	return s
}

func (w *watcher) originOf(b snapshot.Block) *snapshot.Origin {
	key := w.born[b.Addr] // unknown if guard bytes moved the address
	if !key.growable {
		key.size = b.Requested
	}
	if w.origins[key] == nil {
		label := "buffers of " + units.Format(b.Requested)
		if key.growable {
			label = "growable buffers"
		}
		if key.step > 0 {
			label += fmt.Sprint(" from step ", key.step)
		}
		w.origins[key] = &snapshot.Origin{Label: label}
	}
	return w.origins[key]
}
