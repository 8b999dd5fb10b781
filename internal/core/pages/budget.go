package pages

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
)

// Slack is pages that are created although idle ones could have moved. A move costs driver
// calls, and breaks up a free block that a later request might have fitted, so there is some
// slack from the start. It grows for as long as pages keep moving.
const (
	firstSlack      = 0.03 // of the peak
	mostAutoSlack   = 0.10
	movesPerPercent = 250 // misses that moved pages
)

// With page_slack:auto and room on the device, a cache may also keep pages of its own.
const (
	// One that has had to make up this often for pages that other streams took may create as
	// much as they took.
	tradesToKeep = 2
	// One that has received this many pages may create a few, which is what settles a
	// program too small for a share of its peak to matter.
	movesToKeep = 32
	keptByMover = 48 * units.MiB
	// Neither takes the last eighth of the device.
	spareShare = 8
)

// budget changes only when a request succeeds, so that trying again changes nothing.
type budget struct {
	peak   int64 // of active bytes at misses, the request included; EmptyCache keeps it
	moves  int64 // misses that moved pages
	kept   int64 // bytes that caches have created to keep
	lender int   // index into the open streams, of the next to ask for pages
}

// allowance returns the reserved bytes up to which pages are created, not moved.
func (b budget) allowance(setting float64) int64 {
	most, kept := setting, int64(0)
	if setting == settings.AutoSlack {
		most, kept = mostAutoSlack, b.kept
	}
	slack := min(most, firstSlack+float64(b.moves)/(100*movesPerPercent))
	return b.peak + int64(slack*float64(b.peak)) + kept
}

// trade is what one cache has lost and gained by moves.
type trade struct {
	received int64 // pages
	lent     int64 // bytes that went to other streams
	trades   int64 // misses that followed such a loss
	hasLost  bool  // since its last miss
	kept     int64 // bytes
}

func tradeOf(c *heap.Cache) *trade {
	if c.PolicyData == nil {
		c.PolicyData = new(trade)
	}
	return c.PolicyData.(*trade)
}

// mayKeep returns the bytes that the cache may still create beyond the slack.
func (a *trade) mayKeep() (bytes int64) {
	if a.trades >= tradesToKeep {
		bytes = a.lent
	}
	if a.received >= movesToKeep {
		bytes += keptByMover
	}
	return bytes - a.kept
}

// book enters a filling that succeeded.
func (p *policy) book(f *filling) {
	p.budget = budget{f.budget.peak, p.budget.moves + min(int64(f.moved), 1), p.budget.kept + f.kept, f.budget.lender}
	a := tradeOf(f.request.Cache)
	a.received, a.kept = a.received+int64(f.moved), a.kept+f.kept
	if a.hasLost {
		a.hasLost, a.trades = false, a.trades+1
	}
	for _, l := range f.loans {
		if l.from.Stream != f.request.Cache.Stream {
			lender := tradeOf(l.from)
			lender.hasLost, lender.lent = true, lender.lent+l.size
		}
	}
}

// forgetTrade follows the release of a cache's idle pages, which were what it kept.
func (p *policy) forgetTrade(c *heap.Cache) {
	p.budget.kept -= tradeOf(c).kept
	c.PolicyData = nil
}
