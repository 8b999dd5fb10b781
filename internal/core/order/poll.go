package order

import (
	"errors"

	"github.com/cualloc/cualloc/cudaext"
)

// Skipping a poll is always safe, as if the work had completed later, and a query can cost
// as much as thirty cache hits.
const (
	// After a wait on the host, polling stops at so many queues that have nothing to deliver.
	// So its cost follows what it delivers, and after a wait for everything it finds everything.
	idleQueuesAfterWait = 2
	// Otherwise one queue is polled now and then: each in callsPerRound calls, but with many
	// queues no more often than one in leastCallsPerPoll.
	callsPerRound     = 256
	leastCallsPerPoll = 32
)

// Due reports whether to call [Tracker.PollDue]. It is for every allocation while the tracker is busy.
func (t *Tracker[T]) Due() bool {
	t.countdown--
	return t.countdown <= 0 || t.dev.HostWaits() != t.seenWaits
}

// PollDue polls as much as is likely to pay.
func (t *Tracker[T]) PollDue() error {
	if t.Paused {
		return nil
	}
	t.countdown = max(callsPerRound/max(t.busy, 1), leastCallsPerPoll)
	waits := t.dev.HostWaits()
	if waits == t.seenWaits {
		return t.PollSome(1)
	}
	err := t.PollSome(idleQueuesAfterWait)
	if err == nil {
		t.seenWaits = waits
	}
	return err
}

// Poll delivers all items whose fences have completed.
func (t *Tracker[T]) Poll() error { return t.PollSome(t.busy) }

// PollSome is Poll, but stops at so many queues that have nothing to deliver. The next call
// goes on where this one stopped, so none starves.
func (t *Tracker[T]) PollSome(idle int) error {
	if t.busy == 0 || t.Paused {
		return nil
	}
	defer t.mode.Unrelax(t.mode.Relax())
	for left := t.busy; left > 0 && idle > 0; left-- {
		q := t.first
		head := q.head
		if err := t.pollQueue(q); isCaptured(err) {
			q.distrust()
		} else if err != nil {
			return err
		}
		if q.head == head {
			idle--
		}
		t.first, t.busy = q.next, t.busy-1
		q.next = nil
		if q.head != nil {
			t.pollLast(q)
		}
	}
	return nil
}

// isCaptured reports whether err says that an event was recorded within a capture, as one is if
// its stream's owner captures without telling us. Such an event never completes. No document says
// which error it gives once the capture has ended, so an invalid value counts too: the cost of a
// wrong guess is only a wait for the device.
func isCaptured(err error) bool {
	const capturedEvent cudaext.Result = 907
	return err != nil && (errors.Is(err, capturedEvent) || errors.Is(err, cudaext.ErrInvalidValue))
}

// distrust makes every fence of q unrecorded.
func (q *Queue[T]) distrust() {
	for f := q.head; f != nil; f = f.next {
		f.unrecorded = true
	}
	q.recorded = q.completed
}

func (t *Tracker[T]) pollLast(q *Queue[T]) {
	if t.first == nil {
		t.first = q
	} else {
		t.last.next = q
	}
	t.last = q
	t.busy++
}

func (t *Tracker[T]) pollQueue(q *Queue[T]) error {
	askedLast := false
	for f := q.head; f != nil; f = q.head {
		if f.position > q.completed {
			if q.recorded <= q.completed {
				return nil // only unrecorded fences are left
			}
			recorded := f
			for recorded.unrecorded {
				recorded = recorded.next
			}
			t.Queries++
			if done, err := t.dev.QueryEvent(recorded.event); !done || err != nil {
				return err
			}
			q.completed = recorded.position
			// Where one has completed, usually all have, and the last speaks for the rest.
			if last := q.tail; !askedLast && !last.unrecorded && last.position > q.completed+1 {
				t.Queries++
				done, err := t.dev.QueryEvent(last.event)
				askedLast = true
				if err != nil {
					return err
				}
				if done {
					q.completed = last.position
				}
			}
		}
		item := f.item
		q.head = f.next
		t.recycle(f)
		t.deliver(q, item)
	}
	q.tail = nil
	return nil
}

// Wait is one wait on the host, to run without the owner's lock. Its event may be
// reused meanwhile, but only after the work in question has completed.
type Wait[T any] struct {
	event      cudaext.Event
	unrecorded bool
	queue      *Queue[T]
	position   uint64
}

// Waits returns the waits after which every fence now queued is complete.
func (t *Tracker[T]) Waits() (waits []Wait[T]) {
	if t.Paused {
		return nil
	}
	for q := t.first; q != nil; q = q.next {
		for f := q.head; f != nil; f = f.next {
			if f.position > q.completed && (!f.unrecorded || f.next == nil && q.recorded < f.position) {
				waits = append(waits, Wait[T]{f.event, f.unrecorded, q, f.position})
			}
		}
	}
	return waits
}

// ForDevice reports whether the wait is for all work, and so stands for the others too.
func (w Wait[T]) ForDevice() bool { return w.unrecorded }

// Run waits.
func (w Wait[T]) Run(dev cudaext.Device) error {
	if !w.unrecorded {
		if err := dev.SynchronizeEvent(w.event); !isCaptured(err) {
			return err
		}
	}
	return dev.Synchronize()
}

// Done notes that the wait has ended, so that a poll need not ask again.
func (w Wait[T]) Done() { w.queue.completed = max(w.queue.completed, w.position) }

// TakeSpares empties the event pool.
func (t *Tracker[T]) TakeSpares() (events []cudaext.Event) {
	for t.HasSpare() {
		events = append(events, t.TakeSpare())
	}
	return events
}
