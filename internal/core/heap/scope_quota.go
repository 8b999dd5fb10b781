package heap

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/stats"
)

// NoLimit is the limit of a quota that was lifted.
const NoLimit = math.MaxInt64

// quota bounds the live blocks of a scope and of those inside it. Only scopes under one
// count their bytes. It outlasts its limit, so that its waiters keep their order. mu guards it.
type quota struct {
	used, limit int64
	outer       *quota
	waiter      *Waiter // to wake, once, when used falls
	scope       *Scope

	// A tenant may be refused without end, so what a refusal needs is kept up, and not found by a walk.
	held      map[*holders.Holder]holders.Amount
	latest    holders.Holding // not yet in held, which saves a lookup
	collected int64           // buffers that the Go collector has

	peak, lastPeak int64 // of used, in this step of the program's loop and in the last
}

// QuotaError is the error of a request that a quota refuses. It costs little to make, and
// package survey has the rest. It never reaches users.
type QuotaError struct {
	stats.Quota
	Requested, Rounded int64
	GrowsTo            int64 // what a growable buffer would count in all, or 0
	Scope              *Scope
}

// Refusal returns the refusal of a quota that err is, or nil.
func Refusal(err error) *QuotaError {
	over, _ := errors.AsType[*QuotaError](err)
	return over
}

func (e *QuotaError) Error() string {
	return fmt.Sprintf("%d bytes more would pass the quota of scope %q", e.Rounded, e.Label)
}

// SetLimit bounds the live bytes of the scope and of those inside it.
func (s *Scope) SetLimit(limit int64) error {
	h := s.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.closed:
		return ErrHeapClosed
	case s.closed:
		return s.errClosed()
	case limit < 0:
		return errorf(ErrSize, "a limit of %d bytes is negative; NoLimit lifts one", limit)
	case !s.hasQuota() && limit == NoLimit:
		return nil
	case !s.hasQuota():
		s.addQuota()
	}
	s.quota.limit = limit
	h.emit(Event{Op: LimitSet, Scope: s, Bytes: limit})
	for _, inner := range s.tree() {
		inner.waiters.wake()
	}
	return nil
}

// hasQuota reports whether s has one of its own. It needs mu.
func (s *Scope) hasQuota() bool { return s.quota != nil && s.quota.scope == s }

// underQuota reports whether s, which may be nil, counts toward one. Its blocks are then cut
// to size, or what fits would depend on what happens to be cached. It needs mu.
func (s *Scope) underQuota() bool { return s != nil && s.quota != nil }

// addQuota needs mu.
func (s *Scope) addQuota() {
	h, q := s.heap, &quota{outer: s.quota, scope: s, held: map[*holders.Holder]holders.Amount{}}
	for _, inner := range s.tree() {
		if inner.quota == q.outer {
			inner.quota = q
		} else if inner.quota.outer == q.outer && inner.quota != q {
			inner.quota.outer = q
		}
	}
	for b := range s.Blocks {
		q.book(b, 1)
	}
	h.refusals[s.Label.Name] += 0
	h.quotas[q] = struct{}{}
}

// tree returns s and the open scopes inside it, outermost first. It needs mu.
func (s *Scope) tree() []*Scope {
	all := []*Scope{s}
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].children...)
	}
	return all
}

// Blocks yields the live blocks of s and of the scopes inside it. It needs mu.
func (s *Scope) Blocks(yield func(*Block) bool) {
	for _, inner := range s.tree() {
		for g := range inner.growables {
			if g.body != nil && !yield(g.body) {
				return
			}
		}
		for n := inner.ring.Older; n.Block != nil; n = n.Older {
			if !yield(n.Block) {
				return
			}
		}
	}
}

// refusing returns the innermost of q, which may be nil, and those around it that has no
// room for n more bytes.
func (q *quota) refusing(n int64) *quota {
	for q != nil && n <= q.limit-q.used {
		q = q.outer
	}
	return q
}

func (q *quota) figures() stats.Quota {
	return stats.Quota{Label: q.scope.Label.Name, UsedBytes: q.used, LimitBytes: q.limit}
}

func (q *quota) refusal(requested, rounded int64) *QuotaError {
	return &QuotaError{Quota: q.figures(), Requested: requested, Rounded: rounded, Scope: q.scope}
}

// checkQuota returns a [*QuotaError] if the scope, which may be nil, or one around it cannot
// take a request that was rounded up to n. It needs mu.
func (h *Heap) checkQuota(s *Scope, requested, n int64) error {
	h.assertMuHeld()
	if s == nil || n <= 0 {
		return nil
	}
	if q := s.quota.refusing(n); q != nil {
		return q.refusal(requested, n)
	}
	return nil
}

// Quotas yields the scopes that have one and their limits, in any order.
func (v View) Quotas(yield func(*Scope, int64) bool) {
	for q := range v.h.quotas {
		if !yield(q.scope, q.limit) {
			return
		}
	}
}

// QuotasByLabel returns the limits in force, added up by label.
func (v View) QuotasByLabel() (list []stats.Quota) {
	index := map[string]int{}
	for q := range v.h.quotas {
		if q.limit == NoLimit {
			continue
		}
		f := q.figures()
		if i, known := index[f.Label]; known {
			list[i].UsedBytes += f.UsedBytes
			list[i].LimitBytes += min(f.LimitBytes, math.MaxInt64-list[i].LimitBytes)
		} else {
			index[f.Label], list = len(list), append(list, f)
		}
	}
	slices.SortFunc(list, func(a, b stats.Quota) int { return cmp.Compare(a.Label, b.Label) })
	return list
}
