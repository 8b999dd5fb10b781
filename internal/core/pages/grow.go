package pages

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/units"
)

// grow serves r by filling a hole, or changes nothing that a caller could notice.
func (p *policy) grow(r *heap.Request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.drain(); err != nil {
		return err
	}
	if r.Spec.Wakes() {
		return p.wake(r)
	}
	err := p.fill(r)
	if errors.Is(err, errLenderCaptured) { // which is known now, so nothing moves this time
		err = p.fill(r)
	}
	return err
}

var errLenderCaptured = errors.New("a stream with idle pages is being captured")

func (p *policy) fill(r *heap.Request) error {
	f, err := p.begin(r)
	if f == nil {
		return err
	}
	err = p.gather(f)
	if err != nil || f.lacking() > 0 {
		return errors.Join(err, p.rollBack(f, nil))
	}
	p.backend.Claim(func(v heap.Claim) { f.narrow(v, f.size) })

	var mapped []mapping
	err = p.order(f)
	if err == nil {
		mapped, err = p.mapPages(f)
	}
	if err == nil {
		p.commit(f, mapped)
		return nil
	}
	return errors.Join(p.unlessRefusal(r, err), p.rollBack(f, mapped))
}

// unlessRefusal returns err, unless that only says that there is no room.
func (p *policy) unlessRefusal(r *heap.Request, err error) error {
	switch {
	case errors.Is(err, cudaext.ErrOutOfMemory): // also when mapping, which needs page tables
		r.Refusal = err
	case errors.Is(err, cudaext.ErrNotReady):
		p.notReady.Store(true)
		r.Refusal = fmt.Errorf("%w, which is taken for %w", err, cudaext.ErrOutOfMemory)
	default:
		return err
	}
	return nil
}

// begin claims a site. It returns nil if r is served without one, or cannot be.
func (p *policy) begin(r *heap.Request) (*filling, error) {
	for {
		// A request that fails must not leave its demand in the budget.
		f := &filling{request: r, usage: p.backend.Usage(), budget: p.budget}
		demand := f.usage.Active + r.Size
		var over, found bool
		p.backend.Claim(func(v heap.Claim) {
			over = v.Search(r) || demand > f.usage.Ceiling
			if over {
				return
			}
			f.budget.peak, f.backed = max(f.budget.peak, demand), r.Cache.Backed()
			if r.Grows() {
				f.site, found = claimEnd(v, r)
				over = !found
			} else {
				f.site, found = claimSite(v, r, p.unit)
			}
		})
		if over {
			return nil, nil
		}
		if found {
			return f, nil
		}
		if added, err := p.addRegion(r, units.RoundUp(r.Size, p.unit)); !added || err != nil {
			return nil, err
		}
	}
}

// order records an event on each lender and puts the receiver behind it.
func (p *policy) order(f *filling) (err error) {
	dev, receiver := p.backend.Device(), f.request.Cache.Stream
	for i := range f.loans {
		l := &f.loans[i]
		if l.from.Stream.Unowned() {
			continue
		}
		l.event, err = p.backend.TakeEvent()
		if err != nil {
			return err
		}
		if err := dev.RecordEvent(l.event, l.from.Stream.Handle()); err != nil {
			return heap.Failed("recording an event for a move", err)
		}
		if p.backend.Captured(l.from.Stream) { // asked afterwards, so that no capture begins in between
			return errLenderCaptured
		}
		if l.from.Stream != receiver {
			if err := dev.WaitEvent(receiver.Handle(), l.event); err != nil {
				return heap.Failed("ordering two streams for a move", err)
			}
		}
	}
	return nil
}

// mapPages returns the mappings that it made, also with an error.
func (p *policy) mapPages(f *filling) (mapped []mapping, err error) {
	pages := slices.Clone(f.created)
	for _, l := range f.loans {
		for _, run := range l.runs {
			pages = append(pages, run.pages...)
		}
	}
	// Blocks are cut from the front, so that is where a small one pins the least.
	slices.SortStableFunc(pages, func(a, b *page) int { return cmp.Compare(a.size, b.size) })
	start := f.hole.Addr()
	at := start
	for _, pg := range pages {
		if err := p.vm.Map(cudaext.Ptr(at), pg.size, pg.handle); err != nil {
			return mapped, heap.Failed("mapping a page", err)
		}
		mapped = append(mapped, mapping{at, pg})
		at += blocks.Addr(pg.size)
	}
	return mapped, p.setAccess(start, f.size)
}

func (p *policy) setAccess(start blocks.Addr, size int64) error {
	err := heap.Failed("setting access to pages", p.vm.SetAccess(cudaext.Ptr(start), size))
	for _, peer := range p.peers {
		if err == nil {
			err = p.allowPeer(peer, start, size)
		}
	}
	return err
}

func (p *policy) commit(f *filling, mapped []mapping) {
	change := heap.Change{Filled: f.hole, Beside: f.neighbours(), Request: f.request}
	for _, l := range f.loans {
		p.evict(&change, l.from.Stream, l.event, l.runs)
	}
	change.Pages.Moved = int64(f.moved)
	p.book(f)
	for _, m := range mapped {
		pg := m.page
		change.Reserved[pg.kind] -= pg.size
		pg.home, pg.region, pg.kind = m.addr, f.region, f.request.Cache.Kind
		change.Reserved[pg.kind] += pg.size
		p.homes.ReplaceOrInsert(pg)
	}
	p.backend.Commit(change)
}

// rollBack undoes a filling. Borrowed pages never left their homes.
func (p *policy) rollBack(f *filling, mapped []mapping) error {
	for _, l := range f.loans {
		p.backend.Unclaim(blocksOf(l.runs)...)
		p.backend.ReturnEvent(l.event)
	}
	p.backend.Unclaim(f.neighbours()...)
	p.toRelease = append(p.toRelease, f.created...)
	var change heap.Change
	p.startDraining(&change, nil, 0, []staleRange{{f.hole, mapped}})
	p.backend.Commit(change)
	return p.drain()
}
