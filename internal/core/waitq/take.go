package waitq

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// givenOrder returns the indexes of the sizes that are not zero.
func givenOrder(sizes []int64) []int {
	order := make([]int, 0, len(sizes))
	for i, size := range sizes {
		if size > 0 {
			order = append(order, i)
		}
	}
	return order
}

// packingOrder puts small sizes first, as they cannot use what a large one's segment has
// to spare, and then the largest.
func packingOrder(sizes []int64) []int {
	order := givenOrder(sizes)
	slices.SortStableFunc(order, func(i, j int) int {
		return cmp.Or(cmp.Compare(ledger.KindOf(sizes[i]), ledger.KindOf(sizes[j])), cmp.Compare(sizes[j], sizes[i]))
	})
	return order
}

type allocFunc func(heap.Spec) (heap.Handle, error)

// takeAll allocates the sizes in this order. After a failure, or a panic in the user's
// code, it frees what it took.
func (c *call) takeAll(order []int, alloc allocFunc) ([]heap.Handle, error) {
	buffers, complete := make([]heap.Handle, len(c.sizes)), false
	defer func() {
		if !complete {
			c.heap.Discard(buffers...)
		}
	}()
	for _, i := range order {
		var err error
		buffers[i], err = alloc(c.waiter.Spec(i))
		if err != nil {
			return nil, err
		}
		c.taken++
	}
	complete = true
	return buffers, nil
}

// takeUnlessClosed is takeAll for the first call in the queue.
func (c *call) takeUnlessClosed(order []int, alloc allocFunc) ([]heap.Handle, error) {
	c.holding.Lock()
	defer c.holding.Unlock()
	if _, err := c.need(); err != nil {
		return nil, err
	}
	return c.takeAll(order, alloc)
}

// takeCached serves the call from the cache, in whichever order fits.
func (c *call) takeCached(take func([]int, allocFunc) ([]heap.Handle, error)) ([]heap.Handle, error) {
	if d, err := c.waiter.Need(); err != nil || d.Cached < d.Bytes {
		return nil, cmp.Or(err, heap.ErrNoRoom)
	}
	given := givenOrder(c.sizes)
	buffers, err := take(given, c.heap.FromCache)
	if errors.Is(err, heap.ErrNoRoom) && len(given) > 1 {
		return take(packingOrder(c.sizes), c.heap.FromCache)
	}
	return buffers, err
}

// takeWithRecovery tries all that the allocator can do by itself.
func (c *call) takeWithRecovery() (buffers []heap.Handle, err error) {
	given := givenOrder(c.sizes)
	// Pending frees are waited for with nothing held, and only if the driver has no room.
	if u := c.heap.Usage(); u.HasPending && !u.Capturing {
		buffers, err = c.takeUnlessClosed(given, c.allocBy(heap.Plan{FirstStep: true}))
		if !errors.Is(err, heap.ErrNoRoom) {
			return buffers, err
		}
		cached := func() error {
			err = c.waiter.Watch()
			if err == nil {
				buffers, err = c.takeCached(c.takeUnlessClosed)
			}
			return err
		}
		err = c.heap.WaitForPending(c.leavable(cached))
		if err == nil {
			err = cached()
		}
		if !errors.Is(err, heap.ErrNoRoom) {
			return buffers, unlessServed(err)
		}
	}
	buffers, err = c.takeUnlessClosed(given, c.allocBy(heap.Plan{}))
	if !errors.Is(err, heap.ErrNoRoom) || len(given) == 1 {
		return buffers, err
	}
	// The first buffers may have pinned segments that the others needed released.
	if err := c.heap.ReleaseCache(c.leavable(func() error { return heap.ErrNoRoom })); err != nil {
		return nil, err
	}
	return c.takeUnlessClosed(packingOrder(c.sizes), c.allocBy(heap.Plan{}))
}

// allocNow is a plain allocation, for a call that may not wait.
func (c *call) allocNow(spec heap.Spec) (heap.Handle, error) {
	x, err := c.heap.FromCache(spec)
	if !errors.Is(err, heap.ErrNoRoom) {
		return x, err
	}
	r := &heap.Request{Spec: spec}
	err = c.heap.Miss(r)
	return r.Buffer(), err
}

// allocBy returns an allocation that runs the steps of the plan, but can leave during their waits.
func (c *call) allocBy(plan heap.Plan) allocFunc {
	return func(spec heap.Spec) (x heap.Handle, err error) {
		fromCache := func() (err error) {
			x, err = c.heap.FromCache(spec)
			return err
		}
		if err := fromCache(); !errors.Is(err, heap.ErrNoRoom) {
			return x, err
		}
		r := &heap.Request{Spec: spec}
		plan.Wait = c.leavable(fromCache)
		err = c.heap.RunSteps(r, plan)
		return cmp.Or(r.Buffer(), x), unlessServed(err)
	}
}

// errServed ends a wait during which the call got what it needs.
var errServed = errors.New("served meanwhile")

func unlessServed(err error) error {
	if errors.Is(err, errServed) {
		return nil
	}
	return err
}

// leavable returns a way to wait that runs each job on another goroutine. A job waits for the slowest
// stream, so until then it calls retry whenever memory may have been freed, and leaves if that returns
// anything but heap.ErrNoRoom.
func (c *call) leavable(retry func() error) heap.Wait {
	return func(job func() error) error {
		done := make(chan error, 1)
		go func() { done <- job() }()
		poll := time.NewTicker(pollInterval)
		defer poll.Stop()
		for {
			select {
			case err := <-done:
				return err
			case <-c.woken:
			case <-poll.C:
			case <-c.ctx.Done():
			case <-c.closed:
			}
			if _, err := c.need(); err != nil {
				return err
			}
			if err := retry(); !errors.Is(err, heap.ErrNoRoom) {
				return cmp.Or(err, errServed)
			}
		}
	}
}
