package heap

import "sync/atomic"

// Wait runs a job that may wait for the device, and returns its error. It may also run the job
// on another goroutine, and return an error of its own before that has ended.
type Wait func(job func() error) error

// Blocking waits on the caller's goroutine.
func Blocking(job func() error) error { return job() }

// turn is one caller's hold of waits, from its first wait to its end. With priority, other misses
// yield to it until then, or they would take the room that it makes.
type turn struct {
	h     *Heap
	wait  Wait
	over  chan struct{} // closed by end
	held  bool
	users atomic.Int32 // the jobs under way, and the caller; the last one unlocks
}

func (h *Heap) newTurn(wait Wait) *turn {
	t := &turn{h: h, wait: wait}
	t.users.Store(1)
	return t
}

// yield waits until no other turn has priority, if this one may wait at all.
func (t *turn) yield() error {
	ahead := t.h.priority.Load()
	if t.wait == nil || ahead == nil || ahead == t {
		return nil
	}
	left := make(chan struct{})
	defer close(left)
	return t.wait(func() error {
		select {
		case <-ahead.over:
		case <-left:
		}
		return nil
	})
}

// take gets waits, unless the turn has it, and reports whether it had to queue.
func (t *turn) take(priority bool) (queued bool, err error) {
	if t.held {
		return false, nil
	}
	t.over, t.held = make(chan struct{}), t.h.waits.tryLock()
	queued = !t.held
	if queued {
		err = t.run(func() error {
			t.held = t.h.waits.lockUnless(t.over)
			return nil
		})
	}
	if priority && err == nil {
		t.h.priority.Store(t)
	}
	return queued, err
}

// makeRoom runs f as a job, unless a capture began before the turn did.
func (t *turn) makeRoom(f func() (bool, error)) (bool, error) {
	t.h.assertWaitsHeld()
	if t.h.isCapturing() {
		return false, nil
	}
	var made bool
	err := t.run(func() (err error) {
		defer t.h.calls.Unrelax(t.h.calls.Relax())
		made, err = f()
		return wrap(err)
	})
	if err != nil {
		return false, err
	}
	return made, nil
}

func (t *turn) run(job func() error) error {
	t.users.Add(1)
	return t.wait(func() error {
		defer t.leave()
		return job()
	})
}

// end does not wait for a job that the caller has left behind.
func (t *turn) end() {
	if t.over != nil {
		t.h.priority.CompareAndSwap(t, nil)
		close(t.over)
		t.leave()
	}
}

func (t *turn) leave() {
	if t.users.Add(-1) == 0 && t.held {
		t.h.waits.Unlock()
	}
}

// inTurn runs one job in a turn of its own.
func (h *Heap) inTurn(wait Wait, priority bool, job func() error) error {
	t := h.newTurn(wait)
	defer t.end()
	_, err := t.take(priority)
	if err == nil {
		_, err = t.makeRoom(func() (bool, error) { return true, job() })
	}
	return err
}

// WaitForPending waits for the events of pending frees, unless a capture is open.
func (h *Heap) WaitForPending(wait Wait) error { return h.inTurn(wait, false, h.waitForPending) }

// ReleaseCache empties the cache as a miss does, unless a capture is open.
func (h *Heap) ReleaseCache(wait Wait) error {
	return h.inTurn(wait, true, func() error { return h.releaseFor(new(Request)) })
}
