package trace

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
)

// mostCaptured bounds the streams that are captured at once, which the end of a capture walks.
const mostCaptured = 1 << 10

// format2 is what a [Builder] keeps only for that format.
type format2 struct {
	scopeOf      map[uint64]Scope // by number
	scopes       []scope          // by index, less one
	scopeAt      []Scope          // by slot
	growables    map[Slot]bool
	spareStreams []Stream
	opened       uint32            // streams so far
	openedAs     map[uint64]uint32 // by number, also once it is retired
}

type scope struct {
	outer        Scope // 0 unless that is a scope
	depth, holds int32 // it holds live buffers and open scopes
	pool         bool
}

// NewBuilder2 returns the builder of an empty trace of format 2.
func NewBuilder2() *Builder {
	b := NewBuilder()
	b.trace.Format = 2
	b.scopeOf, b.growables, b.openedAs = map[uint64]Scope{}, map[Slot]bool{}, map[uint64]uint32{0: 0}
	return b
}

// extended fills in an event that format 1 lacks, and returns its scope.
func (b *Builder) extended(e *Event, l line.Line) (in Scope, err error) {
	switch l.Op {
	case line.Ask:
		return b.request(e, l)
	case line.Growable:
		if in, err = b.request(e, l); err == nil {
			e.Slot, err = b.open(l.ID, 0, in)
			b.growables[e.Slot] = true
		}
	case line.Resize:
		if e.Slot, err = b.live(l.ID); err == nil && !b.growables[e.Slot] {
			err = fmt.Errorf("id %d is not a growable buffer", l.ID)
		}
		e.Bytes, err = l.Bytes, errors.Join(err, b.checkSum(l.Bytes))
	case line.Escape:
		return b.escape(e, l.ID)
	case line.Stream:
		err = b.openStream(e, l.Stream)
	case line.Retire:
		err = b.retire(e, l.Stream)
	case line.Pool, line.Scope:
		return b.openScope(e, l)
	case line.Close:
		return b.closeScope(l.Scope)
	case line.Limit:
		e.Bytes = l.Bytes
		return b.scope(l.Scope, onlyScope)
	case line.Capture:
		return b.capture(e, l)
	case line.EndCapture:
		e.Stream = b.streamOf[l.Stream]
		if c, open := b.ledger.captures[e.Stream]; !open || c.first != e.Stream {
			err = fmt.Errorf("no capture began with stream %d", l.Stream)
		}
	case line.Sleep, line.Wake:
		return b.scope(l.Scope, onlyPool)
	case line.Trim:
		e.Bytes = l.Bytes
	case line.Set:
		e.Bytes = b.text(l.Text)
		_, err = Settings(l.Text)
	}
	return in, err
}

func (b *Builder) text(s string) int64 {
	b.trace.Texts = append(b.trace.Texts, s)
	return int64(len(b.trace.Texts) - 1)
}

// checkAlso refuses an event that adds to a call which the one before it is not part of.
func (b *Builder) checkAlso(e Event, in Scope) error {
	if e.Flags&line.Also == 0 {
		return nil
	}
	if n := len(b.trace.Events) - 1; n >= 0 {
		last := b.trace.Events[n]
		if last.Op == e.Op && b.trace.In[n] == in && (e.Op == line.Capture || last.Stream == e.Stream && last.Flags&(line.Wait|line.Also) != 0) {
			return nil
		}
	}
	return errors.New(`"also" must follow a capture into the same pool, or a request with "wait" on the same stream and scope`)
}

func (b *Builder) openStream(e *Event, number uint64) error {
	if _, open := b.streamOf[number]; open {
		return fmt.Errorf("stream %d is already open", number)
	}
	if len(b.streamOf) == MaxStreams {
		return errStreams
	}
	e.Stream = Stream(len(b.streamOf))
	if last := len(b.spareStreams) - 1; last >= 0 {
		e.Stream, b.spareStreams = b.spareStreams[last], b.spareStreams[:last]
	}
	b.opened++
	e.Slot, b.streamOf[number], b.openedAs[number] = Slot(b.opened), e.Stream, b.opened
	return nil
}

func (b *Builder) retire(e *Event, number uint64) error {
	if e.Stream = b.streamOf[number]; e.Stream == 0 {
		return fmt.Errorf("stream %d is the default stream, or is not open", number)
	}
	if _, captured := b.ledger.captures[e.Stream]; captured {
		return fmt.Errorf("stream %d is being captured", number)
	}
	delete(b.streamOf, number)
	b.spareStreams = append(b.spareStreams, e.Stream)
	return nil
}

func (b *Builder) capture(e *Event, l line.Line) (in Scope, err error) {
	if in, err = b.scope(l.Scope, onlyPool); err != nil {
		return 0, err
	}
	if e.Stream, err = b.stream(l.Stream); err != nil {
		return 0, err
	}
	if _, captured := b.ledger.captures[e.Stream]; captured {
		return 0, fmt.Errorf("stream %d is being captured already", l.Stream)
	}
	if len(b.ledger.captures) == mostCaptured {
		return 0, fmt.Errorf("more than the limit of %d captured streams", mostCaptured)
	}
	return in, b.checkAlso(*e, in)
}

// wanted is what a number must stand for.
type wanted string

const (
	anyScope  wanted = "scope or pool"
	onlyScope wanted = "scope"
	onlyPool  wanted = "pool"
)

// scope returns the index of an open scope, or of a pool, which can be named once it is closed too.
func (b *Builder) scope(number uint64, want wanted) (Scope, error) {
	in := b.scopeOf[number]
	if number == 0 && want == anyScope || in != 0 && (want == anyScope || b.scopes[in-1].pool == (want == onlyPool)) {
		return in, nil
	}
	return 0, fmt.Errorf("%d is no open %s", number, want)
}

func (b *Builder) openScope(e *Event, l line.Line) (Scope, error) {
	if b.scopeOf[l.Scope] != 0 || l.Scope == 0 {
		return 0, fmt.Errorf("%d cannot be the number of a new %v: it is 0, or in use", l.Scope, l.Op)
	}
	outer, err := b.scope(l.ID, anyScope)
	if err != nil {
		return 0, err
	}
	s := scope{pool: l.Op == line.Pool}
	if outer != 0 && !b.scopes[outer-1].pool {
		if s.outer, s.depth = outer, b.scopes[outer-1].depth+1; s.depth == MaxScopeDepth {
			return 0, fmt.Errorf("scopes nest deeper than the limit of %d", MaxScopeDepth)
		}
	}
	b.hold(s.outer, 1)
	b.scopes = append(b.scopes, s)
	e.Slot, e.Bytes, b.scopeOf[l.Scope] = Slot(outer), b.text(l.Text), Scope(len(b.scopes))
	return Scope(len(b.scopes)), nil
}

func (b *Builder) closeScope(number uint64) (Scope, error) {
	in := b.scopeOf[number]
	switch {
	case in == 0:
		return 0, fmt.Errorf("%d is no open %s", number, anyScope)
	case b.scopes[in-1].pool:
	case b.scopes[in-1].holds > 0:
		return 0, fmt.Errorf("scope %d still has buffers or scopes: free and close those first", number)
	default:
		b.hold(b.scopes[in-1].outer, -1)
		delete(b.scopeOf, number)
	}
	return in, nil
}

func (b *Builder) hold(in Scope, n int32) {
	if in != 0 {
		b.scopes[in-1].holds += n
	}
}

// move notes that the buffer in a slot belongs to a scope, or to none.
func (b *Builder) move(slot Slot, to Scope) {
	if b.trace.Format != 2 {
		return
	}
	if int(slot) == len(b.scopeAt) {
		b.scopeAt = append(b.scopeAt, 0)
	}
	b.hold(b.scopeAt[slot], -1)
	b.hold(to, 1)
	b.scopeAt[slot] = to
}

func (b *Builder) escape(e *Event, id uint64) (in Scope, err error) {
	if e.Slot, err = b.live(id); err != nil {
		return 0, err
	}
	if in = b.scopeAt[e.Slot]; in == 0 || b.scopes[in-1].pool {
		return 0, fmt.Errorf("id %d is in no scope", id)
	}
	b.move(e.Slot, b.scopes[in-1].outer)
	return in, nil
}

func (b *Builder) hint(l line.Line) error {
	t := &b.trace
	h := Hint{Before: int32(len(t.Events)), Op: l.Op, Value: l.Bytes}
	switch l.Op {
	case line.Device:
		if t.Run != nil || len(t.Events)+len(t.Hints) > 0 {
			return errors.New(`"device" must be the first line; were two traces joined?`)
		}
		t.Run = &Run{Total: l.Bytes, Settings: settings.OfFile(l.Text)}
		_, err := Settings(l.Text)
		return err
	case line.Done:
		opened, known := b.openedAs[l.Stream]
		if !known || l.ID > uint64(h.Before) {
			return fmt.Errorf("stream %d had no work %d events ago", l.Stream, l.ID)
		}
		h.Stream, h.UpTo = opened, h.Before-int32(l.ID)
	case line.At:
		h.Addr = l.ID
	case line.Cached, line.Stop, line.Outside, line.Paged:
		switch {
		case t.Run == nil:
			return fmt.Errorf(`%q needs a line "device" before it`, l.Op)
		case l.Op == line.Cached:
			t.Run.Cached = l.Bytes
			return nil
		case l.Op == line.Stop:
			t.Run.Stopped = true
			return nil
		case l.Op == line.Paged:
			if l.Flags&line.Earlier != 0 {
				t.Run.Paged = true
				return nil
			}
		case l.Bytes > t.Run.Total:
			return fmt.Errorf("others cannot hold %d bytes of %d", l.Bytes, t.Run.Total)
		case len(t.Events)+len(t.Hints) == 0:
			t.Run.Outside = l.Bytes
			return nil
		}
	}
	t.Hints = append(t.Hints, h)
	return nil
}
