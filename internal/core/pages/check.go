package pages

import (
	"fmt"
	"iter"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/stats"
)

func (p *policy) Check(all iter.Seq[*heap.Block], counters stats.Pages) (reserved [2]int64, err error) {
	stale, aliases, draining := map[*heap.Block]bool{}, map[*page]int{}, 0
	for r := range p.staleRanges {
		stale[r.block] = true
		for _, m := range r.mappings {
			aliases[m.page]++
			draining++
		}
	}
	var pages []*page
	p.homes.Ascend(func(pg *page) bool { pages = append(pages, pg); return true })
	if err := checkBacking(all, pages, stale); err != nil {
		return reserved, err
	}
	pages = append(pages, p.toRelease...)
	var handles int64
	for _, pg := range pages {
		if pg.aliases != aliases[pg] {
			return reserved, fmt.Errorf("page %#x counts %d aliases and has %d", pg.handle, pg.aliases, aliases[pg])
		}
		if pg.handle != 0 {
			reserved[pg.kind] += pg.size
			handles++
		}
	}
	if counters.Created-counters.Released != handles || counters.Draining != int64(draining) || p.draining != draining {
		return reserved, fmt.Errorf("the page counters say %+v, but there are %d pages and %d old mappings", counters, handles, draining)
	}
	return reserved, nil
}

// checkBacking verifies that the pages, in address order, cover exactly the blocks that
// are neither holes nor stale.
func checkBacking(all iter.Seq[*heap.Block], pages []*page, stale map[*heap.Block]bool) error {
	var backedTo blocks.Addr
	for b := range all {
		c := heap.CacheOf(b)
		if c.IsBacked(b) == (c.IsHole(b) || stale[b]) {
			return fmt.Errorf("block %#x is claimed but not draining, or draining but backed", b.Addr())
		}
		if !c.IsBacked(b) {
			if backedTo > b.Addr() {
				return fmt.Errorf("a page reaches into the hole or draining range at %#x", b.Addr())
			}
			continue
		}
		for backedTo = max(backedTo, b.Addr()); backedTo < b.End(); backedTo, pages = pages[0].end(), pages[1:] {
			if len(pages) == 0 || pages[0].home != backedTo || pages[0].kind != c.Kind {
				return fmt.Errorf("block %#x has no page of its kind at %#x", b.Addr(), backedTo)
			}
		}
	}
	if len(pages) > 0 {
		return fmt.Errorf("the page at %#x backs no block", pages[0].home)
	}
	return nil
}
