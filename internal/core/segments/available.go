package segments

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/survey"
)

var _ survey.Idler = (*policy)(nil)

func (p *policy) Unit() int64 { return ledger.Granule }

func (p *policy) Survey(w *survey.Walk) int64 {
	p.backend.Claim(func(heap.Claim) {
		for run := range w.Runs() {
			var releasable int64
			if run.Whole() {
				releasable = run.Size()
			}
			w.Add(run, releasable)
		}
	})
	return 0
}
