package pages

import (
	"errors"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

// regionSizes returns the sizes to try for a new region, best first.
//
// A block cannot span two regions, so they are generous: twice the device for the first
// few, and modest once many streams have one. But part of a region cannot be given back.
// So unless addresses for twice the device would still be left, it grows with the need.
func (p *policy) regionSizes(c *heap.Cache, least int64) ([]int64, error) {
	const modest, growth = units.GiB, 8 // an eighth
	u, generous := p.backend.Usage(), max(modest, 2*least)
	if c.Kind == ledger.Large && u.Pages.AddressBytes/8 < u.Total {
		generous = max(generous, 2*u.Total)
	}
	var backed int64
	p.backend.Claim(func(heap.Claim) { backed = c.Backed() })
	generous = units.RoundUp(generous, p.unit)
	sizes := []int64{generous, max(least, backed/growth/p.unit*p.unit), least}

	trial := generous + units.RoundUp(2*u.Total, p.unit)
	ptr, err := p.vm.Reserve(trial)
	if err == nil {
		return sizes, heap.Failed("freeing addresses", p.backend.CleanUp(func() (int64, error) { return 0, p.vm.Unreserve(ptr, trial) }))
	}
	return slices.Compact(sizes[1:]), unlessScarce(err)
}

// unlessScarce drops the results with which drivers refuse a range that is too large.
func unlessScarce(err error) error {
	if errors.Is(err, cudaext.ErrOutOfMemory) || errors.Is(err, cudaext.ErrInvalidValue) {
		return nil
	}
	return heap.Failed("reserving addresses", err)
}

// addRegion gives the request's cache a hole of at least least bytes, if the driver has
// the addresses.
func (p *policy) addRegion(r *heap.Request, least int64) (added bool, err error) {
	sizes, err := p.regionSizes(r.Cache, least)
	for ; err == nil && len(sizes) > 0; sizes = sizes[1:] {
		var ptr cudaext.Ptr
		ptr, err = p.vm.Reserve(sizes[0])
		if err == nil {
			return true, p.backend.AddRegion(r.Cache, blocks.Addr(ptr), sizes[0])
		}
		err = unlessScarce(err)
	}
	r.NoAddresses = err == nil
	return false, err
}

// dropEmptyRegions returns the addresses of the regions that are one hole.
func (p *policy) dropEmptyRegions(arenas []*heap.Arena) error {
	return p.dropRegions(func(v heap.Claim) []*heap.Block { return v.Owned(arenas...) })
}

// dropRegions does so for those among some, which are given by their first blocks.
func (p *policy) dropRegions(some func(heap.Claim) []*heap.Block) error {
	return heap.Failed("freeing addresses", p.backend.Remove(func(v heap.Claim) []*heap.Block {
		return slices.DeleteFunc(some(v), func(b *heap.Block) bool { return !v.IsEmptyRegion(b) })
	}, p.vm.Unreserve))
}
