package pages

import (
	"maps"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/stats"
)

// maxAliases bounds the old mappings that wait for their events.
// At the bound, pages are created instead of moved.
const maxAliases = 4096

// mostIdleQueues bounds the streams that a miss asks in vain about their moves. The next goes on from there.
const mostIdleQueues = 16

type mapping struct {
	addr blocks.Addr
	page *page
}

// staleRange is a claimed block that becomes a hole when its mappings are gone.
type staleRange struct {
	block    *heap.Block
	mappings []mapping
}

// move is the ranges that one event guards.
type move struct {
	number uint64
	event  cudaext.Event // 0 once no work can use them
	ranges []staleRange
}

// drainQueue is one stream's moves, which complete in order.
type drainQueue struct {
	stream *heap.Stream
	moves  []move
}

// evict turns the homes of claimed pages into aliases, and adds that to the change.
func (p *policy) evict(change *heap.Change, s *heap.Stream, event cudaext.Event, runs []run) {
	ranges := make([]staleRange, len(runs))
	for i, run := range runs {
		ranges[i].block = run.block
		for _, pg := range run.pages {
			if !pg.unmapped {
				ranges[i].mappings = append(ranges[i].mappings, mapping{pg.home, pg})
			}
			p.homes.Delete(pg)
			pg.home = 0
		}
	}
	change.Emptied = append(change.Emptied, blocksOf(runs)...)
	p.startDraining(change, s, event, ranges)
}

func (p *policy) startDraining(change *heap.Change, s *heap.Stream, event cudaext.Event, ranges []staleRange) {
	for _, stale := range ranges {
		for _, m := range stale.mappings {
			m.page.aliases++
			p.draining++
			change.Pages.Draining++
		}
	}
	q := &p.settled
	if event != 0 {
		q = p.byStream[s]
		if q == nil {
			q = &drainQueue{stream: s}
			p.byStream[s], p.drains = q, append(p.drains, q)
		}
	}
	p.moves++
	q.moves = append(q.moves, move{p.moves, event, ranges})
}

// staleRanges yields all that drain.
func (p *policy) staleRanges(yield func(staleRange) bool) {
	for _, q := range append(slices.Clip(p.drains), &p.settled) {
		for _, m := range q.moves {
			for _, stale := range m.ranges {
				if !yield(stale) {
					return
				}
			}
		}
	}
}

func (p *policy) isDraining() bool { return len(p.drains)+len(p.settled.moves) > 0 }

// drain unmaps the ranges whose events have completed, and releases the pages that
// nothing maps. It waits for nothing.
func (p *policy) drain() (err error) {
	if !p.isDraining() && len(p.toRelease) == 0 || p.backend.Usage().Capturing {
		return nil
	}
	err = p.drainQueue(&p.settled)
	for left, idle := len(p.drains), 0; left > 0 && idle < mostIdleQueues && err == nil; left-- {
		q := p.drains[0]
		before := len(q.moves)
		err = p.drainQueue(q)
		if len(q.moves) == before {
			idle++
		}
		p.drains[0], p.drains = nil, p.drains[1:]
		if len(q.moves) > 0 {
			p.drains = append(p.drains, q)
		} else {
			delete(p.byStream, q.stream)
		}
	}
	p.toRelease = slices.DeleteFunc(p.toRelease, func(pg *page) bool {
		if err != nil || pg.aliases > 0 {
			return false
		}
		err = p.release(pg)
		return err == nil
	})
	return err
}

func (p *policy) drainQueue(q *drainQueue) error {
	for ; len(q.moves) > 0; q.moves[0], q.moves = (move{}), q.moves[1:] {
		m := &q.moves[0]
		if m.event != 0 {
			if done, err := p.backend.Device().QueryEvent(m.event); !done || err != nil {
				return heap.Failed("polling a move", err)
			}
			p.complete(m)
		}
		for ; len(m.ranges) > 0; m.ranges = m.ranges[1:] {
			if err := p.unmap(&m.ranges[0]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *policy) complete(m *move) {
	p.backend.ReturnEvent(m.event)
	m.event = 0
}

func (p *policy) unmap(stale *staleRange) error {
	for ; len(stale.mappings) > 0; stale.mappings = stale.mappings[1:] {
		m := stale.mappings[0]
		if err := p.vm.Unmap(cudaext.Ptr(m.addr), m.page.size); err != nil {
			return heap.Failed("unmapping a page", err)
		}
		m.page.aliases--
		p.draining--
		p.backend.Commit(heap.Change{Pages: stats.Pages{Draining: -1}})
	}
	p.backend.Unclaim(stale.block)
	return nil
}

func (p *policy) release(pg *page) error {
	if pg.handle == 0 { // its arena sleeps
		return nil
	}
	if err := p.vm.Release(pg.handle); err != nil {
		return heap.Failed("releasing a page", err)
	}
	change := heap.Change{Pages: stats.Pages{Released: 1}}
	change.Reserved[pg.kind] = -pg.size
	p.backend.Commit(change)
	return nil
}

// waitForDevice completes the pending frees and the moves that there are now. It takes mu.
func (p *policy) waitForDevice() error {
	p.mu.Lock()
	started := p.moves
	p.mu.Unlock()
	p.notReady.Store(false)
	if err := p.backend.WaitForDevice(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.drains {
		for ; len(q.moves) > 0 && q.moves[0].number <= started; q.moves = q.moves[1:] {
			p.complete(&q.moves[0])
			p.settled.moves = append(p.settled.moves, q.moves[0])
		}
	}
	p.drains = slices.DeleteFunc(p.drains, func(q *drainQueue) bool { return len(q.moves) == 0 })
	maps.DeleteFunc(p.byStream, func(_ *heap.Stream, q *drainQueue) bool { return len(q.moves) == 0 })
	return nil
}

func (p *policy) Release(arenas []*heap.Arena, bytes int64) error {
	if p.backend.Usage().HasPending || p.notReady.Load() {
		if err := p.waitForDevice(); err != nil {
			return err
		}
	}
	// Claim first: the wait covers only the work queued before it.
	runs, draining := p.claimIdle(arenas, bytes)
	if len(runs) > 0 || draining {
		if err := p.waitForDevice(); err != nil {
			p.backend.Unclaim(blocksOf(runs)...)
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.discard(runs); err != nil {
		return err
	}
	for _, a := range arenas {
		p.sleepers[a] = slices.DeleteFunc(p.sleepers[a], func(pg *page) bool { return pg.home == 0 })
		if len(p.sleepers[a]) == 0 {
			delete(p.sleepers, a)
		}
	}
	return p.dropEmptyRegions(arenas)
}

// discard gives the driver claimed pages that no work uses.
func (p *policy) discard(runs []run) error {
	for _, run := range runs {
		p.toRelease = append(p.toRelease, run.pages...)
	}
	var change heap.Change
	p.evict(&change, nil, 0, runs)
	p.backend.Commit(change)
	return p.drain()
}

// claimIdle claims idle pages until they add up to enough, from the smallest free blocks of
// each cache. It also reports whether any move is draining. It takes mu.
func (p *policy) claimIdle(arenas []*heap.Arena, enough int64) (runs []run, draining bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backend.Claim(func(v heap.Claim) {
		var caches []*heap.Cache
		seen := map[*heap.Cache]bool{}
		for _, first := range v.Owned(arenas...) {
			if c := heap.CacheOf(first); !seen[c] {
				seen[c], caches = true, append(caches, c)
			}
		}
		for _, c := range caches {
			if enough > 0 {
				p.forgetTrade(c)
			}
			for b := range c.Free().Ascending(p.unit) {
				if enough <= 0 {
					return
				}
				pages := p.idlePages(b, enough)
				if kept := slices.IndexFunc(pages, func(pg *page) bool { return v.Keeps(c.Arena, pg.home, pg.end()) }); kept >= 0 {
					pages = pages[:kept]
				}
				if len(pages) > 0 {
					runs = append(runs, claimRun(v, b, pages))
				}
				for _, pg := range pages {
					enough -= pg.memory()
				}
			}
		}
	})
	return runs, p.isDraining()
}
