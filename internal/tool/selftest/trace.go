package selftest

import (
	"errors"
	"fmt"
	"time"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	// playBudget lets three plays start before lastStart, and one that starts then end in time.
	playBudget = 15 * time.Second
	// The clock is read once in so many events, since it costs about as much as one.
	clockEvery = 64
)

// player is an allocator that a trace can be played on.
type player interface {
	play(e trace.Event) error
	// peak returns the most bytes held so far, and how that is known.
	peak() (bytes int64, source string)
	// overhead is the time spent on finding the peak.
	overhead() time.Duration
}

// comparison plays one trace, at one scale, on each allocator. It queues no work.
type comparison struct {
	*trace.Trace
	divisor int64 // of every size; 0 until it is chosen
}

func traceChecks(tr *trace.Trace) []check {
	if tr == nil {
		return nil
	}
	c := &comparison{Trace: tr}
	on := func(name string, open func(*trial) player) check {
		return check{name, asyncNeed, func(t *trial) {
			if c.divisor == 0 {
				t.skip("trace/workload chose no scale")
			}
			if p := open(t); t.ok() {
				c.measure(t, name, p)
			}
		}}
	}
	return []check{
		{"trace/workload", asyncNeed, c.chooseScale},
		on("trace/segments", func(t *trial) player { return newCachePlayer(t, tr, false) }),
		on("trace/pages", func(t *trial) player { return newCachePlayer(t, tr, true) }),
		on("trace/cuMemAllocAsync", func(t *trial) player { return newPoolPlayer(t, tr) }),
	}
}

// chooseScale leaves half of the free memory for waste, so that the peaks are not the card's size.
func (c *comparison) chooseScale(t *trial) {
	free := get(t, t.free)
	if !t.ok() {
		return
	}
	c.divisor = 1
	for c.PeakLive/c.divisor > max(free/2, 1) {
		c.divisor *= 2
	}
	scale, live := "at full size", c.peakLive()
	if c.divisor > 1 {
		scale = fmt.Sprintf("sizes divided by %d to fit", c.divisor)
	}
	t.note("trace/workload", figures{"events": int64(len(c.Events)), "divisor": c.divisor, "peak_live_bytes": live},
		"%10s live at the peak, %s, %s", units.Format(live), text.Count(len(c.Events), "event"), scale)
}

func (c *comparison) scaled(e trace.Event) trace.Event {
	e.Bytes = (e.Bytes + c.divisor - 1) / c.divisor
	return e
}

func (c *comparison) peakLive() (peak int64) {
	sizes, live := make([]int64, c.Slots), int64(0)
	for _, e := range c.Events {
		switch e.Op {
		case line.Alloc:
			sizes[e.Slot] = c.scaled(e).Bytes
			live += sizes[e.Slot]
			peak = max(peak, live)
		case line.Free:
			live -= sizes[e.Slot]
		}
	}
	return peak
}

// measure takes running out of memory or time for a result, not a failure.
func (c *comparison) measure(t *trial, name string, p player) {
	start, played, cut := time.Now(), 0, ""
	for ; played < len(c.Events); played++ {
		if played%clockEvery == 0 && time.Since(start) > playBudget {
			cut = "time"
			break
		}
		if err := p.play(c.scaled(c.Events[played])); errors.Is(err, cudaext.ErrOutOfMemory) {
			cut = "memory"
			break
		} else if err != nil {
			t.err = fmt.Errorf("event %d: %w", played, err)
			return
		}
	}
	t.do(t.dev.Synchronize)
	took := time.Since(start) - p.overhead()
	peak, source := p.peak()
	if cut != "" {
		source += fmt.Sprintf("; out of %s after %d of %d events", cut, played, len(c.Events))
	}
	t.note(name, figures{"peak_bytes": peak, "time_ns": took.Nanoseconds(), "events": int64(played)},
		"%10s %10s  %s", units.Format(peak), formatTime(took), source)
}
