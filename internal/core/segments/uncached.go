package segments

import "github.com/cualloc/cualloc/internal/core/heap"

// Uncached makes a policy that gives each request a driver allocation of its exact size,
// so that compute-sanitizer sees every buffer's bounds. It goes with the setting
// no_caching, under which the heap searches no cache and releases after each free.
var Uncached = &heap.Factory{Name: "segments", New: func(h heap.Backend) (heap.Policy, error) { return &uncached{policy{backend: h}}, nil }}

type uncached struct{ policy }

func (p *uncached) Steps() []heap.Step {
	grow := func(r *heap.Request) error { return p.growBy(r, r.Size, r.Exact) }
	return []heap.Step{
		{Name: "ask the driver", Grow: grow},
		{Name: "wait for pending frees", MakeRoom: p.backend.ReleaseAll, Grow: grow},
	}
}
