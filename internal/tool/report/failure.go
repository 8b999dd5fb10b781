package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/advice"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

const wentOn = ", but the program went on"

func isNewRequest(e trace.Event) bool {
	return e.Op == line.Alloc && e.Flags&(line.Also|line.Failed) == 0
}

// explainError gives the allocator's own diagnosis of a replay's last failure, with advice on the whole trace.
func (p *Page) explainError(t *trace.Trace, failed replay.Result, s state) error {
	last, stopped := failed.Failures[len(failed.Failures)-1], failed.OOM != nil
	failed.OOM, failed.Events = last.OOM, last.Event
	a, err := advice.Of(&workload.Workload{Trace: t}, &failed)
	if err != nil {
		return err
	}
	e := a.Amend(failed.OOM)
	lines := strings.Split(strings.TrimPrefix(e.Error(), "cualloc: "), "\n")
	for i := range lines {
		lines[i] = text.Printable(lines[i])
	}
	p.Failed, p.Error = true, strings.Join(lines, "\n")
	caught := a.Caveat == "" && !stopped && slices.ContainsFunc(t.Events[last.Event+1:], isNewRequest)
	lacks, fragmented := a.Shortfall > 0 && !caught, e.Cause == allocator.CauseFragmentation
	// Where live buffers alone do not fit, fragmentation only decided which request failed.
	if p.Headline = "Out of memory"; !lacks || !fragmented {
		p.Headline += fmt.Sprintf(" (%s)", e.Cause)
	}
	if a.Caveat != "" {
		p.Headline += " " + a.Caveat
	}
	if caught {
		p.Headline += wentOn
	} else if lacks {
		p.Headline += fmt.Sprintf(": the whole trace lacks at least %s", units.Format(a.Shortfall))
	}
	_, reason, _ := strings.Cut(lines[0], ": ")
	p.find("At the failure: %s", reason)
	if fragmented && lacks {
		p.find("Without that fragmentation a later request would fail, since the live buffers alone do not fit.")
	} else if fragmented {
		p.findPins(inspect.WasteOf(s.segments))
	}
	p.Advice = a.Lines
	return nil
}

// explainEvent diagnoses a recorded failure. The event has neither the device's size
// nor the limit, so it cannot show every cause that an error can.
func (p *Page) explainEvent(e snapshot.Event, s state) {
	f := units.Format
	p.Failed = true
	p.find("%s was requested, with %s free on the device and %s idle, of which the largest piece is %s.", f(e.Size), f(e.Free), f(s.idle()), f(s.totals.LargestIdle))
	if e.Origin != nil {
		p.find("The request came from %s.", plain(inspect.Site(e.Origin)))
	}
	d := oom.Diagnose(oom.Figures{
		Requested: e.Size, Rounded: e.Size, Total: math.MaxInt64, Free: e.Free, Limit: oom.NoLimit,
		Reserved: s.totals.Reserved, Idle: s.idle(), LargestIdle: s.totals.LargestIdle,
	})
	switch {
	case d.Room() >= e.Size:
		p.Headline = "Out of memory, although the device had room"
		p.find("Either a limit such as per_process_memory_fraction forbade it, or a whole segment for it was more than was free.")
	case d.Cause == oom.Fragmentation:
		p.Headline = "Out of memory (fragmentation)"
		p.find("Together they would cover the request.")
		others := slices.DeleteFunc(slices.Clone(s.segments), func(s snapshot.Segment) bool { return s.Pool == e.Pool })
		if kept := inspect.WasteOf(others).Private; e.Free+s.idle()-kept < e.Size {
			p.Headline = fmt.Sprintf("Out of memory, with %s idle in the pools of graphs or other private pools", f(kept))
			p.find("But a pool's idle memory serves only that pool. Release the graphs that are done with, or let them share a pool.")
		}
		waste := inspect.WasteOf(s.segments)
		p.findPins(waste)
		// After a change to pages, the segments from before it may be to blame.
		if waste.Fragmented <= waste.Mapped && slices.ContainsFunc(s.segments, func(s snapshot.Segment) bool { return s.Expandable }) {
			p.adviseOnPages(e, s)
		}
	default:
		p.Headline = fmt.Sprintf("Out of memory, by %s", f(d.Shortfall()))
		p.find("Even without fragmentation it would not fit. Start with the largest holders, and if the device is much larger than the %s reserved, with whoever else uses it.", f(s.totals.Reserved))
	}
}

// adviseOnPages says why idle memory did not serve a request although it was in expandable
// segments, which is the usual cure, and what is left to do.
func (p *Page) adviseOnPages(e snapshot.Event, s state) {
	var elsewhere int64
	for _, segment := range s.segments {
		if segment.Stream != e.Stream && segment.Pool == [2]int64{} {
			elsewhere += inspect.WasteOf([]snapshot.Segment{segment}).Mapped
		}
	}
	var step string
	f, private := units.Format, inspect.WasteOf(s.segments).Private
	switch own := s.idle() - private - elsewhere; max(own, private, elsewhere) {
	case own:
		step = fmt.Sprintf("%s of the idle memory shares pages with buffers in use, which no request can move. Allocate long-lived buffers before short-lived ones", f(own))
	case elsewhere:
		step = fmt.Sprintf("%s of the idle memory belongs to other streams. Allocate on fewer streams", f(elsewhere))
	default:
		step = fmt.Sprintf("%s of the idle memory is kept for graphs or private pools. Release the graphs that are done with, or let them share a pool", f(private))
	}
	p.Advice = append(p.Advice, fmt.Sprintf("Expandable segments are already on. %s, or free %s among the largest holders.", step, f(e.Size-e.Free)))
}

// adviseOnRecorded adds what replays of the history show about its last failure.
func (p *Page) adviseOnRecorded(w *workload.Workload) error {
	a, err := advice.OfRecorded(w)
	switch {
	case err != nil:
		return err
	case a == nil:
		p.Headline += wentOn
		p.find("Allocations followed, so the program caught this failure, as it does when it probes for a workspace or a batch size.")
	default:
		p.Advice = append(p.Advice, a.Lines...)
		for _, d := range w.Trace.Departures {
			if d.Kind != "settings" { // these replays had the recorded ones
				p.Departures = append(p.Departures, d.Message)
			}
		}
	}
	return nil
}
