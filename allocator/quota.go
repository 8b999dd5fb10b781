package allocator

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/survey"
	"github.com/cualloc/cualloc/internal/fault"
	"github.com/cualloc/cualloc/internal/oom"
)

// NoLimit lifts the quota of a scope.
const NoLimit int64 = heap.NoLimit

// SetLimit gives the scope a quota: its live buffers and those of the scopes inside it may
// take at most so many bytes, after rounding, on the device or the host. The quotas of the
// scopes around it apply too. It sets no memory aside.
//
// Past it, Alloc returns an [*OOMError] of [CauseLimit] without emptying the cache or calling
// the pressure callbacks, TryAlloc reports false, and AllocWait waits without holding up other
// scopes. A limit below the present use frees nothing.
func (s *Scope) SetLimit(bytes int64) error { return s.scope.SetLimit(bytes) }

// overQuota explains the refusal of a quota, counts it and tells the observers.
func (a *Allocator) overQuota(over *heap.QuotaError) error {
	f := survey.Refusal(&a.heap, over)
	a.heap.CountRefusal(over)
	if fault.IsSticky(f.NoFree) {
		return heap.Failed("cualloc: asking for free memory", f.NoFree)
	}
	e := newOOMError(oom.Diagnose(f), nil)
	a.observers.Call(&a.heap.Pressure.Runs, e)
	return e
}
