// Package tune replays a workload under candidate settings and ranks them.
//
// Every figure comes from a replay on a simulated device, and the environment's
// settings play no part. The result does not depend on the number of cores. A
// capacity that is reported as enough has been replayed and did complete.
package tune

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
)

// A setting is dear beside another if it has dearFactor times its cost, and
// at least dearMargin more. Two cards are close within 1/closeShare, or closeBytes.
const (
	// waitCost is what a wait on the host adds to the cost. It is a guess at how long the
	// device then idles, since a trace does not record kernels.
	waitCost   = time.Millisecond
	dearFactor = 2
	dearMargin = 10 * time.Millisecond
	closeShare = 50
	closeBytes = 32 * units.MiB
)

// Outcome is how one candidate did. Sizes are bytes, and times are modelled.
type Outcome struct {
	Conf        string `json:"conf"`
	MinCapacity int64  `json:"min_capacity"`
	// Fits says that it completes on the given card, or that none was given.
	Fits bool `json:"fits"`
	// Reserved and RoomyMicros are with memory to spare.
	Reserved    int64 `json:"peak_reserved_bytes"`
	RoomyMicros int64 `json:"modelled_driver_us_with_room"`
	// DriverMicros is on the given card if it fits, and otherwise on the smallest. A full
	// card can multiply it, as the cache is released again and again.
	DriverMicros int64 `json:"modelled_driver_us"`
	// Waits counts the host's waits for the device, on the same card.
	Waits int64 `json:"host_waits"`

	PyTorch            Carry `json:"pytorch"`
	PyTorchMinCapacity int64 `json:"pytorch_min_capacity,omitempty"`       // 0 unless PyTorch follows the setting
	PyTorchMicros      int64 `json:"pytorch_modelled_driver_us,omitempty"` // on PyTorchMinCapacity
	PyTorchFits        bool  `json:"pytorch_fits"`

	departures []trace.Departure
}

// Cost is the driver's time and that of the waits, in modelled microseconds.
func (o *Outcome) Cost() int64 { return o.DriverMicros + o.Waits*waitCost.Microseconds() }

// Result is the ranking.
type Result struct {
	PeakLive int64 `json:"peak_live_bytes"`
	Capacity int64 `json:"capacity,omitempty"`
	// Best is the first of Ranked, or nil if nothing completes on any device.
	Best *Outcome `json:"best"`
	// DefaultsSuffice says that no setting is needed: the defaults fit the given card, or
	// if none was given, one that is close to Best's.
	DefaultsSuffice bool `json:"defaults_suffice"`
	// Cheaper needs a slightly larger card than Best and costs far less, or is nil.
	Cheaper *Outcome `json:"cheaper"`
	// PyTorch is the best that PyTorch can follow.
	PyTorch *Outcome   `json:"best_for_pytorch"`
	Ranked  []*Outcome `json:"candidates"`
	// Overflow completes on the given card where no candidate does, or is nil.
	Overflow *Overflow `json:"overflow"`
	// Departures are the ways in which the replay of Best differs from the run.
	Departures []trace.Departure `json:"departures"`
}

// Pages returns the highest in the ranking that is on pages, or nil.
func (r *Result) Pages() *Outcome {
	if i := slices.IndexFunc(r.Ranked, func(o *Outcome) bool { return o.PyTorch == OurPages }); i >= 0 {
		return r.Ranked[i]
	}
	return nil
}

// Defaults returns the outcome with no setting, or nil.
func (r *Result) Defaults() *Outcome {
	if i := slices.IndexFunc(r.Ranked, (*Outcome).isDefault); i >= 0 {
		return r.Ranked[i]
	}
	return nil
}

func (o *Outcome) isDefault() bool { return o.Conf == "" }

// closeTo is by how much a card may exceed that of o, and still be close.
func closeTo(o *Outcome) int64 { return max(o.MinCapacity/closeShare, closeBytes) }

// Run tries every candidate on t. capacity is the card that the workload must fit, or
// 0. progress, if not nil, is called after each candidate, never twice at once.
func Run(t *trace.Trace, capacity int64, progress func()) (*Result, error) {
	if t.PeakLive == 0 {
		return nil, errors.New("the workload has no allocations, so there is nothing to tune")
	}
	if err := (replay.Config{Capacity: cmp.Or(capacity, replay.DefaultCapacity)}).Check(); err != nil {
		return nil, err
	}
	t = Alone(t)
	outcomes, errs := make([]*Outcome, len(candidates)), make([]error, len(candidates))
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	var reporting sync.Mutex
	var wg sync.WaitGroup
	for i, c := range candidates {
		cores <- struct{}{}
		wg.Go(func() {
			outcomes[i], errs[i] = evaluate(t, c, capacity)
			<-cores
			if progress != nil {
				reporting.Lock()
				defer reporting.Unlock()
				progress()
			}
		})
	}
	wg.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	r := rank(slices.DeleteFunc(outcomes, func(o *Outcome) bool { return o == nil }))
	r.PeakLive, r.Capacity = t.PeakLive, capacity
	if o := r.Defaults(); o != nil {
		r.DefaultsSuffice = o.Fits && (capacity > 0 || o.MinCapacity <= r.Best.MinCapacity+closeTo(r.Best))
	}
	if r.Departures = append([]trace.Departure{}, t.Departures...); r.Best != nil {
		r.Departures = append([]trace.Departure{}, r.Best.departures...)
	}
	var err error
	if r.Best != nil && !r.Best.Fits {
		r.Overflow, err = overflowOn(t, r.Best.Conf, capacity)
	}
	return r, err
}

// rank takes outcomes in the candidates' order, which settles ties.
func rank(outcomes []*Outcome) *Result {
	r := &Result{Ranked: outcomes}
	if len(outcomes) == 0 {
		return r
	}
	if portable := where(outcomes, func(o *Outcome) bool { return o.PyTorchMinCapacity > 0 }); len(portable) > 0 {
		r.PyTorch = slices.MinFunc(portable, func(a, b *Outcome) int {
			return cmp.Or(trueFirst(a.PyTorchFits, b.PyTorchFits), cmp.Compare(a.PyTorchMinCapacity, b.PyTorchMinCapacity), byCost(a, b))
		})
	}
	slices.SortStableFunc(outcomes, func(a, b *Outcome) int {
		return cmp.Or(trueFirst(a.Fits, b.Fits), cmp.Compare(a.MinCapacity, b.MinCapacity), trueFirst(a.isDefault(), b.isDefault()), byCost(a, b))
	})
	first := outcomes[0]
	within := func(bytes int64) []*Outcome {
		return where(outcomes, func(o *Outcome) bool { return o.Fits == first.Fits && o.MinCapacity <= first.MinCapacity+bytes })
	}

	// On the same card, fewer reserved bytes are not worth far more time.
	r.Best = firstNotDear(within(0))
	copy(outcomes[1:], outcomes[:slices.Index(outcomes, r.Best)])
	outcomes[0] = r.Best
	if near := firstNotDear(within(closeTo(first))); dear(r.Best, near) {
		r.Cheaper = near
	}
	return r
}

func byCost(a, b *Outcome) int {
	return cmp.Or(cmp.Compare(a.Reserved, b.Reserved), cmp.Compare(a.Cost(), b.Cost()))
}

func dear(o, beside *Outcome) bool {
	return o.Cost() >= max(dearFactor*beside.Cost(), beside.Cost()+dearMargin.Microseconds())
}

func firstNotDear(list []*Outcome) *Outcome {
	quickest := slices.MinFunc(list, func(a, b *Outcome) int { return cmp.Compare(a.Cost(), b.Cost()) })
	return list[slices.IndexFunc(list, func(o *Outcome) bool { return !dear(o, quickest) })]
}

func where(list []*Outcome, keep func(*Outcome) bool) []*Outcome {
	return slices.DeleteFunc(slices.Clone(list), func(o *Outcome) bool { return !keep(o) })
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
