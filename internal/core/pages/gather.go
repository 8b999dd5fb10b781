package pages

import (
	"errors"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/fault"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats"
)

// filling is the pages gathered for one site.
type filling struct {
	site
	request  *heap.Request
	usage    heap.Usage // at the start, but for the pages created since
	budget   budget
	backed   int64 // of the request's cache, at the start
	pageSize int64
	size     int64 // of the pages so far
	kept     int64 // the part of that which goes beyond the slack
	created  []*page
	loans    []loan
	moved    int // pages in loans
	// leavesTails leaves growable buffers what they cut off, unless the device turns out full.
	leavesTails bool
}

// loan is the idle pages claimed from one cache.
type loan struct {
	from  *heap.Cache
	runs  []run
	size  int64
	event cudaext.Event // 0 until it is taken from the pool
}

func (f *filling) lacking() int64 { return f.missing - f.size }

// gather finds pages for the site, the cheapest source first:
//
//  1. New pages, within the slack.
//  2. Idle pages of which the request would use at least half.
//  3. New pages, up to the device's size or the limit.
//  4. Any idle pages, also those of the other kind.
//  5. New pages of ever smaller sizes.
//
// It may fall short. It never waits, and its searches are bounded, so that a miss does not slow
// down with the number of blocks.
func (p *policy) gather(f *filling) error {
	room, err := p.backend.Room()
	if err != nil {
		return err
	}
	// The driver's figure only guides; its refusal decides.
	free, err := p.backend.Device().FreeMemory()
	if fault.IsSticky(err) {
		return heap.Failed("asking for free memory", err)
	} else if err != nil {
		free = f.usage.Total - f.usage.Reserved
	}
	left := min(room, free) + f.usage.Reserved - f.usage.Active - f.request.Size
	f.pageSize = p.usualSize(f.request, f.request.Size, left)
	if hopeless, err := p.isHopeless(f, room, free); hopeless || err != nil {
		return err
	}

	kind, ceiling := f.request.Cache.Kind, f.usage.Reserved+room
	if !f.request.Grows() { // a growable buffer has to map pages either way
		if err := p.createSlack(f, room, free); err != nil {
			return err
		}
	}
	f.leavesTails = p.regrowthWaited.Load() && p.backend.Settings().PageSlack == settings.AutoSlack &&
		min(room, free)-f.missing >= min(f.usage.Total, f.usage.Ceiling)/spareShare
	p.borrow(f, kind, closeFit)
	if len(f.loans) > 0 {
		f.pageSize = p.usualSize(f.request, f.lacking(), left)
	}
	if err := p.create(f, f.pageSize, ceiling); err != nil {
		return err
	}
	// The device is full. Pages of the wrong size or kind will do.
	p.borrow(f, kind, anyFit)
	p.borrow(f, ledger.Small+ledger.Large-kind, anyFit)
	for size := f.pageSize; size > p.unit && f.lacking() > 0; {
		size = units.RoundUp(min(size/2, f.lacking()), p.unit)
		if err := p.create(f, size, ceiling); err != nil {
			return err
		}
	}
	return nil
}

// createSlack adds the new pages that the budget prefers to moved ones.
func (p *policy) createSlack(f *filling, room, free int64) error {
	slack := p.backend.Settings().PageSlack
	roomy := f.usage.Reserved + min(room, free) - min(f.usage.Total, f.usage.Ceiling)/spareShare
	if err := p.create(f, f.pageSize, min(f.usage.Reserved+room, f.budget.allowance(slack))); err != nil || slack != settings.AutoSlack {
		return err
	}
	before := f.size
	err := p.create(f, f.pageSize, min(roomy, f.usage.Reserved+tradeOf(f.request.Cache).mayKeep()))
	f.kept = f.size - before
	return err
}

// isHopeless keeps a large request that cannot fit from taking all free memory, page by
// page, before it fails.
func (p *policy) isHopeless(f *filling, room, free int64) (bool, error) {
	const fewPages = 8
	movable, large := f.usage.Reserved-f.usage.Active, f.missing >= fewPages*f.pageSize
	if f.usage.Capturing { // nothing moves, and what a failure took would be held to the end
		movable, large = 0, true
	}
	least := units.RoundUp(f.missing-movable, p.unit)
	if least > room || least <= free || !large {
		return least > max(room, 0), nil
	}
	// Drivers may have more than they say, so ask for it all at once.
	handle, err := p.vm.Create(least)
	if errors.Is(err, cudaext.ErrOutOfMemory) {
		f.request.Refusal = err
		return true, nil
	}
	if err == nil {
		err = p.backend.CleanUp(func() (int64, error) {
			if err := p.vm.Release(handle); err != nil {
				return least, err
			}
			return 0, nil
		})
	}
	return false, heap.Failed("asking for room", err)
}

// create adds new pages while reserved bytes stay within ceiling.
func (p *policy) create(f *filling, largest, ceiling int64) error {
	kind := f.request.Cache.Kind
	for f.lacking() > 0 {
		size := min(p.nextSize(f, largest), f.holeSize-f.size)
		if size > ceiling-f.usage.Reserved {
			return nil
		}
		handle, err := p.createPage(size, kind)
		if err != nil {
			return p.unlessRefusal(f.request, err)
		}
		f.created = append(f.created, &page{handle: handle, size: size, kind: kind})
		f.size += size
		f.usage.Reserved += size
	}
	return nil
}

func (p *policy) createPage(size int64, kind ledger.Kind) (cudaext.Page, error) {
	handle, err := p.vm.Create(size)
	if err != nil {
		return 0, heap.Failed("creating a page", err)
	}
	change := heap.Change{Pages: stats.Pages{Created: 1}}
	change.Reserved[kind] = size
	p.backend.Commit(change)
	return handle, nil
}
