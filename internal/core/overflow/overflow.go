// Package overflow is the policy on mapped host memory, behind the setting host_overflow.
// It serves one arena, to which the [Router] sends a request when the device has no room.
//
// A segment is one driver allocation, and returns to the host only whole. The router decides
// when, since that waits for the device. The policy keeps no records of its own.
package overflow

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

// factory makes the policy. It fails if the driver has no calls for host memory.
var factory = &heap.Factory{Name: "overflow", New: func(h heap.Backend) (heap.Policy, error) {
	memory, err := h.Device().HostMemory()
	return &policy{h, memory}, err
}}

type policy struct {
	backend heap.Backend
	memory  cudaext.HostMemory
}

func (p *policy) Traits() heap.Traits {
	return heap.Traits{OnHost: true, LeastRest: [2]int64{ledger.Alignment, ledger.Alignment}}
}

func (p *policy) Steps() []heap.Step {
	return []heap.Step{
		{Name: "overflow to the host", Grow: p.reuseOrGrow},
		{Name: "release idle host memory", MakeRoom: p.releaseFor, Grow: p.lastTry},
	}
}

func (p *policy) releaseFor(r *heap.Request) (bool, error) {
	return true, p.Release([]*heap.Arena{r.Cache.Arena}, heap.All)
}

func (p *policy) reuseOrGrow(r *heap.Request) error {
	if p.reuse(r, snug) || p.cluttered(r) {
		return nil
	}
	return p.grow(r)
}

// lastTry also finds the blocks that were pending, in segments that could not be released.
func (p *policy) lastTry(r *heap.Request) (err error) {
	if p.reuse(r, snug) {
		return nil
	}
	err = p.grow(r)
	if err == nil && !r.Done() {
		p.reuse(r, anyBlock)
	}
	return err
}

// grow serves r from a new segment, if the bound and the host allow one.
func (p *policy) grow(r *heap.Request) error {
	config := p.backend.Settings()
	left := config.HostOverflow - p.backend.Usage().Overflow.ReservedBytes.Current
	size := min(units.RoundUp(r.Size, ledger.Granule), left&-ledger.Alignment)
	usable := size
	if config.NoCaching { // so that compute-sanitizer sees the buffer's bounds
		size, usable = r.Size, r.Exact
	}
	r.HostRefusal = nil
	if r.Size > size || size > left {
		return nil
	}
	// Locking more than the host has would not fail, but get some process killed.
	if available, err := p.backend.Device().HostAvailable(); err == nil && size > available {
		r.HostRefusal = fmt.Errorf("the host has only %s available", units.Format(available))
		return nil
	}
	ptr, err := p.memory.AllocMapped(usable)
	if errors.Is(err, cudaext.ErrOutOfMemory) || errors.Is(err, errors.ErrUnsupported) {
		r.HostRefusal = err
		return nil
	}
	if err != nil {
		return heap.Failed("allocating host memory", err)
	}
	return p.backend.AddSegment(r, blocks.Addr(ptr), size)
}

func (p *policy) Release(arenas []*heap.Arena, _ int64) error {
	if err := p.backend.WaitForPending(); err != nil {
		return err
	}
	idle := func(v heap.Claim) []*heap.Block { return v.IdleSegments(arenas...) }
	return heap.Failed("releasing host memory", p.backend.Remove(idle, func(ptr cudaext.Ptr, _ int64) error { return p.memory.FreeMapped(ptr) }))
}

// AddPeer has nothing to do: every device reaches portable memory.
func (p *policy) AddPeer(cudaext.Device) error { return nil }
