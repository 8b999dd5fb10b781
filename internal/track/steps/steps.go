// Package steps follows memory from one step of a program's loop to the next, to tell a
// leak from one large input.
//
// It sees only the figures that it is given at each mark, and is safe for any number of
// goroutines.
package steps

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/internal/track/trend"
	"github.com/cualloc/cualloc/internal/units"
)

// mostSkipped bounds the steps between two collections.
const mostSkipped = 16

// End is the allocator at the end of a step. Sizes are allocated bytes.
type End struct {
	Live     holders.Amount
	Peak     int64 // during the step
	Dropped  int64 // freed by the Go collector during the step
	Holdings []holders.Holding
}

// Report describes a step, as allocator.StepReport does.
type Report struct {
	Step, Allocated, Used, Typical int64
	Outlier                        bool
	Growth                         *Growth
	NewGrowth                      bool // there was none at the step before
}

// Growth describes memory that grows from step to step, as allocator.Growth does.
type Growth struct {
	BytesPerStep, Steps, StepsLeft int64
	Holders                        []holders.Summary
	Rates                          map[*holders.Holder]float64 // bytes a step, of those that grow
}

func (g *Growth) String() string {
	end := "runs out in about " + text.Count(g.StepsLeft, "step")
	if g.StepsLeft == 0 {
		end = "leaves no room for another"
	}
	return fmt.Sprintf("memory has grown by %s a step for %s, and %s, held by:%s",
		units.Format(g.BytesPerStep), text.Count(g.Steps, "step"), end, holders.Lines(g.Holders))
}

// Tracker remembers the steps so far. The zero value is ready.
type Tracker struct {
	mu       sync.Mutex
	step     int64
	start    int64 // allocated bytes at the last mark
	recent   trend.Recent
	total    trend.Series
	byHolder map[*holders.Holder]*trend.Series
	growth   *Growth

	// Dropped collected buffers look like a leak until a collection. So with those a
	// step is sampled only after one, and ever more rarely while nothing grows.
	highest, interval, due int64
	last                   holders.Amount // at the last sample
}

// CollectionDue reports whether the next mark should follow a run of the Go collector.
func (t *Tracker) CollectionDue() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.step >= t.due
}

// Mark ends a step with the figures that end returns. exact says that they include no
// dropped buffers.
func (t *Tracker) Mark(exact bool, end func() End) Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := end()
	t.step++
	// Collecting earlier steps' buffers must not make this one look small.
	used := max(e.Peak, e.Live.Bytes+e.Dropped) - t.start
	r := Report{Step: t.step, Allocated: e.Live.Bytes, Used: used, Typical: t.recent.Typical(), Outlier: t.recent.IsOutlier(used)}
	t.recent.Add(used)
	t.start = r.Allocated
	known := t.growth != nil
	if exact {
		t.growth = t.sample(e)
	}
	r.Growth, r.NewGrowth = t.copyOfGrowth(), !known && t.growth != nil
	return r
}

// Unfinished describes the present step if it has come to need so many allocated bytes.
func (t *Tracker) Unfinished(allocated int64) Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	used := allocated - t.start
	return Report{Used: used, Typical: t.recent.Typical(), Outlier: t.recent.IsOutlier(used), Growth: t.copyOfGrowth()}
}

func (t *Tracker) copyOfGrowth() *Growth {
	if t.growth == nil {
		return nil
	}
	g := *t.growth
	g.Holders = slices.Clone(g.Holders)
	return &g
}

// sample adds the present to every series.
func (t *Tracker) sample(e End) *Growth {
	t.interval = min(2*t.interval+1, mostSkipped)
	if e.Live.Bytes > t.highest || e.Live.Bytes > t.last.Bytes && e.Live.Buffers > t.last.Buffers {
		t.interval = 1
	}
	t.highest, t.last, t.due = max(t.highest, e.Live.Bytes), e.Live, t.step+t.interval-1

	add := func(series *trend.Series, live holders.Amount) (float64, int64) {
		series.Add(trend.Sample{Step: t.step, Buffers: live.Buffers, Bytes: live.Bytes})
		return series.Growth()
	}
	if t.byHolder == nil {
		t.byHolder = map[*holders.Holder]*trend.Series{}
	}
	var perStep float64
	var steps int64
	var rates []holders.Holding
	held, byHolder := map[holders.Summary]holders.Amount{}, map[*holders.Holder]float64{}
	for _, h := range e.Holdings {
		if t.byHolder[h.Holder] == nil {
			t.byHolder[h.Holder] = new(trend.Series)
		}
		if rate, seen := add(t.byHolder[h.Holder], h.Amount); rate > 0 {
			perStep, steps, byHolder[h.Holder] = perStep+rate, max(steps, seen), rate
			held[h.Key()] = held[h.Key()].Plus(h.Amount)
			rates = append(rates, holders.Holding{Holder: h.Holder, Amount: holders.Amount{Buffers: 1, Bytes: int64(rate)}})
		}
	}
	if rate, seen := add(&t.total, e.Live); rate > 0 {
		perStep, steps = rate, seen
	}
	if perStep == 0 {
		return nil
	}
	fastest := holders.Summarize(rates)
	for i, s := range fastest {
		now := held[holders.Summary{Label: s.Label, Site: s.Site}]
		fastest[i].Buffers, fastest[i].Bytes = now.Buffers, now.Bytes
	}
	if len(fastest) == 0 { // it is spread over holders, none of which grows steadily
		fastest = holders.Summarize(e.Holdings)
	}
	return &Growth{BytesPerStep: int64(math.Ceil(perStep)), Steps: steps, Holders: fastest, Rates: byHolder}
}
