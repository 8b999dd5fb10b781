// Package waitq is the queue of calls that wait for memory, first come, first served.
//
// It has no goroutine of its own. The first caller in the queue tries to allocate, and the
// others sleep. Only a wait for the device runs on another goroutine, so that the caller
// can leave meanwhile, and that goroutine never allocates.
//
// # Invariants
//
//   - A call gets all of its sizes or none, and holds none while it waits for a free.
//   - The user's code runs on the caller's goroutine, with nothing held. If it panics or
//     exits, the next caller takes over.
//   - The cache is emptied only if the counters say that this could serve the call, and
//     something has changed since that last failed.
package waitq

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/stats"
)

// ErrFull says that max_waiters calls already wait.
var ErrFull = errors.New("cualloc: too many allocations are waiting")

// Queue is the waiting calls of one heap. Make one with [New].
type Queue struct {
	heap   *heap.Heap
	closed chan struct{}
	// holding is locked while the first call has buffers that it may yet give back.
	holding sync.Mutex

	mu              sync.Mutex
	lines           map[*heap.Scope]*list.List // of *place; none is empty
	waiting         int64
	waits, timeouts int64
	waitTime        time.Duration
}

// device stands for the line of the calls that no quota holds.
var device *heap.Scope

// New returns an empty queue.
func New(h *heap.Heap) *Queue {
	return &Queue{heap: h, closed: make(chan struct{}), lines: map[*heap.Scope]*list.List{}}
}

// AddTo fills in the queue's counters, and returns how many of the waiting calls a quota holds.
func (q *Queue) AddTo(s *stats.Stats) (atQuotas int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s.Waiting, s.Waits, s.WaitTimeouts, s.WaitTime = q.waiting, q.waits, q.timeouts, q.waitTime
	if line := q.lines[device]; line != nil {
		return q.waiting - int64(line.Len())
	}
	return q.waiting
}

// Close fails all calls, now and later, without waiting for the device. When it returns
// they hold nothing that could be taken for a leak.
func (q *Queue) Close() {
	q.mu.Lock()
	select {
	case <-q.closed:
	default:
		close(q.closed)
	}
	q.mu.Unlock()
	q.holding.Lock()
	defer q.holding.Unlock()
}

// Alloc returns a buffer of each size, otherwise as spec says.
func (q *Queue) Alloc(ctx context.Context, spec heap.Spec, sizes []int64) ([]heap.Handle, error) {
	buffers, err := q.hit(spec, sizes)
	if buffers == nil && err == nil {
		sizes := slices.Clone(sizes) // so that the caller's can stay on its stack
		c := &call{Queue: q, ctx: ctx, waiter: q.heap.NewWaiter(spec, sizes), sizes: sizes}
		buffers, err = c.run()
		c.waiter.Finish(buffers, err)
	}
	for i := 0; i < len(buffers) && err == nil; i++ {
		_, err = q.heap.Prepare(buffers[i])
		if err != nil {
			q.heap.Discard(buffers...)
			return nil, err
		}
	}
	return buffers, err
}

// hit serves the usual call, of one size while nobody waits, as a plain hit. Otherwise it returns nil.
func (q *Queue) hit(spec heap.Spec, sizes []int64) ([]heap.Handle, error) {
	q.mu.Lock()
	waiting := q.waiting
	q.mu.Unlock()
	if len(sizes) != 1 || waiting > 0 || spec.Recorded { // a record must show that the call could have waited
		return nil, nil
	}
	spec.Size = sizes[0]
	x, err := q.heap.FromCache(spec)
	switch {
	case err == nil:
		return []heap.Handle{x}, nil
	case errors.Is(err, heap.ErrNoRoom) || heap.Refusal(err) != nil:
		return nil, nil //nolint:nilerr // the call waits for those
	}
	return nil, err
}

// Ask allocates nothing. It returns the error that Alloc would before any wait, or else reports
// whether other calls are ahead of that one.
func (q *Queue) Ask(spec heap.Spec, sizes []int64) (behind bool, err error) {
	c := &call{Queue: q, waiter: q.heap.NewWaiter(spec, sizes)}
	d, err := c.admit()
	c.waiter.Finish(nil, err)
	return err == nil && !c.mayOvertake(d.Quotas), err
}

// admit fails if no free could ever make room for the call.
func (c *call) admit() (heap.Need, error) {
	d, err := c.waiter.Need()
	if err == nil && d.Bytes > max(d.Capacity, 0) {
		err = c.heap.Fail(c.waiter.Total(d.Bytes))
	}
	return d, err
}

func (c *call) run() ([]heap.Handle, error) {
	d, err := c.admit()
	switch {
	case err != nil:
		return nil, err
	case d.Bytes == 0:
		return make([]heap.Handle, len(c.sizes)), nil
	case d.OverQuota == nil && c.mayOvertake(d.Quotas):
		if buffers, err := c.takeCached(c.takeAll); !errors.Is(err, heap.ErrNoRoom) && heap.Refusal(err) == nil {
			return buffers, err
		}
	}
	// A hook may be running for the first call, which cannot wait for itself.
	if !d.Captured && !c.heap.Pressure.Runs.Inside() {
		if buffers, err := c.waitInTurn(); !errors.Is(err, errCaptured) {
			return buffers, err
		}
	}
	return c.takeAll(givenOrder(c.sizes), c.allocNow)
}

// wait passes through the line of the device.
func (c *call) wait() (buffers []heap.Handle, err error) {
	c.woken = c.waiter.Enter()
	defer c.leaveFrom(len(c.places))
	defer c.waiter.Leave()
	if err := c.join(device); err != nil {
		return nil, err
	}
	first := c.places[len(c.places)-1].first
	for {
		if _, err := c.need(); err != nil {
			return nil, err
		}
		select {
		case <-first:
			return c.serve()
		case <-c.woken:
		case <-c.ctx.Done():
		case <-c.closed:
		}
	}
}

// join adds the call to the line of a scope's quota, or to that of the device.
func (c *call) join(scope *heap.Scope) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	line := cmp.Or(c.lines[scope], list.New())
	if most := c.heap.Settings().MaxWaiters; line.Len() >= most {
		return fmt.Errorf("%w: max_waiters is %d", ErrFull, most)
	}
	p := &place{scope: scope, first: make(chan struct{})}
	if line.Len() == 0 {
		close(p.first)
	}
	p.entry, c.lines[scope], c.places = line.PushBack(p), line, append(c.places, p)
	if c.since.IsZero() {
		c.since = time.Now()
		c.waiting++
	}
	return nil
}

// leaveFrom gives up all but the first n places, the last first.
func (c *call) leaveFrom(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range slices.Backward(c.places[n:]) {
		line := c.lines[p.scope]
		if next := p.entry.Next(); next != nil && p.entry == line.Front() {
			close(next.Value.(*place).first)
		}
		line.Remove(p.entry)
		if line.Len() == 0 {
			delete(c.lines, p.scope)
		}
	}
	c.places = c.places[:n]
}

// finish ends the wait, and counts it if the call was in any line.
func (c *call) finish(err error) {
	c.leaveFrom(0)
	if c.since.IsZero() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting--
	c.waits++
	c.waitTime += time.Since(c.since)
	if errors.Is(err, context.DeadlineExceeded) {
		c.timeouts++
	}
}
