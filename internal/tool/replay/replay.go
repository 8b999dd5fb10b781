// Package replay plays traces through the public allocator API.
//
// The device is simulated and follows the rules of the mock driver in
// benchmarks/peer, and the log, the search for the least capacity, the timing
// and the JSON are those of that harness. So a replay here and one through
// PyTorch's allocator can be compared with diff.
//
// For a trace of format 2 the device also follows the trace's hints: work completes, addresses
// are handed out and others take memory as in the run. With the run's settings and device, the
// allocator then makes the run's decisions, and with others the hints still hold.
// Even as recorded, it can differ in three cases:
//
//   - Where pressure callbacks or the Go collector freed buffers, it asks again where the run went
//     on with one request. Reserved bytes can differ by a few pages or segments, and under
//     garbage_collection_threshold it may release other idle segments.
//   - An undeclared capture is replayed as a declared one, in a pool of its own.
//   - Goroutines that missed the cache at once take turns, and may then fail on a nearly full card.
//
// On another device or with other settings, it frees what the callbacks freed in the run and keeps
// the memory of others fixed. The settings that it was given win over the run's later changes.
//
// Running out of memory is a result, not an error. Each replay has a device and
// an allocator of its own, so any number may share a trace.
package replay

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/stats"
)

// Result is the state at the end of a trace, or at its first failed allocation.
type Result struct {
	Config        Config
	Events, Steps int                 // completed; after a failure, Events is its index
	OOM           *allocator.OOMError // nil if the trace completed
	Failures      []Failure           // OOM, and before it those that GoOn passed
	Refusals      int                 // requests that a quota refused, in the run too
	PeakLive      int64               // over the whole trace, completed or not
	PeakDriver    int64
	Calls         Calls
	SteadyCalls   *Calls // in the second half of the steps; nil after a failure or with under 2 steps
	Stats         stats.Stats
	Departures    []trace.Departure // the trace's, and then this replay's own
}

// Failure is an event that ran out of memory.
type Failure struct {
	Event int
	OOM   *allocator.OOMError
}

// performer plays one trace, of either format.
type performer interface {
	playAt(i int) error
	// buffer returns what is in a slot, or the empty buffer.
	buffer(trace.Slot) allocator.Buffer
	// finish adds what only the performer knows.
	finish(*Result)
	close()
}

// Run plays t until it ends or an allocation fails. If observe is not nil, it
// is called after each event that completes.
func Run(t *trace.Trace, cfg Config, observe func(Entry)) (*Result, error) {
	m, err := newMachine(t, cfg)
	if err != nil {
		return nil, err
	}
	defer m.close()
	p, err := m.newPerformer(t, cfg)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if cfg.Initially != nil {
		cfg.Initially(m.allocator)
	}

	r := &Result{Config: cfg, PeakLive: t.PeakLive, Departures: slices.Clone(t.Departures)}
	holders, ids, meter := make([]holder, t.Slots), t.IDs, trace.NewMeter(t)
	var halfway, lastStep Calls
	for i, e := range t.Events {
		ranges := m.addresses.ranges.Load()
		if err := p.playAt(i); err != nil {
			oom, ok := errors.AsType[*allocator.OOMError](err)
			if !ok {
				return nil, fmt.Errorf("event %d: %w", i, err)
			}
			if r.Failures = append(r.Failures, Failure{i, oom}); !cfg.GoOn || !failedInRun(e) {
				r.OOM = oom
				break
			}
		}
		r.Events++
		var h holder
		switch e.Op {
		case line.Alloc, line.Growable:
			h, ids = holder{ids[0], p.buffer(e.Slot).Ptr()}, ids[1:]
			holders[e.Slot] = h
		case line.Free, line.Record, line.Resize, line.Escape:
			h = holders[e.Slot]
		case line.Step:
			if cfg.MarkSteps || e.Flags&line.Marked != 0 {
				m.allocator.MarkStep()
			}
			switch r.Steps++; r.Steps {
			case t.Steps / 2:
				halfway = m.calls()
			case t.Steps:
				lastStep = m.calls()
			}
		}
		if observe != nil {
			observe(Entry{i, e.Op, h.id, h.address, m.allocator.Allocated(), m.device.Used(), meter.Next(), m.addresses.ranges.Load() > ranges})
		}
	}

	r.PeakDriver, r.Calls, r.Stats = m.device.Peak(), m.calls(), m.allocator.Stats()
	if r.OOM == nil && t.Steps >= 2 {
		r.SteadyCalls = new(lastStep.since(halfway))
	}
	p.finish(r)
	if cfg.Finally != nil {
		if err := cfg.Finally(m.allocator); err != nil {
			return nil, err
		}
	}
	if r.OOM != nil && t.Holder != nil {
		nameHolders(r, p, func(slot trace.Slot) string { return t.Holder(holders[slot].id) }, t.Slots)
	}
	return r, nil
}

func failedInRun(e trace.Event) bool { return e.Flags&line.Failed != 0 }

// holder is what the log says of the allocation in a slot.
type holder struct {
	id      uint64
	address cudaext.Ptr
}

func (m *machine) newPerformer(t *trace.Trace, cfg Config) (performer, error) {
	if t.Format == 2 {
		return m.newProgram(t, cfg)
	}
	p, err := m.newPlayer(t, true)
	return plain{p, t.Events}, err
}

// plain is a player as a performer.
type plain struct {
	*player
	events []trace.Event
}

func (p plain) playAt(i int) error                   { return p.play(p.events[i : i+1]) }
func (p plain) buffer(s trace.Slot) allocator.Buffer { return p.buffers[s] }
func (plain) finish(*Result)                         {}
func (plain) close()                                 {}
