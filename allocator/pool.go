package allocator

import (
	"context"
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
