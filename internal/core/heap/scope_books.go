package heap

import (
	"fmt"
	"maps"

	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// chargeOf returns what a live block counts toward a quota.
func chargeOf(b *Block) int64 {
	if g := CacheOf(b).Growable; g != nil {
		return g.charge(b.Size())
	}
	return b.Size()
}

// book adds a live block to the quotas of the scope, or with a sign of -1 takes it off. Either may be
// nil. The block's size, holder and flags may change only while it is off. It needs mu.
func (s *Scope) book(b *Block, sign int64) {
	if s != nil && b != nil {
		s.heap.assertMuHeld()
		for q := s.quota; q != nil; q = q.outer {
			q.book(b, sign)
		}
	}
}

func (q *quota) book(b *Block, sign int64) {
	n := sign * chargeOf(b)
	q.used += n
	q.peak = max(q.peak, q.used)
	if holder := ledger.HolderOf(b); holder != q.latest.Holder {
		q.flush()
		q.latest.Holder = holder
	}
	q.latest.Amount = q.latest.Plus(holders.Amount{Buffers: sign, Bytes: n})
	if b.Data.Flags&ledger.Collected != 0 {
		q.collected += sign
	}
	if q.waiter != nil && sign < 0 {
		q.waiter.wake()
		q.waiter = nil
	}
}

// flush brings held up to date.
func (q *quota) flush() {
	holder := q.latest.Holder
	q.held[holder] = q.held[holder].Plus(q.latest.Amount)
	q.latest.Amount = holders.Amount{}
	if q.held[holder].Buffers == 0 {
		delete(q.held, holder)
	}
}

// rebook makes a change to a live block that its quotas must know of. It needs mu.
func rebook(b *Block, change func()) {
	s := ownerOf(b)
	s.book(b, -1)
	change()
	s.book(b, 1)
}

// ownerOf is ScopeOf, also for the body of a growable buffer.
func ownerOf(b *Block) *Scope {
	if g := CacheOf(b).Growable; g != nil {
		return g.Spec.Scope
	}
	return ScopeOf(b)
}

// HoldingsIn returns who holds what counts toward the quota that refused.
func (v View) HoldingsIn(over *QuotaError) (all []holders.Holding) {
	q := over.Scope.quota
	q.flush()
	for holder, amount := range q.held {
		all = append(all, holders.Holding{Holder: holder, Amount: amount})
	}
	return all
}

// StepsWithinQuotas returns how many more steps of the program's loop fit in every quota, if holders
// grow by so many bytes in each.
func (h *Heap) StepsWithinQuotas(rates map[*holders.Holder]float64) int64 {
	h.mu.lockQuickly()
	defer h.mu.unlockQuickly()
	least := float64(ledger.MaxRequest)
	for q := range h.quotas {
		var rate float64
		q.flush()
		for holder, amount := range q.held {
			if rates[holder] > 0 { // a holder may have buffers elsewhere too
				rate += rates[holder] * min(1, float64(amount.Bytes)/float64(holder.Live.Bytes))
			}
		}
		if rate > 0 {
			least = min(least, float64(max(q.limit-q.lastPeak, 0))/rate)
		}
	}
	return int64(least)
}

// checkQuotas recomputes the use of each. It needs mu.
func (h *Heap) checkQuotas() error {
	has := map[*quota]*quota{}
	for q := range h.quotas {
		has[q] = &quota{held: map[*holders.Holder]holders.Amount{}}
	}
	for b := range h.ledger.LiveBlocks {
		if s := ownerOf(b); s != nil {
			// Not by parents: in debug mode a closed scope's buffers outlive its place among them.
			for q := s.quota; q != nil; q = q.outer {
				if has[q] != nil {
					has[q].book(b, 1)
				}
			}
		}
	}
	for q, found := range has {
		q.flush()
		found.flush()
		if q.used != found.used || q.collected != found.collected || !maps.Equal(q.held, found.held) {
			return fmt.Errorf("the quota of scope %q counts %d bytes and has %d, or has other holders", q.scope.Label.Name, q.used, found.used)
		}
	}
	return nil
}
