package trace

import (
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/format/trace/line"
)

// Head returns the trace of the first n events of t.
func (t *Trace) Head(n int) *Trace {
	b := NewBuilder()
	if t.Format == 2 {
		b = NewBuilder2()
	}
	for l := range t.lines(n) {
		_ = b.AddLine(l) // the start of a valid trace is valid
	}
	head := b.Finish()
	head.Format, head.Departures, head.Holder, head.PyTorchRules = t.Format, t.Departures, t.Holder, t.PyTorchRules
	return head
}

// Text returns t in the form that [Parse] reads.
func (t *Trace) Text() (out []byte) {
	if t.Format > 0 {
		out = fmt.Appendf(out, "%s%d\n", line.Header, t.Format)
	}
	for l := range t.lines(len(t.Events)) {
		out = l.Append(out)
	}
	return out
}

// Plain returns t with only the events of format 1, for players that time allocations and
// frees, and says so in a departure. Without steps, any completed work ends one. It refuses
// growable buffers and sleep, without which the live bytes would be another program's.
func (t *Trace) Plain() (*Trace, error) {
	if t.Format < 2 {
		return t, nil
	}
	b, hints, number := NewBuilder(), t.Hints, t.namer()
	for i, e := range t.Events {
		done := false
		for ; len(hints) > 0 && int(hints[0].Before) == i; hints = hints[1:] {
			done = done || hints[0].Op == line.Done
		}
		var err error
		if done && t.Steps == 0 {
			err = b.Add(line.Step, 0, 0, 0)
		}
		switch e.Op {
		case line.Growable, line.Sleep:
			err = fmt.Errorf("the trace has growable buffers or pools that sleep (event %d), which only 'cualloc replay' without --time plays", i)
		case line.Alloc, line.Free, line.Record, line.EmptyCache, line.Step:
			if err == nil {
				err = b.Add(e.Op, number(e), e.Bytes, uint64(e.Stream))
			}
		}
		if err != nil {
			return nil, err
		}
	}
	plain := b.Finish()
	plain.Departures = append(slices.Clip(t.Departures), Departure{"plain", "only allocations, frees and steps are played: " +
		"pools and scopes share one cache, and captures, quotas, the retiring of streams and recorded settings are left out"})
	return plain, nil
}

// namer returns a function that gives the id of each event's allocation, if it sees them in order.
func (t *Trace) namer() func(Event) uint64 {
	idOf, next := make([]uint64, t.Slots), t.IDs
	return func(e Event) uint64 {
		switch e.Op {
		case line.Alloc, line.Growable:
			idOf[e.Slot], next = next[0], next[1:]
		case line.Free, line.Record, line.Resize, line.Escape:
		default:
			return 0
		}
		return idOf[e.Slot]
	}
}

// lines yields those of the first n events.
func (t *Trace) lines(n int) func(yield func(line.Line) bool) {
	return func(yield func(line.Line) bool) {
		more := true
		emit := func(applies bool, l line.Line) { more = more && (!applies || yield(l)) }
		if r := t.Run; r != nil {
			emit(true, line.Line{Op: line.Device, Bytes: r.Total, Text: r.Settings})
			emit(r.Outside > 0, line.Line{Op: line.Outside, Bytes: r.Outside})
			emit(r.Paged, line.Line{Op: line.Paged, Flags: line.Earlier})
			emit(r.Cached > 0, line.Line{Op: line.Cached, Bytes: r.Cached})
		}
		id, hints, numbers := t.namer(), t.Hints, append([]uint64(nil), t.Streams...)
		hintsBefore := func(i int) {
			for ; len(hints) > 0 && int(hints[0].Before) == i; hints = hints[1:] {
				emit(true, hints[0].line())
			}
		}
		for i, e := range t.Events[:n] {
			hintsBefore(i)
			l := line.Line{Op: e.Op, Flags: e.Flags, ID: id(e), Bytes: e.Bytes, Scope: uint64(t.ScopeOf(i))}
			switch e.Op {
			case line.Stream:
				numbers[e.Stream] = uint64(e.Slot)
			case line.Pool, line.Scope, line.Set:
				l.ID, l.Text = uint64(e.Slot), t.Texts[e.Bytes]
			}
			l.Stream = numbers[e.Stream]
			emit(true, l)
		}
		if n == len(t.Events) {
			hintsBefore(n)
		}
		emit(t.Run != nil && t.Run.Stopped, line.Line{Op: line.Stop})
	}
}

func (h Hint) line() line.Line {
	l := line.Line{Op: h.Op, ID: h.Addr, Bytes: h.Value, Stream: uint64(h.Stream)}
	if h.Op == line.Done {
		l.ID = uint64(h.Before - h.UpTo)
	}
	return l
}
