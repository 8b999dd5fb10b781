package report

import (
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// replays is a [source] that plays a trace again, and looks at the allocator on the way.
// A look merges the small blocks that wait for reuse, so after the first one of a visit, small
// buffers may lie elsewhere than in the replay that gave the chart.
type replays struct {
	trace       *trace.Trace
	real, roomy replay.Config
	stopped     int // the point at which real fails and roomy takes over, or 0
	tracker     *tracker
}

func (*replays) overhead() int { return 20 }

func (s *replays) lives() []life { return s.tracker.lives }

// settle passes the further lines of a call, all of whose buffers came with its first.
func (s *replays) settle(at int) int {
	for at < len(s.trace.Events) && s.trace.Events[at].Flags&line.Also != 0 {
		at++
	}
	return at
}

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
	w := watcher{born: map[snapshot.Addr]birth{}, origins: map[kind]*snapshot.Origin{}}
	if s.trace.Steps > 0 {
		w.step = 1
	}
	reach := func(at place) {
		if len(places) > 0 && places[0] == at {
			see(at, func() state { return s.stateAt(at, &w) })
			places = places[1:]
		}
	}
	cfg.Initially = func(a *allocator.Allocator) {
		w.allocator = a
		if slices.ContainsFunc(a.Settings(), func(s allocator.Setting) bool { return s.Key == "debug" && s.Value == "True" }) {
			w.guard = ledger.DriverAlignment
		}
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

func (s *replays) stateAt(at place, w *watcher) state {
	taken := w.take(s.tracker)
	if taken.roomy = s.stopped > 0 && at.at >= s.stopped && !at.final; taken.roomy {
		for i := range taken.segments {
			segment := &taken.segments[i]
			segment.Blocks = slices.DeleteFunc(segment.Blocks, func(b snapshot.Block) bool { return b.State == snapshot.Idle })
		}
	}
	return taken
}

// watcher names the blocks of a replay, which have no stacks, by their size and step.
type watcher struct {
	allocator *allocator.Allocator
	step      int           // 0 if the trace has none
	guard     snapshot.Addr // between a block and its buffer
	born      map[snapshot.Addr]birth
	origins   map[kind]*snapshot.Origin
}

// birth is of the latest buffer in a block.
type birth struct {
	kind
	event int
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
	case line.Alloc:
		w.born[snapshot.Addr(e.Address)-w.guard] = birth{kind{step: w.step}, e.Index}
	case line.Growable:
		w.born[snapshot.Addr(e.Address)] = birth{kind{step: w.step, growable: true}, e.Index}
	}
}

func (w *watcher) take(lives *tracker) state {
	file, overflow := inspect.SplitOverflow(&snapshot.Snapshot{Segments: w.allocator.Snapshot().Segments})
	file, sleeping := inspect.SplitSleeping(file)
	lifeAt := map[snapshot.Addr]int{}
	for _, segment := range file.Segments {
		for i, b := range segment.Blocks {
			if b.State != snapshot.Idle {
				segment.Blocks[i].Origin = w.originOf(b)
				if born, known := w.born[b.Addr]; known {
					lifeAt[b.Addr] = lives.number(born.event)
				}
			}
		}
	}
	s := stateOf(file.Segments, lifeAt)
	if overflow != nil {
		s.onHost = overflow.Allocated
	}
	if sleeping != nil {
		s.asleep = sleeping.Allocated
	}
	return s
}

func (w *watcher) originOf(b snapshot.Block) *snapshot.Origin {
	key := w.born[b.Addr].kind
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
