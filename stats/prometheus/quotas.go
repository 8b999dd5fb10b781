package prometheus

import (
	"math"
	"sync"
	"time"

	prom "github.com/prometheus/client_golang/prometheus"

	"github.com/cualloc/cualloc/stats"
)

// A quota's claim to a series is how near it is to refusing, and not its bytes: a small tenant
// in trouble matters more than a large one at ease.
const (
	claimWhenFull    = 1000
	claimWhenRefused = 3 * claimWhenFull // enough to replace one that is only full
	refusedLately    = 5 * time.Minute
)

// tenants is the series of quotas.
type tenants struct {
	used, limit, refusals *prom.Desc
	labels                shownLabels

	mu      sync.Mutex
	seen    map[string]refusals // by the program's label
	counted map[string]int64    // by series. Each refusal stays with the one that first got it, so none falls.
}

type refusals struct {
	count int64
	last  time.Time
}

// put sends the figures of each label that has a series, and of the others together. A quota that
// is gone has no use or limit, since a limit of 0 means something else.
func (t *tenants) put(s *scrape, r reading, now time.Time) {
	sums, counts := t.fold(r, now)
	s.kind = prom.GaugeValue
	for label, sum := range sums {
		s.desc = t.used
		s.put(sum.UsedBytes, label)
		s.desc = t.limit
		s.put(sum.LimitBytes, label)
	}
	s.desc, s.kind = t.refusals, prom.CounterValue
	for label, n := range counts {
		s.put(n, label)
	}
}

func (t *tenants) fold(r reading, now time.Time) (sums map[string]stats.Quota, counts map[string]int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil {
		t.seen, t.counted = map[string]refusals{}, map[string]int64{}
	}
	claims := make(map[string]int64, len(r.Quotas))
	for _, q := range r.Quotas {
		share := min(float64(q.UsedBytes)/float64(max(q.LimitBytes, 1)), 1)
		claims[q.Label] = 1 + int64(share*claimWhenFull) // so that an unused quota can have a series too
	}
	fresh := map[string]int64{}
	for label, n := range r.RefusalsByLabel {
		if before := t.seen[label].count; n > before { // less, if a later scrape has overtaken this one
			fresh[label], t.seen[label] = n-before, refusals{n, now}
		}
		if n > 0 && now.Sub(t.seen[label].last) < refusedLately {
			claims[label] = claimWhenRefused
		}
	}
	shown := t.labels.fold(claims, now)
	seriesOf := func(label string) string {
		name := seriesName(label)
		if _, ok := shown[name]; !ok {
			return other
		}
		return name
	}

	sums, counts = map[string]stats.Quota{}, map[string]int64{}
	for _, q := range r.Quotas {
		name := seriesOf(q.Label)
		sum := sums[name]
		sum.UsedBytes += q.UsedBytes
		sum.LimitBytes += min(q.LimitBytes, math.MaxInt64-sum.LimitBytes)
		sums[name] = sum
	}
	for label, n := range fresh {
		t.counted[seriesOf(label)] += n
	}
	for label := range r.RefusalsByLabel {
		name := seriesOf(label)
		counts[name] = t.counted[name]
	}
	if n := t.counted[other]; n > 0 {
		counts[other] = n
	}
	return sums, counts
}

// putNoRoom sends the failures that no quota caused. Queries could subtract the refusals themselves
// only while no label has lost its series.
func putNoRoom(s *scrape, r reading) {
	for cause, n := range r.FailuresByCause {
		if cause == "limit" {
			for _, refused := range r.RefusalsByLabel {
				n -= refused
			}
		}
		s.put(max(n, 0), cause)
	}
}
