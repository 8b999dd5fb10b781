package pages

import (
	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/units"
)

// donorsAsked bounds the growable buffers that one call looks at.
const donorsAsked = 32

func (p *policy) Reserve(c *heap.Cache, size int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.dropFreedRegions(); err != nil {
		return err
	}
	size = units.RoundUp(size, p.unit)
	ptr, err := p.vm.Reserve(size)
	if err != nil {
		return heap.Failed("reserving addresses", err)
	}
	return p.backend.AddRegion(c, blocks.Addr(ptr), size)
}

// dropFreedRegions returns the addresses of some freed growable buffers whose pages have gone.
// Each new one calls it, so those cannot pile up.
func (p *policy) dropFreedRegions() error {
	if err := p.drain(); err != nil || p.backend.Usage().Capturing {
		return err
	}
	return p.dropRegions(func(v heap.Claim) (firsts []*heap.Block) {
		for _, c := range v.Donors(donorsAsked) {
			firsts = append(firsts, v.First(c))
		}
		return firsts
	})
}

// claimEnd claims the site at the end of a growable buffer. There is none while pages that
// were there still drain, or its tail is pending.
func claimEnd(v heap.Claim, r *heap.Request) (s site, found bool) {
	s = site{hole: v.After(r), missing: r.Size}
	if r.Cache.IsFree(s.hole) {
		s = site{before: s.hole, hole: s.hole.Next(), missing: r.Size - s.hole.Size()}
	}
	if !r.Cache.IsHole(s.hole) || s.missing <= 0 || s.missing > s.hole.Size() {
		return site{}, false
	}
	return s.claim(v), true
}

// BlocksGrowth looks for draining ranges, since a growable buffer can only use the addresses
// after it.
func (p *policy) BlocksGrowth() (blocks bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backend.Claim(func(v heap.Claim) {
		for stale := range p.staleRanges {
			blocks = blocks || v.MayGrow(heap.CacheOf(stale.block))
		}
	})
	return blocks
}

func (p *policy) Unblock() error {
	p.regrowthWaited.Store(true)
	if err := p.waitForDevice(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.drain()
}
