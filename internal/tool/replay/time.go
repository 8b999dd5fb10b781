package replay

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
)

// Limits and defaults of a timing.
const (
	MaxThreads    = 1024
	MaxPasses     = 1000
	DefaultPasses = 9

	warmPasses    = 2
	eventsPerPass = 1_000_000 // at least, for each thread
)

// Timing is the cost of the cached path. An event is an allocation, a free or a
// record; times are for a pass, divided by the events of all threads.
type Timing struct {
	Threads       int     `json:"threads"`
	Passes        int     `json:"passes"`
	EventsPerPass int     `json:"events_per_pass"`
	Median        float64 `json:"ns_per_event"`
	Best          float64 `json:"ns_per_event_min"`
	Worst         float64 `json:"ns_per_event_max"`
	MedianCPU     float64 `json:"cpu_ns_per_event"` // 0 where the system does not tell
	Calls         Calls   `json:"driver_calls_timed"`

	Departures []trace.Departure `json:"departures"`
}

// Time plays t over and over on one allocator, from threads goroutines with
// streams of their own. Running out of memory is an error here.
func Time(t *trace.Trace, cfg Config, threads, passes int) (*Timing, error) {
	if threads < 1 || threads > MaxThreads {
		return nil, fmt.Errorf("threads must be between 1 and %d, not %d", MaxThreads, threads)
	}
	if passes < 1 || passes > MaxPasses {
		return nil, fmt.Errorf("passes must be between 1 and %d, not %d", MaxPasses, passes)
	}
	t, err := t.Plain()
	if err != nil {
		return nil, fmt.Errorf("cannot time it: %w", err)
	}
	if err := cmp.Or(checkLimit(threads*t.Slots, maxBuffers, "live buffers"), checkLimit(threads*(len(t.Streams)-1), maxStreams, "streams")); err != nil {
		return nil, err
	}
	lap := Lap(t)
	perLap := len(lap) - t.Steps - 1
	if perLap == 0 {
		return nil, errors.New("nothing to time: the trace has no allocations")
	}
	laps := (eventsPerPass + perLap - 1) / perLap

	m, err := newMachine(t, cfg)
	if err != nil {
		return nil, err
	}
	defer m.close()
	players := make([]*player, threads)
	for i := range players {
		if players[i], err = m.newPlayer(t, i == 0); err != nil {
			return nil, err
		}
	}
	for range warmPasses {
		if err := pass(players, lap, laps); err != nil {
			return nil, err
		}
	}
	runtime.GC() // or the parser's garbage could be collected on the allocator's clock

	result := &Timing{Threads: threads, Passes: passes, EventsPerPass: laps * perLap * threads, Departures: append([]trace.Departure{}, t.Departures...)}
	wall, cpu := make([]float64, passes), make([]float64, passes)
	before := m.calls()
	for i := range passes {
		wallStart, cpuStart := time.Now(), cpuTime()
		if err := pass(players, lap, laps); err != nil {
			return nil, err
		}
		wall[i] = float64(time.Since(wallStart)) / float64(result.EventsPerPass)
		cpu[i] = float64(cpuTime()-cpuStart) / float64(result.EventsPerPass)
	}
	slices.Sort(wall)
	slices.Sort(cpu)
	result.Best, result.Median, result.Worst = wall[0], wall[passes/2], wall[passes-1]
	result.MedianCPU, result.Calls = cpu[passes/2], m.calls().since(before)
	return result, nil
}

// Lap returns t, which is plain, without its cache flushes, then a free of whatever it leaves
// live, so that it can be repeated.
func Lap(t *trace.Trace) []trace.Event {
	lap := slices.DeleteFunc(slices.Clone(t.Events), func(e trace.Event) bool { return e.Op == line.EmptyCache })
	for _, slot := range t.Leftover {
		lap = append(lap, trace.Event{Op: line.Free, Slot: slot})
	}
	return append(lap, trace.Event{Op: line.Step})
}

func pass(players []*player, lap []trace.Event, laps int) error {
	errs := make([]error, len(players))
	var wg sync.WaitGroup
	for i, p := range players {
		wg.Go(func() {
			for range laps {
				if err := p.play(lap); err != nil {
					errs[i] = err
					return
				}
			}
		})
	}
	wg.Wait()
	return cmp.Or(errs...)
}
