package waitq

import (
	"context"
	"errors"
	"time"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

const (
	// recheckInterval is how often the first call looks for room that no free announces:
	// memory that others gave back, dropped collected buffers, the user's own caches.
	recheckInterval = 100 * time.Millisecond
	// pollInterval is how often it looks for completed events.
	pollInterval = time.Millisecond
	// longestPause bounds the time between attempts that the counters do not call for.
	longestPause = 32 * recheckInterval
)

// errCaptured takes a call out of the queue. Nobody else's free can reach a capture, and
// those ahead may be waiting for it to end.
var errCaptured = errors.New("the stream is being captured")

// call is one call of [Queue.Alloc].
type call struct {
	*Queue
	ctx    context.Context
	waiter *heap.Waiter
	sizes  []int64
	woken  <-chan struct{}
	places []*place  // in the lines of its quotas, innermost first, and then in that of the device
	since  time.Time // when it first joined one

	taken int // buffers made in this attempt
	// Of the failed attempts: the most that could be had after one, and the pause after the last.
	attempted        bool
	mostAfterFailure int64
	pause            time.Duration
	retryAt          time.Time
	askedAt          time.Time // when the first step last ran
}

// need returns what the call needs, or an error if the call must leave the queue.
func (c *call) need() (heap.Need, error) {
	d, err := c.waiter.Need()
	select {
	case <-c.closed:
		return d, heap.ErrHeapClosed
	default:
	}
	switch {
	case err != nil:
		return d, err
	case c.ctx.Err() != nil:
		return d, c.ctx.Err()
	case d.Captured:
		return d, errCaptured
	}
	return d, nil
}

// readState returns the present state, and arranges to be woken when that changes.
func (c *call) readState() (d heap.Need, o heap.Headroom, err error) {
	err = c.waiter.Watch()
	if err != nil {
		return d, o, err
	}
	// In this order, a free that shows in the headroom is also among the events.
	o, err = c.heap.Headroom()
	if err != nil {
		return d, o, heap.Failed("cualloc", err)
	}
	d, err = c.need()
	return d, o, err
}

// serve is the loop of the first call in the queue.
func (c *call) serve() ([]heap.Handle, error) {
	var recheckAt time.Time
	for {
		d, o, err := c.readState()
		if err != nil {
			return nil, err
		}
		if d.OverQuota != nil {
			return nil, d.OverQuota
		}
		if d.Bytes > d.Capacity { // the limit was lowered
			return nil, c.heap.Fail(c.waiter.Total(d.Bytes))
		}
		if buffers, err := c.takeCached(c.takeUnlessClosed); !errors.Is(err, heap.ErrNoRoom) {
			return buffers, err
		}
		switch {
		case c.worthAttempting(d, o):
			if buffers, err := c.attempt(d); !errors.Is(err, heap.ErrNoRoom) {
				return buffers, err
			}
		case c.worthAsking(d, o):
			c.askedAt = time.Now()
			if buffers, err := c.takeUnlessClosed(givenOrder(c.sizes), c.heap.Try); !errors.Is(err, heap.ErrNoRoom) {
				return buffers, err
			}
			c.waiter.Asked()
		case !time.Now().Before(recheckAt):
			if !c.freeLive(d, o) {
				recheckAt = time.Now().Add(recheckInterval)
			}
		case noFreeCanCome(d, o) && !c.waitsForOthers(d, o):
			r := c.waiter.Total(d.Bytes)
			r.AddTried("wait until every other buffer is freed")
			return nil, c.heap.Fail(r)
		case o.Pending && o.Available >= d.Bytes:
			c.sleep(pollInterval)
		default:
			c.sleep(time.Until(recheckAt))
		}
	}
}

func noFreeCanCome(d heap.Need, o heap.Headroom) bool {
	return o.Buffers <= d.Own && o.Leased == 0 && !o.Capturing
}

func (c *call) waitsForOthers(d heap.Need, o heap.Headroom) bool {
	return c.heap.Settings().WaitForOthers && o.WithoutOthers >= d.Bytes && o.WithoutOthers > o.Available
}

// obtainable is what an attempt could get without counting on pending frees, which come
// and go with other goroutines' work.
func obtainable(o heap.Headroom) int64 { return o.Room + o.Releasable - o.PendingBytes }

func (c *call) worthAttempting(d heap.Need, o heap.Headroom) bool {
	// A pending block may be all that keeps a whole segment from being released.
	possible := o.Available >= d.Bytes && (o.Room+o.Releasable+d.Cached >= d.Bytes || o.Pending)
	switch {
	case !possible && !noFreeCanCome(d, o): // an error comes only after an attempt
		return false
	case !c.attempted || d.Changed || obtainable(o) >= c.mostAfterFailure+ledger.Granule || d.Freed && noFreeCanCome(d, o):
		return true
	}
	// The totals are no better, but the pieces may lie otherwise, or the driver have recovered.
	return (d.Freed || o.Room >= d.Bytes) && !time.Now().Before(c.retryAt)
}

// worthAsking reports whether to try the first step, which releases nothing. The counters
// show neither which pages a free has unpinned, nor that the driver's figure is too low.
func (c *call) worthAsking(d heap.Need, o heap.Headroom) bool {
	if o.Available >= d.Bytes {
		return d.Freed && o.Room+o.Releasable >= d.Bytes && time.Since(c.askedAt) >= recheckInterval
	}
	return o.WithoutOthers >= d.Bytes && time.Since(c.askedAt) >= longestPause
}

// attempt runs recovery, and remembers a failure.
func (c *call) attempt(d heap.Need) ([]heap.Handle, error) {
	c.waiter.BeginAttempt()
	c.taken = 0
	buffers, err := c.takeWithRecovery()
	if !errors.Is(err, heap.ErrNoRoom) {
		return buffers, err
	}
	c.waiter.EndAttempt(c.taken)
	o, err := c.heap.Headroom()
	if err != nil {
		return nil, heap.Failed("cualloc", err)
	}
	if d.Changed {
		c.mostAfterFailure = 0
	}
	c.attempted, c.mostAfterFailure = true, max(c.mostAfterFailure, obtainable(o))
	c.pause = min(max(2*c.pause, recheckInterval), longestPause)
	c.askedAt, c.retryAt = time.Now(), time.Now().Add(c.pause)
	return nil, heap.ErrNoRoom
}

// freeLive reports whether the program gave up memory, and so may have more to give.
func (c *call) freeLive(d heap.Need, before heap.Headroom) bool {
	if !c.heap.FreeLive(d.Bytes) {
		return false
	}
	after, err := c.heap.Headroom()
	if err != nil || after.Available <= before.Available || after.Capturing && after.Room <= before.Room {
		return false
	}
	c.retryAt = time.Time{}
	return true
}

func (c *call) sleep(longest time.Duration) {
	timer := time.NewTimer(longest)
	defer timer.Stop()
	select {
	case <-c.woken:
	case <-timer.C:
	case <-c.ctx.Done():
	case <-c.closed:
	}
}
