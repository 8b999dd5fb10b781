package allocator

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cualloc/cualloc/internal/core/heap"
)

// Capture is a graph capture that was declared with [Pool.BeginCapture].
type Capture struct {
	mu      sync.Mutex
	end     func(failed bool) error // nil once it is over
	aborted bool
}

// BeginCapture declares that the program is about to capture work on these streams into a CUDA
// graph. Call it before cuStreamBeginCapture, and [Capture.End] after cuStreamEndCapture. A capture
// or a stream that is not declared is noticed at its first free, and gets a pool of its own that
// lasts as long as the graph.
//
// Until End, every allocation on those streams comes from the pool, whoever makes it, and
// the allocator makes no call that would break a capture: it releases nothing, and
// EmptyCache takes effect afterwards. So on a device that is short of memory, BeginCapture
// first empties the cache. AllocWait on those streams does not wait.
//
// The graph's addresses stay valid until the pool is closed, also those of buffers that
// are freed during the capture or come from the pool. Keep any other buffer that the
// graph uses for as long as the graph. From then on the pool serves only captures. A
// later one reuses its memory, so graphs that share a pool must not run at the same time,
// and each may overwrite the others' freed buffers.
func (p *Pool) BeginCapture(streams ...Stream) (*Capture, error) {
	if len(streams) == 0 {
		return nil, fmt.Errorf("%w: a capture needs a stream", ErrCapture)
	}
	end, err := p.scope.BeginCapture(convert(streams, func(s Stream) *heap.Stream { return s.s }))
	if err != nil {
		return nil, err
	}
	return &Capture{end: end}, nil
}

// End ends the capture, and the pool keeps its memory for the graph. The capture is over even if
// the driver fails. Ending again does nothing, and ending after Abort gives [ErrCapture].
func (c *Capture) End() error { return c.finish(false) }

// Abort ends a capture that has failed. The pool keeps nothing for it, so launch no graph that it
// made. After End it does nothing, so it can be deferred.
func (c *Capture) Abort() error { return c.finish(true) }

func (c *Capture) finish(failed bool) error {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if end := c.end; end != nil {
		c.end, c.aborted = nil, failed
		return end(failed)
	}
	if c.aborted && !failed {
		return fmt.Errorf("%w: the capture was aborted, so no memory is kept for its graph", ErrCapture)
	}
	return nil
}

// Capturing runs f between [Pool.BeginCapture] and [Capture.End]. If f fails or panics, the
// capture is aborted, so launch no graph that f made.
func (p *Pool) Capturing(f func() error, streams ...Stream) (err error) {
	if f == nil {
		return fmt.Errorf("%w: Capturing needs a function", ErrCapture)
	}
	capture, err := p.BeginCapture(streams...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, capture.Abort()) }()
	if err := f(); err != nil {
		return err
	}
	return capture.End()
}
