package pages

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// skippedPerDoubling is how many free blocks without an idle page the search passes
// before it goes on with blocks of twice the size.
const skippedPerDoubling = 32

// lendersAsked bounds the other streams that a miss asks for idle pages.
const lendersAsked = 256

// fit says whether to take a page of which the request would use less than half.
type fit bool

const closeFit, anyFit fit = false, true

// borrow claims idle pages: first those that need no event, then those that make no
// stream wait for another.
func (p *policy) borrow(f *filling, kind ledger.Kind, fit fit) {
	if f.lacking() <= 0 || f.usage.Capturing {
		return
	}
	p.backend.Claim(func(v heap.Claim) {
		arena, own := f.request.Cache.Arena, v.CacheIn(f.request.Cache.Arena, f.request.Cache.Stream, kind)
		if kind == ledger.Large {
			for _, c := range v.Donors(donorsAsked) {
				if fit == anyFit || !f.leavesTails || !v.MayGrow(c) {
					p.borrowFrom(v, f, fit, c)
				}
			}
		}
		if arena.Traits.Moves {
			p.borrowFrom(v, f, fit, own.Unowned())
			p.borrowFrom(v, f, fit, own)
		}
		if !v.Main().Traits.Moves {
			return
		}
		if arena != v.Main() { // a pool borrows from the allocator's own cache, but does not lend
			inMain := v.CacheIn(v.Main(), own.Stream, kind)
			p.borrowFrom(v, f, fit, inMain.Unowned())
			if own.Stream.Adopted() { // the round leaves those out
				p.borrowFrom(v, f, fit, inMain)
			}
		}
		// Each miss goes on round the streams from the last that lent.
		streams := v.Created()
		for asked := 0; asked < min(len(streams), lendersAsked) && f.lacking() > 0; asked++ {
			if c := v.CacheIn(v.Main(), streams[f.budget.lender%len(streams)], kind); c != own {
				p.borrowFrom(v, f, fit, c)
			}
			if f.lacking() > 0 {
				f.budget.lender++
			}
		}
	})
}

// borrowFrom takes from the smallest free blocks, which are the least use as they are.
func (p *policy) borrowFrom(v heap.Claim, f *filling, fit fit, c *heap.Cache) {
	if c.Backed() == 0 || c.Stream.Adopted() && c.Stream != f.request.Cache.Stream {
		return
	}
	var runs []run
	aliasRoom, before := maxAliases-p.draining, f.size
	for floor := p.unit; floor > 0; {
		from, skipped := floor, 0
		floor = 0
		for b := range c.Free().Ascending(from) {
			if f.lacking() <= 0 || aliasRoom <= f.moved {
				break
			}
			if pages := f.accept(p.idlePages(b, f.lacking()), fit, aliasRoom); len(pages) > 0 {
				runs = append(runs, claimRun(v, b, pages))
				continue
			}
			skipped++
			if skipped == skippedPerDoubling {
				floor = 2 * b.Size()
				break
			}
		}
	}
	if len(runs) > 0 {
		f.loans = append(f.loans, loan{from: c, runs: runs, size: f.size - before})
	}
}

// accept counts in as many of pages as the hole and the bound on aliases allow.
func (f *filling) accept(pages []*page, fit fit, aliasRoom int) []*page {
	for i, pg := range pages {
		spare := pg.size - f.lacking()
		if fit == closeFit && spare >= max(f.lacking(), ledger.Granule) || f.size+pg.size > f.holeSize || f.moved == aliasRoom {
			return pages[:i]
		}
		f.size += pg.size
		f.moved++
	}
	return pages
}
