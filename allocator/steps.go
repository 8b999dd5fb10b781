package allocator

import (
	"strings"

	"github.com/cualloc/cualloc/internal/core/pressure"
	"github.com/cualloc/cualloc/internal/track/steps"
)

// StepReport describes a step of a loop. Sizes are allocated bytes.
type StepReport struct {
	Step      int64 // counts from 1
	Allocated int64 // at the step's end
	Used      int64 // at the step's peak, above what was live at its start
	Typical   int64 // the median of Used over recent steps
	// Outlier says that this one step used far more than the others. That is a large
	// input, not a leak.
	Outlier bool
	// Growth is not nil while memory grows from step to step.
	Growth *Growth
}

// Growth describes memory that grows from step to step: usually a leak.
type Growth struct {
	BytesPerStep int64
	Steps        int64 // for how many it has been seen
	StepsLeft    int64 // until a typical step no longer fits the device or a holder's quota, at this rate
	// Holders are those that grow, fastest first. Their Bytes and Buffers are what they
	// hold now.
	Holders []Holder
}

func (g *Growth) String() string {
	return (&steps.Growth{BytesPerStep: g.BytesPerStep, Steps: g.Steps, StepsLeft: g.StepsLeft, Holders: summaries(g.Holders)}).String()
}

func growthFrom(g *steps.Growth) *Growth {
	if g == nil {
		return nil
	}
	return &Growth{g.BytesPerStep, g.Steps, g.StepsLeft, holdersFrom(g.Holders)}
}

// MarkStep ends a step of the program's main loop. Call it at the same point of
// each step, best where the step's buffers have been freed. After about ten steps
// of growth it reports that, and logs one warning. If there are collected buffers it
// runs the Go collector: every 16 steps, or at each while memory grows.
func (a *Allocator) MarkStep() StepReport {
	collected := a.heap.HasCollected()
	exact := !collected || a.steps.CollectionDue()
	if exact && collected {
		a.heap.Collect(pressure.Always)
	}
	r := a.steps.Mark(exact, a.heap.EndStep)
	a.overflow.EndStep()
	if r.Growth != nil {
		if o, err := a.heap.Headroom(); err == nil {
			r.Growth.StepsLeft = min(max(0, o.Available-r.Typical)/r.Growth.BytesPerStep, a.heap.StepsWithinQuotas(r.Growth.Rates))
		}
	}
	if r.NewGrowth {
		a.logger.Warn("cualloc: " + strings.ReplaceAll(r.Growth.String(), "\n  ", " "))
	}
	a.heap.FlushIfDue()
	return StepReport{r.Step, r.Allocated, r.Used, r.Typical, r.Outlier, growthFrom(r.Growth)}
}
