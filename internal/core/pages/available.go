package pages

import (
	"cmp"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/survey"
)

// The search for the largest request follows the last step of a miss, which releases every idle page and so needs
// no guess at which of them could move.

var _ survey.Idler = (*policy)(nil)

// idleSpan returns the part of a run that its idle pages cover, which may be empty. It needs mu.
func (p *policy) idleSpan(run survey.Run) (from, to blocks.Addr) {
	start, end := run.First.Addr(), run.Last.End()
	if run.Size() < p.unit {
		return end, end
	}
	from, to = end, end
	pivot := &page{home: end - 1}
	p.homes.DescendLessOrEqual(pivot, func(pg *page) bool {
		if pg.end() > end {
			to = pg.home
		}
		return false
	})
	pivot.home = start
	if to >= start+blocks.Addr(p.unit) {
		p.homes.AscendGreaterOrEqual(pivot, func(pg *page) bool {
			from = pg.home
			return false
		})
	}
	if from >= to {
		return end, end
	}
	return from, to
}

func (p *policy) idleBytes(run survey.Run) int64 {
	from, to := p.idleSpan(run)
	return int64(to - from)
}

func (p *policy) Releasable(f *survey.Allocatable) (bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pg := range p.toRelease {
		bytes += pg.size
	}
	p.backend.Claim(func(heap.Claim) {
		for run := range f.Runs() {
			bytes += p.idleBytes(run)
		}
	})
	return bytes
}

// remnant is a free block that a release would leave, and the hole that would be beside it.
type remnant struct {
	size, hole int64
	beyond     int64 // the free block on the other side of the hole
}

func (p *policy) Offer(f *survey.Allocatable) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backend.Claim(func(heap.Claim) {
		var own [2][]survey.Run
		for run := range f.Runs() {
			kind := run.Cache.Kind
			if f.Reaches(run.Cache) && (!f.Flushes || p.idleBytes(run) == 0) {
				f.OfferFree(kind, run.Size())
			}
			if run.Cache == f.Home(kind) {
				own[kind] = append(own[kind], run)
			}
		}
		room := f.Room / p.unit * p.unit
		for kind, runs := range own {
			f.Offer(ledger.Kind(kind), room)
			// A region is taken over only for a hole that takes the whole request.
			if c := f.Home(ledger.Kind(kind)); c != f.Caches[kind] && c.Holes().BestFit(room+2*max(p.unit, mostPage)) == nil {
				continue
			}
			for _, r := range p.sites(runs, f.Capturing) {
				f.Offer(ledger.Kind(kind), r.size+min(r.hole, room))
				if r.hole <= room {
					f.Offer(ledger.Kind(kind), r.size+r.hole+r.beyond)
				}
			}
		}
	})
}

// sites returns the remnants of one cache's runs that claimSite is sure to look at.
func (p *policy) sites(runs []survey.Run, capturing bool) []remnant {
	slices.SortFunc(runs, func(a, b survey.Run) int { return cmp.Compare(a.First.Addr(), b.First.Addr()) })
	var w siteWalk
	var reached *heap.Block
	for _, run := range runs {
		start, end := run.First.Addr(), run.Last.End()
		from, to := end, end
		if !capturing {
			from, to = p.idleSpan(run)
		}
		if run.First != reached {
			w.cut()
			w.addHoles(run.Cache, run.First, (*heap.Block).Prev, capturing)
		}
		w.addFree(int64(from - start))
		w.hole += int64(to - from)
		w.addFree(int64(end - to))
		reached = w.addHoles(run.Cache, run.Last, (*heap.Block).Next, capturing)
	}
	w.cut()
	if len(w.sizes) <= siteCandidates {
		return w.sites
	}
	slices.Sort(w.sizes)
	passedOver := w.sizes[len(w.sizes)-1-siteCandidates]
	return slices.DeleteFunc(w.sites, func(r remnant) bool { return r.size <= passedOver })
}

// siteWalk goes up the addresses of a cache as they would be after a release.
type siteWalk struct {
	free, hole int64   // the latest free block, and the hole since
	sizes      []int64 // of all free blocks
	sites      []remnant
}

// addHoles adds the holes beside b, and the draining ranges that would become holes. It
// returns the block beyond them.
func (w *siteWalk) addHoles(c *heap.Cache, b *heap.Block, step func(*heap.Block) *heap.Block, capturing bool) *heap.Block {
	for b = step(b); c.IsHole(b) || b != nil && !capturing && !c.IsBacked(b); b = step(b) {
		w.hole += b.Size()
	}
	return b
}

func (w *siteWalk) addFree(size int64) {
	if size > 0 {
		w.sizes = append(w.sizes, size)
		w.endHole(size)
	}
}

// cut ends a stretch of free blocks and holes.
func (w *siteWalk) cut() { w.endHole(0) }

func (w *siteWalk) endHole(next int64) {
	if w.hole > 0 {
		w.sites = append(w.sites, remnant{max(w.free, next), w.hole, min(w.free, next)})
	}
	w.free, w.hole = next, 0
}
