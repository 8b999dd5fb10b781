package segments

import (
	"math"
	"sync"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// With segment_slack, reserved bytes have a budget just above the live peak. A miss that
// would pass it first releases idle segments, and so that there are some to release, the
// heap keeps a request out of those that would pass its waste threshold.
//
// In a loop this can go on for ever: such a segment is released for a small buffer, and
// the small one for the next large one. A loop shows as the same request with the same
// bytes live. Once such a miss has cost a few releases, it splits the large segment instead,
// or if there is none, may pass the budget by a little.

const (
	// mostTrims is how often one miss may cost a release. Any from 2 to 5 does as well.
	mostTrims = 3
	// loopSegments is that little, in shared segments: a small program's slack is less than one.
	loopSegments = 2
	// mostMisses bounds the record of a program that never repeats itself.
	mostMisses = 1 << 12
)

// miss tells one place in a loop from another. live is in granules, since a loop may keep
// a few bytes in each round.
type miss struct{ size, live int64 }

func missOf(r *heap.Request, u heap.Usage) miss {
	return miss{r.Size, (u.Requested + r.Spec.Size) / ledger.Granule}
}

// slack is what the policy remembers for segment_slack.
type slack struct {
	mu sync.Mutex
	// needed is the most that was reserved since the cache was last emptied. Holding less
	// would lower no peak.
	needed int64
	trims  map[miss]int
}

func (s *slack) forgetNeeded() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needed = 0
}

// excess returns how far a new segment for r would take reserved bytes past the budget.
// That is the peak of requested bytes plus its slack, or what was needed, if that is more.
func (p *policy) excess(r *heap.Request, u heap.Usage) int64 {
	share := p.backend.Settings().SegmentSlack
	if share < 0 {
		return 0
	}
	peak := max(u.PeakRequested, u.Requested+r.Spec.Size)
	budget := int64(min((1+share)*float64(peak), math.MaxInt64/2))
	p.slack.mu.Lock()
	defer p.slack.mu.Unlock()
	return u.Reserved + p.segmentSize(r) - max(budget, p.slack.needed)
}

func (p *policy) onlyWasteful(r *heap.Request) (is bool) {
	p.backend.Claim(func(v heap.Claim) { is = v.OnlyWasteful(r) })
	return is
}

func (p *policy) trimDue(r *heap.Request) bool {
	u := p.backend.Usage()
	room := p.roomFor(missOf(r, u))
	return u.Releasable > 0 && p.excess(r, u) > room && (room == 0 || !p.onlyWasteful(r))
}

// roomFor returns how far m may pass the budget, which is 0 unless it is part of a loop.
func (p *policy) roomFor(m miss) int64 {
	p.slack.mu.Lock()
	defer p.slack.mu.Unlock()
	if p.slack.trims[m] < mostTrims {
		return 0
	}
	return loopSegments * p.backend.Settings().LargeSegmentSize
}

func (s *slack) count(m miss) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trims == nil || len(s.trims) >= mostMisses {
		s.trims = map[miss]int{}
	}
	s.trims[m]++
}

// trim releases idle segments, of any stream or pool, until a new one for r fits the budget.
func (p *policy) trim(r *heap.Request) (bool, error) {
	if _, err := p.releaseOld(r); err != nil || !p.trimDue(r) {
		return true, err
	}
	u := p.backend.Usage()
	m := missOf(r, u)
	excess := p.excess(r, u) - p.roomFor(m)
	var chosen []*heap.Block
	err := p.release(func(v heap.Claim) []*heap.Block {
		chosen = v.Cover(excess, v.Arenas()...)
		return chosen
	})
	if err != nil || len(chosen) == 0 {
		return true, err
	}
	p.slack.count(m)
	if u.HasPending {
		// A release has just waited for the device, so pending blocks cost no more, and one may fit.
		err = p.backend.WaitForPending()
	}
	return true, err
}

// growThriftily passes the waste threshold rather than pass the budget or fail. A trim leaves
// either room in the budget or no such segment, so that is for when there was none: in a
// loop, or in a call that may not wait.
// Such a request counts as a miss, though the cache serves it.
func (p *policy) growThriftily(r *heap.Request) error {
	u := p.backend.Usage()
	if p.excess(r, u) > 0 {
		if err := p.search(r); err != nil || r.Done() {
			return err
		}
	}
	if err := p.grow(r); err != nil {
		return err
	}
	if !r.Done() {
		return p.search(r)
	}
	// A loop's room must not become the budget, or each round would add to it.
	reserved := p.backend.Usage().Reserved - p.roomFor(missOf(r, u))
	p.slack.mu.Lock()
	defer p.slack.mu.Unlock()
	p.slack.needed = max(p.slack.needed, reserved)
	return nil
}
