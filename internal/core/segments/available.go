package segments

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/survey"
)

var _ survey.Idler = (*policy)(nil)

func (p *policy) Releasable(f *survey.Allocatable) (bytes int64) {
	p.backend.Claim(func(heap.Claim) {
		for run := range f.Runs() {
			if run.Whole() {
				bytes += run.Size()
			}
		}
	})
	return bytes
}

func (p *policy) Offer(f *survey.Allocatable) {
	p.backend.Claim(func(heap.Claim) {
		for kind := range f.Caches {
			f.Offer(ledger.Kind(kind), f.Room/ledger.Granule*ledger.Granule)
		}
		for run := range f.Runs() {
			// A miss releases whole segments before it searches again, and may not get as much back.
			if f.Reaches(run.Cache) && (!run.Whole() || f.Hits(run)) {
				f.OfferFree(run.Cache.Kind, run.Size())
			}
		}
	})
}
