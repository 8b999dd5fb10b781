package trace

import "github.com/cualloc/cualloc/internal/format/trace/line"

// Meter follows the live bytes on the device through a trace, as [Trace.PeakLive] counts them.
type Meter struct {
	trace *Trace
	next  int
	ledger
}

// NewMeter returns a meter that stands before the first event.
func NewMeter(t *Trace) *Meter { return &Meter{trace: t} }

// Next returns the live bytes after the next event.
func (m *Meter) Next() int64 {
	m.apply(m.trace.Events[m.next], m.trace.ScopeOf(m.next))
	m.next++
	return m.live - m.asleep
}

// ScopeOf returns the scope or pool that the i-th event names, or 0.
func (t *Trace) ScopeOf(i int) Scope {
	if t.In == nil {
		return 0
	}
	return t.In[i]
}

// ledger knows the size and the pool of each live allocation.
type ledger struct {
	live, asleep int64
	buffers      []account // by slot
	scopes       []account // by scope, less one; only a pool's has bytes
	captures     map[Stream]capture
	latest       Stream // the first of the latest capture
}

type account struct {
	bytes  int64
	pool   Scope
	asleep bool
}

type capture struct {
	pool  Scope
	first Stream
}

func (l *ledger) poolOf(s Scope) Scope {
	if s == 0 {
		return 0
	}
	return l.scopes[s-1].pool
}

func (l *ledger) apply(e Event, in Scope) {
	switch e.Op {
	case line.Alloc, line.Growable:
		if int(e.Slot) == len(l.buffers) {
			l.buffers = append(l.buffers, account{})
		}
		l.buffers[e.Slot] = account{pool: l.poolOf(in)}
		if c, captured := l.captures[e.Stream]; captured {
			l.buffers[e.Slot].pool = c.pool
		}
		if e.Op == line.Alloc {
			l.resize(e.Slot, e.Bytes)
		}
	case line.Free:
		l.resize(e.Slot, 0)
	case line.Resize:
		if e.Flags&(line.Quota|line.Pressure) == 0 {
			l.resize(e.Slot, e.Bytes)
		}
	case line.Pool:
		l.scopes = append(l.scopes, account{pool: in})
	case line.Scope:
		l.scopes = append(l.scopes, account{pool: l.poolOf(Scope(e.Slot))})
	case line.Capture:
		if e.Flags&line.Also == 0 {
			l.latest = e.Stream
		}
		if l.captures == nil {
			l.captures = map[Stream]capture{}
		}
		l.captures[e.Stream] = capture{in, l.latest}
	case line.EndCapture:
		for s, c := range l.captures {
			if c.first == e.Stream {
				delete(l.captures, s)
			}
		}
	case line.Sleep, line.Wake:
		if pool := &l.scopes[in-1]; pool.asleep != (e.Op == line.Sleep) && e.Flags&line.Denied == 0 {
			if pool.asleep = !pool.asleep; pool.asleep {
				l.asleep += pool.bytes
			} else {
				l.asleep -= pool.bytes
			}
		}
	}
}

func (l *ledger) resize(slot Slot, bytes int64) {
	b := &l.buffers[slot]
	more := bytes - b.bytes
	b.bytes, l.live = bytes, l.live+more
	if b.pool != 0 {
		pool := &l.scopes[b.pool-1]
		if pool.bytes += more; pool.asleep {
			l.asleep += more
		}
	}
}
