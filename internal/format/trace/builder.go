package trace

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/units"
)

// Builder checks events one by one and makes a [Trace] of them. After an error it must not
// be used.
type Builder struct {
	trace    Trace
	ledger   ledger
	slotOf   map[uint64]Slot   // by live id
	streamOf map[uint64]Stream // by number, in order of first use
	spare    []Slot
	format2
}

// NewBuilder returns the builder of an empty trace of format 1.
func NewBuilder() *Builder {
	return &Builder{slotOf: map[uint64]Slot{}, streamOf: map[uint64]Stream{0: 0}}
}

// Add appends an event of format 1. It ignores the arguments that op does not take.
func (b *Builder) Add(op line.Op, id uint64, size int64, stream uint64) error {
	return b.AddLine(line.Line{Op: op, ID: id, Bytes: size, Stream: stream})
}

// AddLine appends an event or a hint.
func (b *Builder) AddLine(l line.Line) (err error) {
	e, in := Event{Op: l.Op, Flags: l.Flags}, Scope(0)
	switch l.Op {
	case line.Alloc:
		if in, err = b.request(&e, l); err == nil {
			e.Slot, err = b.open(l.ID, l.Bytes, in)
		}
	case line.Free:
		e.Slot, err = b.free(l.ID)
	case line.Record:
		if e.Slot, err = b.live(l.ID); err == nil {
			e.Stream, err = b.stream(l.Stream)
		}
	case line.Step:
		b.trace.Steps++
	case line.EmptyCache:
	default:
		if b.trace.Format < 2 || l.Op.String() == "" {
			return fmt.Errorf("unknown event %q", rune(l.Op))
		}
		if l.Op.IsHint() {
			return b.hint(l)
		}
		in, err = b.extended(&e, l)
	}
	if err != nil {
		return err
	}
	return b.push(e, in)
}

func (b *Builder) push(e Event, in Scope) error {
	t := &b.trace
	n := len(t.Events)
	if n == MaxEvents {
		return fmt.Errorf("more than the limit of %d events", MaxEvents)
	}
	if n == cap(t.Events) {
		// append alone grows a long slice by a quarter, which copies it five times over.
		t.Events = slices.Grow(t.Events, min(n, MaxEvents-n))
	}
	if t.Events = append(t.Events, e); t.Format == 2 {
		t.In = append(t.In, in)
	}
	b.ledger.apply(e, in)
	t.PeakLive = max(t.PeakLive, b.ledger.live-b.ledger.asleep)
	return nil
}

// request fills in the size and stream of a request, and returns its scope.
func (b *Builder) request(e *Event, l line.Line) (in Scope, err error) {
	if l.Bytes < 0 || l.Bytes > line.MaxBytes && l.Op != line.Growable {
		return 0, fmt.Errorf("size %d is not between 0 and %s", l.Bytes, units.Format(line.MaxBytes))
	}
	e.Bytes = l.Bytes
	if e.Stream, err = b.stream(l.Stream); err != nil || l.Scope == 0 && l.Flags == 0 {
		return 0, err
	}
	if in, err = b.scope(l.Scope, anyScope); err != nil {
		return 0, err
	}
	return in, b.checkAlso(*e, in)
}

// open returns the slot of a new allocation.
func (b *Builder) open(id uint64, size int64, in Scope) (Slot, error) {
	if _, taken := b.slotOf[id]; taken {
		return 0, fmt.Errorf("id %d is already live", id)
	}
	if err := b.checkSum(size); err != nil {
		return 0, err
	}
	slot := Slot(len(b.ledger.buffers))
	if last := len(b.spare) - 1; last >= 0 {
		slot, b.spare = b.spare[last], b.spare[:last]
	}
	b.slotOf[id] = slot
	b.trace.IDs = append(b.trace.IDs, id)
	b.move(slot, in)
	return slot, nil
}

func (b *Builder) checkSum(more int64) error {
	if more > math.MaxInt64-b.ledger.live {
		return errors.New("the live allocations add up to more than 2^63 - 1 bytes")
	}
	return nil
}

func (b *Builder) free(id uint64) (Slot, error) {
	slot, err := b.live(id)
	if err != nil {
		return 0, err
	}
	delete(b.slotOf, id)
	b.spare = append(b.spare, slot)
	b.move(slot, 0)
	delete(b.growables, slot)
	return slot, nil
}

func (b *Builder) live(id uint64) (Slot, error) {
	slot, ok := b.slotOf[id]
	if !ok {
		return 0, fmt.Errorf("id %d is not live: it was never allocated, or is already freed", id)
	}
	return slot, nil
}

var errStreams = fmt.Errorf("more than the limit of %d streams", MaxStreams)

// stream returns the index of a stream, which it opens if need be.
func (b *Builder) stream(number uint64) (Stream, error) {
	index, ok := b.streamOf[number]
	switch {
	case ok:
	case b.trace.Format == 2:
		err := b.AddLine(line.Line{Op: line.Stream, Stream: number})
		return b.streamOf[number], err
	case len(b.streamOf) == MaxStreams:
		return 0, errStreams
	default:
		index = Stream(len(b.streamOf))
		b.streamOf[number] = index
	}
	return index, nil
}

// Finish returns the trace. The builder must not be used afterwards.
func (b *Builder) Finish() *Trace {
	t := b.trace
	t.Slots, t.Scopes, t.Departures = len(b.ledger.buffers), len(b.scopes), t.departures()
	for _, id := range slices.Sorted(maps.Keys(b.slotOf)) {
		t.Leftover = append(t.Leftover, b.slotOf[id])
	}
	if t.Format == 2 {
		for i := range len(b.streamOf) + len(b.spareStreams) {
			t.Streams = append(t.Streams, uint64(i))
		}
		return &t
	}

	// An allocator breaks ties between streams by their order.
	t.Streams = slices.Sorted(maps.Keys(b.streamOf))
	rank := make([]Stream, len(t.Streams))
	for i, number := range t.Streams {
		rank[b.streamOf[number]] = Stream(i)
	}
	for i := range t.Events {
		t.Events[i].Stream = rank[t.Events[i].Stream]
	}
	return &t
}

// departures returns what a recording is known to lack.
func (t *Trace) departures() (list []Departure) {
	if t.Format == 1 {
		list = append(list, Departure{"old_format", "the trace is of format 1, which has no pools, captures or retired streams, " +
			"and completes work only at steps: if the program had those, or no steps, record it again"})
	}
	if t.Run != nil && t.Run.Cached > 0 {
		list = append(list, Departure{"mid_run", fmt.Sprintf("the recording begins mid-run, with %s cached or pending: "+
			"the replay starts with only the buffers then live, so its layout may differ", units.Format(t.Run.Cached))})
	}
	if t.Run != nil && t.Run.Paged {
		list = append(list, Departure{"paged", "the recording begins after the change to pages: unless given other settings, the replay has pages from the start, " +
			"so it lacks the run's older segments and may need less memory"})
	}
	if t.Run != nil && !t.Run.Stopped {
		list = append(list, Departure{"cut_short", "the recording has no end, since the program was killed, did not call Close or still runs: its last moments may be missing"})
	}
	return list
}
