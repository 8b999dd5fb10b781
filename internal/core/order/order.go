// Package order holds things back until the streams that use them are done.
//
// A fence is a pooled event and an item. A [Queue] is one stream's fences, in the
// order of their recording, which is also the order of their completion. A poll looks
// only at the head of each queue, and only at queues that have a fence, so idle
// streams cost nothing.
//
// A [Tracker] has no lock of its own; its owner's lock guards it. The only driver
// calls that it makes are event record and query, the latter in relaxed mode so as to ruin
// nobody's capture. The owner creates events and waits
// for them without that lock.
//
// # Invariants
//
//   - An item is delivered only after all the work that was queued on the fence's
//     stream before [Tracker.Enqueue].
//   - A fence with no event, or whose recording failed, was put off or fell into a capture, is
//     unrecorded. It completes with the next recorded fence of its queue, or with a wait for
//     the whole context.
//   - The handle of a retired queue never reaches the driver. Its last fence stands in
//     for all later ones.
package order

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/optional"
)

type fence[T any] struct {
	event cudaext.Event
	queue *Queue[T]
	item  T
	next  *fence[T] // in the spare list, a set of uses or a queue

	position   uint64 // never falls along a queue
	unrecorded bool
}

// Queue is the fences of one stream. The zero value is the legacy stream's.
type Queue[T any] struct {
	Handle cudaext.Stream
	Owner  any // the caller's own record of the stream
	// Deferred keeps the handle from the driver until [Tracker.Resume].
	Deferred bool
	retired  bool
	uses     int // sets that it is in

	head, tail *fence[T]
	queued     uint64 // position of the last fence
	recorded   uint64 // position of the last fence that was recorded
	completed  uint64 // fences up to this position are known to be complete
	next       *Queue[T]
}

// Retired reports whether [Tracker.Retire] has closed the queue.
func (q *Queue[T]) Retired() bool { return q.retired }

// InUse reports whether any item is noted as used by the stream.
func (q *Queue[T]) InUse() bool { return q.uses > 0 }

// Close retires, with no last fence, a queue that is not in use.
func (q *Queue[T]) Close() { q.retired = true }

// Latest returns an event that completes no sooner than any fence now queued, or 0 if there
// is none to wait for. known is false if no event does.
func (q *Queue[T]) Latest() (event cudaext.Event, known bool) {
	for f := q.head; f != nil; f = f.next {
		if !f.unrecorded {
			event = f.event
		}
	}
	return event, q.head == nil || max(q.recorded, q.completed) >= q.tail.position
}

// finished reports whether the stream is retired and all its work is done.
func (q *Queue[T]) finished() bool { return q.retired && q.head == nil }

// Tracker is the queues and the event pool of one context.
type Tracker[T any] struct {
	first, last *Queue[T] // of those with a fence, in the order of polling
	busy        int
	countdown   int    // calls of Due until the next poll
	seenWaits   uint64 // the device's HostWaits at the last poll after one
	spare       *fence[T]
	dev         cudaext.Device
	mode        optional.Calls
	deliver     func(*Queue[T], T)

	// Paused stops all polling and waiting.
	Paused bool

	Records, Queries int64 // driver calls
}

// NewTracker returns a tracker that calls deliver for each completed fence.
func NewTracker[T any](dev cudaext.Device, deliver func(*Queue[T], T)) Tracker[T] {
	return Tracker[T]{dev: dev, mode: optional.Of(dev), deliver: deliver}
}

// SetDevice changes who gets the tracker's calls, which must be the same device underneath.
func (t *Tracker[T]) SetDevice(dev cudaext.Device) { t.dev = dev }

// Busy reports whether any fence is queued.
func (t *Tracker[T]) Busy() bool { return t.first != nil }

// HasSpare reports whether the pool has an event.
func (t *Tracker[T]) HasSpare() bool { return t.spare != nil }

// AddSpare puts events into the pool, but for any that is 0.
func (t *Tracker[T]) AddSpare(events ...cudaext.Event) {
	for _, e := range events {
		t.recycle(&fence[T]{event: e})
	}
}

// TakeSpare removes an event from the pool, or returns 0.
func (t *Tracker[T]) TakeSpare() cudaext.Event { return t.newFence(nil).event }

func (t *Tracker[T]) newFence(q *Queue[T]) *fence[T] {
	f := t.spare
	if f == nil {
		return &fence[T]{queue: q}
	}
	t.spare, f.next, f.queue = f.next, nil, q
	return f
}

func (t *Tracker[T]) recycle(f *fence[T]) {
	if f.event != 0 {
		*f = fence[T]{event: f.event, next: t.spare}
		t.spare = f
	}
}

// Uses is the streams that use one item, each with an event set aside, so that
// letting go of the item never has to create one.
type Uses[T any] struct{ first *fence[T] }

// Each calls f with each queue of the set.
func (u *Uses[T]) Each(f func(*Queue[T])) {
	for each := u.first; each != nil; each = each.next {
		f(each.queue)
	}
}

// AddUse puts q into the set. If that takes an event and the pool has none, it reports
// false, or with evenWithoutEvent adds a fence that will be unrecorded.
func (t *Tracker[T]) AddUse(u *Uses[T], q *Queue[T], evenWithoutEvent bool) bool {
	link := &u.first
	for f := *link; f != nil; f = *link {
		switch {
		case f.queue == q:
			return true
		case f.queue.finished():
			// A long-lived item would otherwise gather every stream there ever was.
			*link = f.next
			f.queue.uses--
			t.recycle(f)
		default:
			link = &f.next
		}
	}
	if t.spare == nil && !evenWithoutEvent {
		return false
	}
	*link = t.newFence(q)
	q.uses++
	return true
}

// Forget empties the set.
func (t *Tracker[T]) Forget(u *Uses[T]) {
	for u.first != nil {
		f := u.first
		u.first = f.next
		f.queue.uses--
		t.recycle(f)
	}
}

// Enqueue empties the set into its queues and returns how many times item will be
// delivered. That holds even with an error, which is a failed recording.
func (t *Tracker[T]) Enqueue(u *Uses[T], item T) (deliveries int, err error) {
	for u.first != nil {
		f := u.first
		u.first, f.next = f.next, nil
		f.queue.uses--
		if f.queue.finished() {
			t.recycle(f)
			continue
		}
		if failure := t.push(f, item); err == nil {
			err = failure
		}
		deliveries++
	}
	return deliveries, err
}

// Retire adds a last fence to q, an unrecorded one if the pool is empty. When item is
// delivered, all work on the stream is done. That holds even with an error, which is
// a failed recording.
func (t *Tracker[T]) Retire(q *Queue[T], item T) error {
	err := t.push(t.newFence(q), item)
	q.retired = true
	return err
}

// Abandon is Retire for a handle that may be dead, so the last fence is unrecorded.
func (t *Tracker[T]) Abandon(q *Queue[T], item T) {
	_ = t.push(&fence[T]{queue: q}, item) // without an event there is no driver call
	q.retired = true
}

func (t *Tracker[T]) push(f *fence[T], item T) (err error) {
	q := f.queue
	f.item, f.unrecorded = item, true
	if !q.retired {
		q.queued++
	}
	f.position = q.queued
	if !q.retired && !q.Deferred {
		err = t.record(f)
	}
	if q.head == nil {
		q.head = f
		t.pollLast(q)
	} else {
		q.tail.next = f
	}
	q.tail = f
	return err
}

// record takes the last fence of its queue.
func (t *Tracker[T]) record(f *fence[T]) error {
	if f.event == 0 {
		return nil
	}
	t.Records++
	err := t.dev.RecordEvent(f.event, f.queue.Handle)
	if err == nil {
		f.unrecorded, f.queue.recorded = false, f.position
	}
	return err
}

// Resume records one event for all the fences that were added while q was deferred.
func (t *Tracker[T]) Resume(q *Queue[T]) error {
	q.Deferred = false
	if q.head == nil || !q.tail.unrecorded {
		return nil
	}
	return t.record(q.tail)
}

// Each calls f with the item of every queued fence.
func (t *Tracker[T]) Each(f func(T)) {
	for q := t.first; q != nil; q = q.next {
		for each := q.head; each != nil; each = each.next {
			f(each.item)
		}
	}
}
