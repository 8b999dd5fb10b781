package allocator

import (
	"context"
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/pages"
	"github.com/cualloc/cualloc/internal/core/segments"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/stats"
)

// Policy is how a [Pool] gets memory from the driver.
type Policy uint8

const (
	// Segments is cuMemAlloc. [Buffer.Export] needs it.
	Segments Policy = iota
	// Pages is what expandable_segments:True does. Only such a pool can sleep.
	Pages
)

func (p Policy) factory(config *settings.Config) *heap.Factory {
	switch {
	case config.NoCaching:
		return segments.Uncached
	case p == Pages:
		return pages.Factory
	}
	return segments.Cached
}

// Pool is memory kept apart from the allocator's own cache and from other pools: for a
// CUDA graph, for buffers that are shared between processes, or to be returned all at
// once. It counts towards the allocator's limit and counters, and unless a graph uses
// it, its idle memory is released before any allocation fails. It is safe for any number
// of goroutines.
type Pool struct {
	a     *Allocator
	scope *heap.Scope
}

// NewPool returns an empty pool, whose buffers carry the label. For Pages on a device
// without the virtual memory calls, the error says why.
func (a *Allocator) NewPool(label string, policy Policy) (*Pool, error) {
	if policy > Pages {
		return nil, fmt.Errorf("cualloc: there is no policy %d", policy)
	}
	scope, err := a.heap.NewPool(label, policy.factory(a.heap.Settings()), policy == Segments)
	if err != nil {
		return nil, err
	}
	return &Pool{a, scope}, nil
}

// Alloc is [Allocator.Alloc] from the pool.
func (p *Pool) Alloc(size int64, stream Stream) (Buffer, error) {
	x, err := p.a.heap.Alloc(size, stream.s, p.scope)
	return Buffer{x}, err
}

// TryAlloc is [Allocator.TryAlloc] from the pool.
func (p *Pool) TryAlloc(size int64, stream Stream) (buf Buffer, ok bool, err error) {
	return p.a.try(size, stream, p.scope)
}

// AllocWait is [Allocator.AllocWait] from the pool.
func (p *Pool) AllocWait(ctx context.Context, stream Stream, sizes ...int64) ([]Buffer, error) {
	return p.a.wait(ctx, stream, p.scope, sizes)
}

// Scope is [Allocator.Scope] for buffers from the pool.
func (p *Pool) Scope(label string) *Scope { return &Scope{p.a, p.a.heap.NewScope(p.scope, label)} }

// Stats returns the pool's share of the allocator's counters.
func (p *Pool) Stats() stats.Pool { return p.scope.PoolStats() }

// Close refuses further allocations and returns the pool's idle memory to the driver. It
// waits for the device, and no graph that was captured into the pool may be launched
// again. Live buffers stay valid; their memory is released with the cache once they are
// freed. Close fails while any capture is open. Closing again does no harm.
func (p *Pool) Close() error { return p.scope.ClosePool() }

// Capturing runs f, in which the program captures work on these streams into a CUDA
// graph. A capture or a stream that is not declared is noticed at its first free, and gets
// a pool of its own that lasts as long as the graph.
//
// Meanwhile every allocation on those streams comes from the pool, whoever makes it, and
// the allocator makes no call that would break a capture: it releases nothing, and
// EmptyCache takes effect afterwards. So on a device that is short of memory, Capturing
// first empties the cache. AllocWait on those streams does not wait.
//
// The graph's addresses stay valid until the pool is closed, also those of buffers that
// are freed during the capture or come from the pool. Keep any other buffer that the
// graph uses for as long as the graph. From then on the pool serves only captures. A
// later one reuses its memory, so graphs that share a pool must not run at the same time,
// and each may overwrite the others' freed buffers.
//
// If f fails, the pool keeps nothing for this capture, so launch no graph that f made.
func (p *Pool) Capturing(f func() error, streams ...Stream) (err error) {
	if f == nil || len(streams) == 0 {
		return fmt.Errorf("%w: Capturing needs a function and a stream", ErrCapture)
	}
	end, err := p.scope.BeginCapture(convert(streams, func(s Stream) *heap.Stream { return s.s }))
	if err != nil {
		return err
	}
	failed := true // also if f panics
	defer func() { err = errors.Join(err, end(failed)) }()
	err = f()
	failed = err != nil
	return err
}
