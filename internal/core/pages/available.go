package pages

import (
	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/survey"
)

var _ survey.Idler = (*policy)(nil)

func (p *policy) Unit() int64 { return p.unit }

func (p *policy) Survey(w *survey.Walk) (owed int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backend.Claim(func(heap.Claim) {
		for run := range w.Runs() {
			w.Add(run, p.idleBytes(run.First.Addr(), run.Last.End()))
		}
	})
	for _, pg := range p.toRelease {
		if pg.handle != 0 { // or its arena sleeps, and it has no memory
			owed += pg.size
		}
	}
	return owed
}

// idleBytes returns those of the pages that lie wholly within a backed range. It needs mu.
func (p *policy) idleBytes(start, end blocks.Addr) int64 {
	if int64(end-start) < p.unit {
		return 0
	}
	from, to := end, end
	p.homes.AscendGreaterOrEqual(&page{home: start}, func(pg *page) bool {
		from = pg.home
		return false
	})
	p.homes.DescendLessOrEqual(&page{home: end - 1}, func(pg *page) bool {
		if pg.end() > end {
			to = pg.home
		}
		return false
	})
	return int64(max(to, from) - from)
}
