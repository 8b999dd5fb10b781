package segments

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// Release waits for pending frees first if all is to go, and otherwise only if the idle segments
// are not enough.
func (p *policy) Release(arenas []*heap.Arena, bytes int64) error {
	p.slack.forgetNeeded()
	choose := func(v heap.Claim) []*heap.Block { return v.IdleSegments(arenas...) }
	if bytes != heap.All {
		choose = func(v heap.Claim) []*heap.Block {
			chosen := v.Cover(bytes, arenas...)
			for _, b := range chosen {
				bytes -= b.Size()
			}
			return chosen
		}
		if err := p.release(choose); err != nil || bytes <= 0 {
			return err
		}
	}
	if err := p.backend.WaitForPending(); err != nil {
		return err
	}
	return p.release(choose)
}

// release frees the idle segments that choose returns.
func (p *policy) release(choose func(heap.Claim) []*heap.Block) error {
	err := p.backend.Remove(choose, func(ptr cudaext.Ptr, _ int64) error { return p.backend.Device().Free(ptr) })
	return heap.Failed("releasing a segment", err)
}

// releaseOld is garbage collection. While reserved bytes exceed the threshold, it releases
// all idle large segments that have gone unused for at least the average number of searches.
func (p *policy) releaseOld(*heap.Request) (bool, error) {
	usage, threshold := p.backend.Usage(), p.backend.Settings().GCThreshold
	excess := usage.Reserved - int64(threshold*float64(min(usage.Limit, usage.Total)))
	if excess <= 0 || threshold == 0 {
		return true, nil
	}
	return true, p.release(func(v heap.Claim) (old []*heap.Block) {
		var kept []*heap.Block
		var totalAge int64
		for _, b := range v.IdleSegments(v.Main()) {
			if heap.CacheOf(b).Kind == ledger.Large {
				kept = append(kept, b)
				totalAge += v.Age(b)
			}
		}
		for progress := true; progress && excess > 0 && len(kept) > 0; {
			average := float64(totalAge) / float64(len(kept))
			younger := kept[:0]
			for _, b := range kept {
				if float64(v.Age(b)) < average {
					younger = append(younger, b)
					continue
				}
				old = append(old, b)
				excess -= b.Size()
				totalAge -= v.Age(b)
			}
			kept, progress = younger, len(younger) < len(kept)
		}
		return old
	})
}

// releaseOversize releases the smallest oversize block of the request's cache that covers
// it, or else oversize blocks from the largest down until they add up to it. They go even
// when they fall short, as in PyTorch.
func (p *policy) releaseOversize(r *heap.Request) (enough bool, err error) {
	maxSplit := p.backend.Settings().MaxSplitSize
	if maxSplit == ledger.Unset {
		return false, nil
	}
	missing := max(r.Size, maxSplit)
	err = p.release(func(heap.Claim) (oversize []*heap.Block) {
		if r.Cache.Arena.Graph {
			return nil
		}
		// A split block can be oversize if the setting was lowered at run time.
		if b := r.Cache.Free().BestFit(missing); b != nil && b.Whole() {
			oversize, missing = append(oversize, b), 0
		}
		for b := range r.Cache.Free().Descending() {
			if missing <= 0 || b.Size() < maxSplit {
				break
			}
			if b.Whole() {
				oversize = append(oversize, b)
				missing -= b.Size()
			}
		}
		return oversize
	})
	return missing <= 0, err
}
