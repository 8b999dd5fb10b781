package ledger

import "github.com/cualloc/cualloc/stats"

// gauge is one quantity, for each kind. What was removed is added - current, so a
// decrease is a single subtraction.
type gauge struct {
	current, added, peaks [2]int64
	peak                  int64 // of the sum
}

// add raises the quantity by n, which is not negative.
func (g *gauge) add(k Kind, n int64) {
	g.added[k&1] += n
	n += g.current[k&1]
	g.current[k&1] = n
	// Branches that are rarely taken beat the stores of max.
	if n > g.peaks[k&1] {
		g.peaks[k&1] = n
	}
	n += g.current[^k&1] // the total, without reading back what was just stored
	if n > g.peak {
		g.peak = n
	}
}

func (g *gauge) sub(k Kind, n int64) { g.current[k&1] -= n }

func (g *gauge) change(k Kind, n int64) {
	g.sub(k, max(-n, 0))
	g.add(k, max(n, 0))
}

func (g *gauge) total() int64 { return g.current[Small] + g.current[Large] }

func (g *gauge) everAdded() int64 { return g.added[Small] + g.added[Large] }

func (g *gauge) resetPeaks() { g.peaks, g.peak = g.current, g.total() }

func (g *gauge) byKind() stats.ByPool {
	stat := func(current, peak, added int64) stats.Stat {
		return stats.Stat{Current: current, Peak: peak, Added: added, Removed: added - current}
	}
	return stats.ByPool{
		All:   stat(g.total(), g.peak, g.everAdded()),
		Small: stat(g.current[Small], g.peaks[Small], g.added[Small]),
		Large: stat(g.current[Large], g.peaks[Large], g.added[Large]),
	}
}

// pendingGauge turns a gauge of live blocks into one of active blocks. Nothing is pending
// in most programs, and then the two are equal and this costs nothing.
type pendingGauge struct {
	current [2]int64
	added   [2]int64 // without having been live
	// The peaks of live plus pending, over the times when something was pending.
	peaks [2]int64
	peak  int64
}

func (p *pendingGauge) add(k Kind, n int64) {
	p.current[k] += n
	p.added[k] += n
}

func (p *pendingGauge) any() bool { return p.current[Small]|p.current[Large] != 0 }

func (p *pendingGauge) total() int64 { return p.current[Small] + p.current[Large] }

// observe follows a rise in live while something is pending.
func (p *pendingGauge) observe(live *gauge) {
	small, large := live.current[Small]+p.current[Small], live.current[Large]+p.current[Large]
	p.peaks[Small], p.peaks[Large], p.peak = max(p.peaks[Small], small), max(p.peaks[Large], large), max(p.peak, small+large)
}

func (p *pendingGauge) resetPeaks(live *gauge) {
	*p = pendingGauge{current: p.current, added: p.added}
	p.observe(live)
}

// plus returns live with the pending blocks added.
func (p *pendingGauge) plus(live gauge) *gauge {
	for k := range live.current {
		live.current[k] += p.current[k]
		live.added[k] += p.added[k]
		live.peaks[k] = max(live.peaks[k], p.peaks[k])
	}
	live.peak = max(live.peak, p.peak)
	return &live
}
