package order_test

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/core/order"
)

// The steps that rows are made of.

type stream cudaext.Stream

const (
	a stream = iota + 1
	b
	c
	d
	streams = iota
)

func (s stream) String() string { return string(rune('a' + s - 1)) }

// rig is a tracker of named items, and what it has done.
type rig struct {
	order.Tracker[string]
	device    *device
	queues    [streams + 1]order.Queue[string]
	uses      map[string]*order.Uses[string]
	delivered []string
	results   []string
}

// newRig has the events from 1 to n, which the tracker takes in that order.
func newRig(events int) *rig {
	r := &rig{device: &device{Device: sim.New(0), failures: map[string]error{}, marks: map[cudaext.Event]mark{}}, uses: map[string]*order.Uses[string]{}}
	r.Tracker = order.NewTracker(r.device, func(q *order.Queue[string], item string) {
		r.delivered = append(r.delivered, fmt.Sprintf("%s from %s", item, stream(q.Handle)))
	})
	for s := range r.queues {
		r.queues[s].Handle = cudaext.Stream(s)
	}
	for e := events; e > 0; e-- {
		r.AddSpare(cudaext.Event(e))
	}
	return r
}

func (r *rig) usesOf(item string) *order.Uses[string] {
	if r.uses[item] == nil {
		r.uses[item] = new(order.Uses[string])
	}
	return r.uses[item]
}

func (r *rig) note(format string, args ...any) {
	r.results = append(r.results, fmt.Sprintf(format, args...))
}

func (r *rig) noteError(err error) {
	switch {
	case errors.Is(err, errDriver):
		r.note("driver error")
	case err != nil:
		r.note("%v", err)
	}
}

var errDriver = errors.New("the driver failed")

type step func(*rig)

// What the device does.

func finish(list ...stream) step {
	return func(r *rig) {
		for _, s := range list {
			r.device.complete[s] = r.device.recorded[s]
		}
	}
}

func finishFirst(n int, s stream) step { return func(r *rig) { r.device.complete[s] = n } }

func hostWaits(r *rig) { r.device.waits++ }

func fail(call string, err error) step { return func(r *rig) { r.device.failures[call] = err } }

// Calls of the tracker.

func use(item string, by ...stream) step {
	return func(r *rig) {
		for _, s := range by {
			if !r.AddUse(r.usesOf(item), &r.queues[s], false) {
				r.note("no event for %s", s)
			}
		}
	}
}

func useWithoutEvent(item string, s stream) step {
	return func(r *rig) {
		if !r.AddUse(r.usesOf(item), &r.queues[s], true) {
			r.note("no event for %s", s)
		}
	}
}

func forget(item string) step { return func(r *rig) { r.Forget(r.usesOf(item)) } }

func enqueue(item string) step {
	return func(r *rig) {
		n, err := r.Enqueue(r.usesOf(item), item)
		r.note("%d to deliver", n)
		r.noteError(err)
	}
}

// fence enqueues an item that these streams use.
func fence(item string, on ...stream) step {
	return func(r *rig) {
		use(item, on...)(r)
		enqueue(item)(r)
	}
}

func retire(s stream) step { return func(r *rig) { r.noteError(r.Retire(&r.queues[s], "end")) } }

func abandon(s stream) step { return func(r *rig) { r.Abandon(&r.queues[s], "end") } }

func closeQueue(s stream) step { return func(r *rig) { r.queues[s].Close() } }

func deferQueue(s stream) step { return func(r *rig) { r.queues[s].Deferred = true } }

func resume(s stream) step { return func(r *rig) { r.noteError(r.Resume(&r.queues[s])) } }

func pause(paused bool) step { return func(r *rig) { r.Paused = paused } }

func addSpare(events ...cudaext.Event) step { return func(r *rig) { r.AddSpare(events...) } }

func poll(r *rig) { r.noteError(r.Poll()) }

func pollSome(idle int) step { return func(r *rig) { r.noteError(r.PollSome(idle)) } }

func pollDue(r *rig) { r.noteError(r.PollDue()) }

// wait runs the tracker's waits.
func wait(r *rig) {
	for _, w := range r.Waits() {
		if w.ForDevice() {
			r.note("for the device")
		}
		if err := w.Run(r.device); err != nil {
			r.noteError(err)
			return
		}
		w.Done()
	}
}

// Questions, whose answers go to the results.

func takeSpare(r *rig) { r.note("event %d", r.TakeSpare()) }

func users(item string) step {
	return func(r *rig) {
		var list []stream
		r.usesOf(item).Each(func(q *order.Queue[string]) { list = append(list, stream(q.Handle)) })
		r.note("used by %v", list)
	}
}

func latest(s stream) step {
	return func(r *rig) {
		if e, known := r.queues[s].Latest(); known {
			r.note("latest %d", e)
		} else {
			r.note("latest unknown")
		}
	}
}

func callsUntilDue(r *rig) {
	n := 1
	for !r.Due() && n < 1000 {
		n++
	}
	r.note("due at call %d", n)
}
