package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/advice"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
)

// OfTrace replays t, past the failures that its run got past. Running out of memory gives
// a page, not an error.
func OfTrace(name string, t *trace.Trace, cfg replay.Config) (*Page, error) {
	cfg.GoOn = true
	line, p := newTimeline(len(t.Events)), &Page{Name: plain(name)}
	line.add(0, 0)
	first := cfg
	first.Finally = func(a *allocator.Allocator) error {
		p.Source = describeReplay(t, cfg, a.Settings())
		return nil
	}
	meter, from := granted{events: t.Events}, &replays{trace: t, tracker: newTracker(t)}
	r, err := replay.Run(t, first, func(e replay.Entry) {
		live, grown := meter.live(e)
		line.follow(e.Op, e.Reserved, live)
		from.tracker.follow(e, grown)
	})
	if err != nil {
		return nil, err
	}
	cfg.Logger = nil // the first replay gave the warnings
	from.real = cfg
	if r.OOM != nil {
		if err := p.continuePast(r, from, line); err != nil {
			return nil, err
		}
	}
	line.Ceiling = ceiling(r)

	marks := peakLandmarks(from, line)
	if r.OOM == nil {
		marks = append(marks, landmark{Name: "End", Title: "At the end", place: place{at: line.Points - 1}})
	}
	marks, earlier := p.withFailures(marks, len(r.Failures), func(i int) (place, string) {
		f := r.Failures[i]
		return place{f.Event + 1, f.OOM == r.OOM}, units.Format(f.OOM.Requested) + " was requested. This is what was left once the allocator had released all it could."
	})
	states, err := p.draw(from, line, marks, earlier)
	if err != nil {
		return nil, err
	}

	p.showPeaks(line)
	if n := len(r.Failures); n > 0 {
		p.showRequest(r.Failures[n-1].OOM.Requested, line, marks[0].place)
		if err := p.explainError(t, *r, states[marks[0].place]); err != nil {
			return nil, err
		}
	} else {
		p.diagnose(line, states[fullest(from, line)])
	}
	p.showOverflow(r.Stats.Overflow.ReservedBytes.Peak)
	for _, d := range r.Departures {
		p.Departures = append(p.Departures, d.Message)
	}
	p.noteChange(r.Stats.ChangedToPages)
	p.note(r.Refusals > 0, "A quota refused %s, as in the run.", text.Count(r.Refusals, "request"))
	p.note(true, "A trace has no stacks, so a holder is the buffers of one size from one step.")
	return p, nil
}

// ceiling is what the allocator could reserve. Only a failure tells of limits.
func ceiling(r *replay.Result) int64 {
	if len(r.Failures) == 0 {
		return r.Config.Capacity - r.Config.Outside
	}
	return advice.AvailableAt(r.Failures[len(r.Failures)-1].OOM)
}

func (t *timeline) follow(op line.Op, reserved, live int64) {
	if t.add(reserved, live); op == line.Step {
		t.endStep()
	}
}

// continuePast adds what a failed trace would have asked for, as a replay with room finds it.
func (p *Page) continuePast(failed *replay.Result, s *replays, line *timeline) (err error) {
	s.stopped, line.Stopped = line.Points, line.Points
	if s.roomy, err = advice.WithoutLimits(s.real); err != nil {
		return err
	}
	s.roomy.Capacity, s.roomy.Outside = replay.MaxCapacity, 0
	meter := granted{events: s.trace.Events}
	rest, err := replay.Run(s.trace, s.roomy, func(e replay.Entry) {
		if live, grown := meter.live(e); e.Index >= failed.Events {
			line.follow(e.Op, 0, live)
			s.tracker.follow(e, grown)
		}
	})
	if err != nil {
		return err
	}
	p.note(rest.OOM != nil, "Even with room, the replay fails at %s, so the chart ends there.", line.describe(line.Points))
	if line.Points == line.Stopped { // the failure needs its point
		line.add(0, 0)
	}
	return nil
}

func describeReplay(t *trace.Trace, cfg replay.Config, all []allocator.Setting) string {
	var made []string
	for _, s := range all {
		// Replay sets oversubscribe for itself, and no decision changes by it.
		if s.Source != settings.SourceDefault && s.Key != "oversubscribe" {
			made = append(made, s.Key+":"+s.Value)
		}
	}
	source := fmt.Sprintf("A trace of %s, replayed on a simulated device of %s", text.Count(len(t.Events), "event"), units.Format(cfg.Capacity))
	if cfg.Outside > 0 {
		source += fmt.Sprintf(" (%s held by others)", units.Format(cfg.Outside))
	}
	return source + " with " + plain(cmp.Or(strings.Join(made, ","), "the default settings")) + "."
}
