package pages

import (
	"errors"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
)

// The pages of a sleeping arena keep their homes, so that blocks can be freed and idle pages
// dropped as ever. But they are not mapped, and have no handle unless the driver failed.

func (p *policy) Sleep(a *heap.Arena) (asleep bool, err error) {
	if err := p.Release([]*heap.Arena{a}, heap.All); err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	pages := p.pagesOf(a)
	// All are unmapped before any is released, so that up to then nothing is lost.
	for _, pg := range pages {
		err = p.unmapHome(pg)
		if err != nil {
			if p.mapHomes(pages) == nil {
				return false, err
			}
			break // the rest stay as they are, and waking maps what is missing
		}
	}
	p.sleepers[a] = pages
	p.backend.Commit(heap.Change{Slept: a})
	return true, errors.Join(err, p.releaseHandles(pages))
}

// pagesOf returns the pages whose home is in the arena, by address.
func (p *policy) pagesOf(a *heap.Arena) (pages []*page) {
	p.backend.Claim(func(heap.Claim) {
		for _, s := range a.Segments() {
			p.homes.AscendRange(&page{home: s.Addr()}, &page{home: s.Addr() + blocks.Addr(s.Size())}, func(pg *page) bool {
				pages = append(pages, pg)
				return true
			})
		}
	})
	return pages
}

func (p *policy) unmapHome(pg *page) error {
	if pg.unmapped {
		return nil
	}
	err := p.vm.Unmap(cudaext.Ptr(pg.home), pg.size)
	pg.unmapped = err == nil
	return heap.Failed("unmapping a page", err)
}

// mapHomes maps the pages that are not, which must have handles.
func (p *policy) mapHomes(pages []*page) error {
	for _, pg := range pages {
		if pg.unmapped {
			if err := p.vm.Map(cudaext.Ptr(pg.home), pg.size, pg.handle); err != nil {
				return heap.Failed("mapping a page", err)
			}
			pg.unmapped = false
		}
	}
	for len(pages) > 0 {
		n := 1 // adjacent pages of one region take one call
		for n < len(pages) && pages[n].home == pages[n-1].end() && pages[n].region == pages[0].region {
			n++
		}
		if err := p.setAccess(pages[0].home, int64(pages[n-1].end()-pages[0].home)); err != nil {
			return err
		}
		pages = pages[n:]
	}
	return nil
}

// releaseHandles gives the driver the memory of the pages that are not mapped. Any that it
// fails on are released later.
func (p *policy) releaseHandles(pages []*page) error {
	for _, pg := range pages {
		if pg.unmapped && pg.handle != 0 {
			p.toRelease = append(p.toRelease, &page{handle: pg.handle, size: pg.size, kind: pg.kind})
			pg.handle = 0
		}
	}
	if p.drain() == nil {
		return nil
	}
	return p.drain()
}

func (p *policy) Missing(a *heap.Arena) (bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pg := range p.sleepers[a] {
		if pg.home != 0 && pg.handle == 0 {
			bytes += pg.size
		}
	}
	return bytes
}

// wake serves a request to wake an arena, with all its pages or none.
func (p *policy) wake(r *heap.Request) error {
	a := r.Cache.Arena
	pages := slices.DeleteFunc(p.sleepers[a], func(pg *page) bool { return pg.home == 0 })
	p.sleepers[a] = pages
	room, err := p.backend.Room()
	var missing int64
	for _, pg := range pages {
		if pg.handle == 0 {
			missing += pg.size
		}
	}
	if err != nil || missing > max(room, 0) {
		return err
	}
	for _, pg := range pages {
		if err == nil && pg.handle == 0 {
			pg.handle, err = p.createPage(pg.size, pg.kind)
		}
	}
	if err == nil {
		err = p.mapHomes(pages)
	}
	if err == nil {
		delete(p.sleepers, a)
		p.backend.Commit(heap.Change{Woken: a, Request: r})
		return nil
	}
	err = p.unlessRefusal(r, err)
	for _, pg := range pages {
		err = errors.Join(err, p.unmapHome(pg))
	}
	return errors.Join(err, p.releaseHandles(pages))
}
