// Package segments is the policy on cuMemAlloc. With expandable_segments:False it makes
// PyTorch's decisions exactly, up to the moment at which PyTorch would report out of memory,
// so that what people know carries over and the real allocator is an oracle. The default
// adds the ledger's guard, and leaves this policy for pages once the device is full.
//
// A segment is one driver allocation. It returns to the driver only whole, that is, when
// none of it is live or pending. Only segment_slack, which departs from PyTorch, has the
// policy keep records of its own: see slack.go.
package segments

import (
	"errors"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

// Cached makes the policy.
var Cached = &heap.Factory{Name: "segments", New: func(h heap.Backend) (heap.Policy, error) { return &policy{backend: h}, nil }}

type policy struct {
	backend heap.Backend
	slack   slack
}

func (p *policy) Traits() heap.Traits {
	return heap.Traits{Exportable: true, LeastRest: [2]int64{ledger.Small: ledger.Alignment, ledger.Large: ledger.SmallSize + 1}}
}

func (p *policy) Steps() []heap.Step {
	steps := []heap.Step{
		{Name: "ask the driver", Grow: p.grow},
		{Name: "release oversize blocks", MakeRoom: p.releaseOversize, Grow: p.grow},
		{Name: "release the cache", MakeRoom: p.backend.ReleaseAll, Grow: p.grow},
		// PyTorch fails here.
		{Name: "search the cache again", Grow: p.search},
		{Name: "ask for a smaller segment", Grow: p.growLeast},
	}
	switch config := p.backend.Settings(); {
	case config.SegmentSlack >= 0:
		steps[0].MakeRoom, steps[0].Grow = p.trim, p.growThriftily
		if config.GCThreshold == 0 {
			steps[0].Due = p.trimDue
		}
	case config.GCThreshold > 0:
		steps[0].MakeRoom = p.releaseOld
	}
	return steps
}

// search finds the blocks that were pending, in segments that could not be released.
func (p *policy) search(r *heap.Request) error {
	p.backend.Claim(func(v heap.Claim) { v.SearchAll(r) })
	return nil
}

func (p *policy) grow(r *heap.Request) error {
	size := p.segmentSize(r)
	return p.growBy(r, size, size)
}

func (p *policy) growLeast(r *heap.Request) error {
	if least := units.RoundUp(r.Size, ledger.Granule); least < p.segmentSize(r) {
		if err := p.growBy(r, least, least); err != nil || r.Done() {
			return err
		}
	}
	return p.search(r)
}

func (p *policy) segmentSize(r *heap.Request) (segment int64) {
	p.backend.Claim(func(v heap.Claim) { segment = v.SegmentSize(&r.Cache.Cache, r.Size) })
	return segment
}

// growBy serves r from a new segment, if the limit and the driver allow one. Only its
// first usable bytes are ever used.
func (p *policy) growBy(r *heap.Request, size, usable int64) error {
	if room, err := p.backend.Room(); size > room || err != nil {
		return err
	}
	ptr, err := p.backend.Device().Alloc(usable)
	if errors.Is(err, cudaext.ErrOutOfMemory) {
		r.Refusal = err
		return nil
	}
	if err != nil {
		return heap.Failed("allocating a segment", err)
	}
	return p.backend.AddSegment(r, blocks.Addr(ptr), size)
}

// AddPeer has nothing to do: the context's peer access covers cuMemAlloc.
func (p *policy) AddPeer(cudaext.Device) error { return nil }
