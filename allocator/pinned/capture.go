package pinned

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
)

// capture is one call of Capturing, and the blocks that its graphs may use.
type capture struct{ held holds }

// Capturing runs f, in which the program captures CUDA graphs. Meanwhile the allocator
// makes no call that would break a capture: it waits for nothing and releases nothing, so
// memory runs out sooner, and EmptyCache and Close take effect afterwards.
//
// A buffer that is copied or recorded on a capturing stream meanwhile is held for the
// graph: if it is freed, its memory is not reused until release is called. Outside
// Capturing it is held until the graph is destroyed.
//
// Call release, which is never nil, when no graph that was captured while f ran will be
// launched again. It waits for the device, fails while any capture is open, and may be called again.
func (a *Allocator) Capturing(f func() error) (release func() error, err error) {
	c := &capture{held: holds{}}
	release = func() error { return a.releaseHeld(c) }
	if f == nil {
		return release, wrap(errors.New("the function to capture is nil"))
	}
	a.growth.Lock()
	a.locked(func() {
		a.captures[c] = struct{}{}
		a.fences.Paused = true
	})
	a.growth.Unlock()
	defer func() {
		if failure := a.endCapture(c); failure != nil {
			err = errors.Join(err, wrap(failure))
		}
	}()
	return release, f()
}

func (a *Allocator) endCapture(c *capture) error {
	a.growth.Lock()
	defer a.growth.Unlock()
	var due bool
	a.locked(func() {
		delete(a.captures, c)
		a.fences.Paused = len(a.captures) > 0
		a.forgetDeclaredGraphs()
		due = a.emptyLater
	})
	if due {
		return a.empty()
	}
	return nil
}

func (a *Allocator) releaseHeld(c *capture) error {
	a.growth.Lock()
	defer a.growth.Unlock()
	var none, capturing, closed bool
	a.locked(func() {
		none, capturing, closed = len(c.held) == 0, len(a.captures) > 0 || a.followsOpenCapture(), a.closed
	})
	switch {
	case none:
		return nil
	case capturing:
		return fmt.Errorf("%w: releasing a graph's buffers waits for the device", ErrCapture)
	}
	// A replay may still be running, on any stream.
	if err := a.relaxed(a.dev.Synchronize); err != nil {
		return wrap(err)
	}
	a.locked(func() {
		a.endUses(c.held)
		c.held = nil
	})
	if closed {
		return wrap(a.empty())
	}
	return nil
}

// relaxed runs calls that would break a capture in global mode on any thread, so that
// ordinary use is harmless even to a capture that the allocator was not told of.
func (a *Allocator) relaxed(calls func() error) error {
	if a.graphs == nil {
		return calls()
	}
	return a.graphs.Relaxed(calls)
}

func (a *Allocator) isCapturing(stream cudaext.Stream) (bool, error) {
	if a.graphs == nil {
		return false, nil
	}
	return a.graphs.IsCapturing(stream)
}
