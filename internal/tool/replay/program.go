package replay

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
)

// program turns the events of format 2 into calls.
type program struct {
	*machine
	trace     *trace.Trace
	hints     []trace.Hint // those to come
	streams   []stream
	buffers   []allocator.Buffer // by slot
	growables map[trace.Slot]*growable
	sources   []source // by trace.Scope
	quotas    []*quota // likewise; nil for the allocator and pools
	captures  map[trace.Stream]func(aborted bool) error
	closing   []*allocator.Pool // once no capture is open
	// How many are open.
	pools, scopes int
	sleepers      sleepers
	hasPages      bool // see preparePages

	putOff bool           // the last call's attempt is left to this one
	reused cudaext.Stream // the handle of a stream that its owner has just destroyed, or 0

	sameDevice bool            // as the run's
	overridden map[string]bool // the settings that differ from the run's at the start
	differences
}

// source is the allocator, a pool or a scope.
type source interface {
	Alloc(int64, allocator.Stream) (allocator.Buffer, error)
	TryAlloc(int64, allocator.Stream) (allocator.Buffer, bool, error)
	AllocWait(context.Context, allocator.Stream, ...int64) ([]allocator.Buffer, error)
	NewGrowable(int64, allocator.Stream) (*allocator.Growable, error)
	Scope(string) *allocator.Scope
}

// growable is such a buffer, and the quotas that it counts toward.
type growable struct {
	*allocator.Growable
	quota *quota
}

type stream struct {
	allocator.Stream
	handle   cudaext.Stream // that the device sees
	adopted  bool
	captured bool
}

func (m *machine) newProgram(t *trace.Trace, cfg Config) (*program, error) {
	p := &program{
		machine: m, trace: t, hints: t.Hints, streams: make([]stream, len(t.Streams)), buffers: make([]allocator.Buffer, t.Slots),
		growables: map[trace.Slot]*growable{}, sources: make([]source, t.Scopes+1), captures: map[trace.Stream]func(aborted bool) error{},
		quotas: make([]*quota, t.Scopes+1), overridden: map[string]bool{}, sleepers: sleepers{pages: map[*allocator.Pool]int{}},
	}
	if p.sources[0] = m.allocator; t.Run == nil {
		return p, nil
	}
	p.sameDevice = cfg.Capacity == t.Run.Total && cfg.Outside == t.Run.Outside
	recorded, _, err := settings.Load(t.Run.Confs(), nil)
	if err != nil {
		return nil, err
	}
	for _, s := range m.allocator.Settings() {
		if s.Value != recorded.Get(s.Key).Value && slices.Contains(line.Keys, s.Key) {
			p.overridden[s.Key] = true
		}
	}
	return p, nil
}

// asRecorded reports whether the allocator can be expected to decide as in the run.
func (p *program) asRecorded() bool { return p.sameDevice && len(p.overridden) == 0 }

func (p *program) buffer(slot trace.Slot) allocator.Buffer {
	if g := p.growables[slot]; g != nil {
		return g.Buffer()
	}
	return p.buffers[slot]
}

// close ends the captures that are open, which would keep their goroutines.
func (p *program) close() {
	for _, end := range p.captures {
		_ = end(false)
	}
}

func (p *program) playAt(i int) error {
	e, in := p.trace.Events[i], p.trace.In[i]
	if e.Flags&line.Also != 0 { // the first line of the call has made it
		return nil
	}
	p.hinted.begin(i, p.trace.Run != nil && !p.asRecorded() && (e.Op == line.Alloc || e.Op == line.Resize), p.repeats(i))
	p.followHints(i)
	from, s := p.sources[in], p.streams[e.Stream].Stream
	switch e.Op {
	case line.Alloc:
		return p.alloc(i, from, s)
	case line.Ask:
		return p.ask(i, from, s)
	case line.Free:
		if g := p.growables[e.Slot]; g != nil {
			delete(p.growables, e.Slot)
			return g.Free()
		}
		return p.buffers[e.Slot].Free()
	case line.Record:
		return p.buffer(e.Slot).RecordStream(s)
	case line.EmptyCache:
		return p.allocator.EmptyCache()
	case line.Step:
		if p.hinted.waited(false); e.Flags&line.Marked == 0 {
			p.hinted.finishAll()
		}
	case line.Growable:
		g, err := from.NewGrowable(e.Bytes, s)
		if err == nil {
			p.growables[e.Slot] = &growable{g, p.quotas[in]}
		}
		return err
	case line.Resize:
		return p.resize(i)
	case line.Stream:
		return p.openStream(e)
	case line.Retire:
		return p.retire(e)
	case line.Trim:
		return p.allocator.Trim(e.Bytes)
	case line.Set:
		return p.configure(p.trace.Texts[e.Bytes])
	default:
		return p.playOnScope(i, e, in)
	}
	return nil
}

// playOnScope plays an event that names a scope or a pool. The trace's builder has checked which.
func (p *program) playOnScope(i int, e trace.Event, in trace.Scope) (err error) {
	scope, _ := p.sources[in].(*allocator.Scope)
	pool, _ := p.sources[in].(*allocator.Pool)
	switch e.Op {
	case line.Pool:
		p.pools++
		p.sources[in], err = p.allocator.NewPool(p.trace.Texts[e.Bytes], p.policy(e.Flags))
		return cmp.Or(err, checkLimit(p.pools, maxPools, "pools"))
	case line.Scope:
		scope = p.sources[e.Slot].Scope(p.trace.Texts[e.Bytes])
		p.sources[in], p.quotas[in] = scope, &quota{scope, allocator.NoLimit, p.quotas[e.Slot]}
		p.scopes++
		return checkLimit(p.scopes, maxScopes, "scopes")
	case line.Escape:
		if g := p.growables[e.Slot]; g != nil {
			g.quota = p.quotas[in].outer
		}
		return scope.Escape(p.buffer(e.Slot))
	case line.Limit:
		p.quotas[in].limit = e.Bytes
		return scope.SetLimit(e.Bytes)
	case line.Close:
		if pool != nil {
			p.closing = append(p.closing, pool) // it stays a source, since a scope may still be opened in it
			return p.closePools()
		}
		p.scopes--
		p.sources[in], p.quotas[in] = nil, nil
		return scope.Close()
	case line.Capture:
		p.preparePages(i)
		return p.capture(pool, p.call(i))
	case line.EndCapture:
		end := p.captures[e.Stream]
		delete(p.captures, e.Stream)
		return cmp.Or(end(e.Flags&line.Aborted != 0), p.closePools())
	case line.Sleep:
		before := p.device.Resources().Pages
		// Contents decide nothing, and this host may have less room for them than the run's.
		err = pool.Sleep(allocator.DiscardContents)
		return cmp.Or(err, p.sleepers.add(pool, before-p.device.Resources().Pages))
	case line.Wake:
		if err = p.wake(pool, e); !pool.Asleep() {
			p.sleepers.remove(pool)
		}
	}
	return err
}

// closePools waits for the end of all captures. In the run, the graph of an undeclared one may
// have gone during another.
func (p *program) closePools() (err error) {
	if len(p.captures) > 0 {
		return nil
	}
	for _, pool := range p.closing {
		err = errors.Join(err, pool.Close())
		if pool.Stats().SleepingBytes == 0 { // live buffers keep their pages
			p.sleepers.remove(pool)
		}
	}
	p.pools, p.closing = p.pools-len(p.closing), nil
	return err
}

func (p *program) followHints(i int) {
	if !p.isLastAttempt(i-1) && !p.putOff {
		p.addresses.offered = p.addresses.offered[:0]
	}
	p.putOff = false
	for ; len(p.hints) > 0 && int(p.hints[0].Before) <= i; p.hints = p.hints[1:] {
		switch h := p.hints[0]; h.Op {
		case line.Done:
			p.hinted.done(h)
		case line.Waited:
			p.hinted.waited(true)
		case line.At:
			p.addresses.offered = append(p.addresses.offered, h)
		case line.Peak:
			p.runPeak = h.Value
		case line.Paged:
			p.runPaged = true
		case line.Outside:
			if p.mostOutside = max(p.mostOutside, h.Value); p.sameDevice {
				p.device.SetOutside(h.Value)
			}
		}
	}
}

// call returns the events of the call that begins with the i-th.
func (p *program) call(i int) []trace.Event {
	events, n := p.trace.Events[i:], 1
	for n < len(events) && events[n].Flags&line.Also != 0 {
		n++
	}
	return events[:n]
}

func (p *program) policy(f line.Flags) allocator.Policy {
	if f&line.Pages != 0 || f&line.Segments == 0 && p.isOn("expandable_segments") {
		return allocator.Pages
	}
	return allocator.Segments
}

func (p *program) isOn(key string) bool {
	return slices.ContainsFunc(p.allocator.Settings(), func(s allocator.Setting) bool { return s.Key == key && s.Value == "True" })
}

func (p *program) openStream(e trace.Event) (err error) {
	s, id := &p.streams[e.Stream], uint64(e.Slot)
	handle := cmp.Or(p.reused, cudaext.PerThreadStream+cudaext.Stream(id))
	*s, p.reused = stream{}, 0
	switch {
	case e.Flags&line.PerThread != 0:
		s.Stream, err = p.allocator.ForeignStream(cudaext.PerThreadStream, id)
	case e.Flags&line.Adopted != 0:
		s.handle, s.adopted = handle, true
		s.Stream, err = p.allocator.ForeignStream(s.handle, id)
	default:
		p.hinted.nextHandle = handle
		s.Stream, err = p.allocator.NewStream()
		s.handle = s.Handle()
	}
	p.hinted.open(s.handle)
	return err
}

func (p *program) retire(e trace.Event) error {
	s := p.streams[e.Stream]
	switch {
	case e.Flags&line.Forgotten != 0:
		return nil
	case e.Flags&line.Lost != 0 && s.adopted:
		// Its handle comes back with another id, and the next stream to open takes that place.
		p.reused = s.handle
		return nil
	}
	return s.Retire()
}

// preparePages comes before the i-th event, a capture, during which an allocator cannot begin to use
// pages. With other settings, or before the trace began, the run may have had them already.
func (p *program) preparePages(i int) {
	if len(p.captures) > 0 || p.hasPages {
		return
	}
	open := 0
	for _, e := range p.trace.Events[i:] {
		switch {
		case e.Op == line.Capture && e.Flags&line.Also == 0:
			open++
		case e.Op == line.EndCapture:
			open--
			if open == 0 {
				return
			}
		case e.Op == line.Growable || e.Op == line.Pool && p.policy(e.Flags) == allocator.Pages:
			_, _ = p.allocator.NewPool("", allocator.Pages) // if it fails, so does that event
			p.hasPages = true
			return
		}
	}
}

var errAborted = errors.New("the capture failed in the run")

// capture leaves Capturing suspended until the event that ends it, since captures can overlap.
func (p *program) capture(pool *allocator.Pool, call []trace.Event) (err error) {
	streams := make([]allocator.Stream, len(call))
	for i, e := range call {
		streams[i] = p.streams[e.Stream].Stream
	}
	var outcome error
	begin, end := iter.Pull(func(suspend func(struct{}) bool) {
		err = pool.Capturing(func() error { suspend(struct{}{}); return outcome }, streams...)
	})
	if _, open := begin(); open {
		p.setCaptured(call, true)
		p.captures[call[0].Stream] = func(aborted bool) error {
			if aborted {
				outcome = errAborted
			}
			end()
			p.setCaptured(call, false)
			if errors.Is(err, errAborted) {
				return nil
			}
			return err
		}
	}
	return err
}

func (p *program) setCaptured(call []trace.Event, captured bool) {
	for _, e := range call {
		p.streams[e.Stream].captured = captured
	}
}

// configure leaves alone the settings that this replay is there to try.
func (p *program) configure(text string) error {
	pairs, err := trace.Settings(text)
	var kept []string
	for _, pair := range pairs {
		if p.overridden[pair[0]] {
			p.unchanged++
		} else {
			kept = append(kept, pair[0]+":"+pair[1])
		}
	}
	return errors.Join(err, p.allocator.Configure(strings.Join(kept, ",")))
}
