package selftest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/seal"
	"github.com/cualloc/cualloc/internal/tool/driverpool"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	timedSize = 2 * units.MiB
	// asyncNeed allows for the driver's pool, which grows by more than is asked.
	asyncNeed = 64 * units.MiB

	// A cycle of calls is repeated timedCycles times, or until timingBudget is spent.
	// The times of a stand-in for a GPU mean nothing, so it gets only standInCycles.
	timedCycles   = 101
	standInCycles = 5
	timingBudget  = 2 * time.Second
	// cacheBatch pairs are timed together, since one takes less than reading the clock.
	cacheBatch = 200
)

// stopwatch collects the times of named calls.
type stopwatch struct {
	*trial
	names []string
	times map[string][]time.Duration
}

// pair times take and, if that succeeds, runs inner and times giveBack.
func (w *stopwatch) pair(takeName string, take func() error, giveName string, giveBack func() error, inner func()) {
	if w.do(func() error { return w.time(takeName, take) }); !w.ok() {
		return
	}
	if inner != nil {
		inner()
	}
	w.err = errors.Join(w.err, w.time(giveName, giveBack))
}

func (w *stopwatch) time(name string, call func() error) error {
	start := time.Now()
	err := call()
	took := time.Since(start)
	if w.times[name] == nil {
		w.names = append(w.names, name)
	}
	w.times[name] = append(w.times[name], took)
	return err
}

// timeCycles adds a row for each call that cycle times. A timed call stands for batch
// operations.
func (t *trial) timeCycles(what string, batch time.Duration, cycle func(*stopwatch)) {
	w := &stopwatch{trial: t, times: map[string][]time.Duration{}}
	cycles := timedCycles
	if t.standIn != "" {
		cycles = standInCycles
	}
	for start, i := time.Now(), 0; t.ok() && i < cycles && time.Since(start) < timingBudget; i++ {
		cycle(w)
	}
	for _, name := range w.names {
		times := slices.Sorted(slices.Values(w.times[name]))
		median := times[len(times)/2] / batch
		t.note("time/"+name, figures{"time_ns": median.Nanoseconds()}, "%9s  median of %d, %s", formatTime(median), len(times), what)
	}
}

func timeCache(t *trial, paged bool) {
	name := "cache-segments"
	if paged {
		name = "cache-pages"
	}
	a := t.allocator(paged)
	hits := func() error {
		for range cacheBatch {
			buf, err := a.Alloc(timedSize, allocator.Stream{})
			if err != nil {
				return err
			}
			if err := buf.Free(); err != nil {
				return err
			}
		}
		return nil
	}
	t.do(hits) // the one miss
	t.timeCycles(units.Format(timedSize)+", Alloc and Free together", cacheBatch, func(w *stopwatch) { w.err = w.time(name, hits) })
}

// rawFree returns cuMemFree without the wait that Device.Free puts before it, or else
// Device.Free.
func rawFree(dev cudaext.Device) (free func(cudaext.Ptr) error, raw bool) {
	if driver, ok := seal.Inner(dev).(interface{ FreeWithoutWaiting(cudaext.Ptr) error }); ok {
		return driver.FreeWithoutWaiting, true
	}
	return dev.Free, false
}

func timePlain(t *trial) {
	free, _ := rawFree(t.dev)
	t.timeCycles(units.Format(timedSize), 1, func(w *stopwatch) {
		var p cudaext.Ptr
		w.pair("cuMemAlloc", func() (err error) { p, err = t.dev.Alloc(timedSize); return err },
			"cuMemFree", func() error { return free(p) }, nil)
	})
}

func timeAsync(t *trial) {
	async := capability(t, func() (driverpool.Pool, error) { return driverpool.Of(t.dev) })
	s := t.stream()
	t.timeCycles(units.Format(timedSize), 1, func(w *stopwatch) {
		var p cudaext.Ptr
		w.pair("cuMemAllocAsync", func() (err error) { p, err = async.AllocAsync(timedSize, s); return err },
			"cuMemFreeAsync", func() error { return async.FreeAsync(p, s) }, nil)
	})
}

func timeVirtual(t *trial) {
	vm := capability(t, t.dev.VirtualMemory)
	if !t.ok() {
		return
	}
	size := vm.Granularity()
	t.timeCycles(units.Format(size), 1, func(w *stopwatch) {
		var (
			p    cudaext.Ptr
			page cudaext.Page
		)
		access := func() { w.err = w.time("cuMemSetAccess", func() error { return vm.SetAccess(p, size) }) }
		mapping := func() {
			w.pair("cuMemMap", func() error { return vm.Map(p, size, page) },
				"cuMemUnmap", func() error { return vm.Unmap(p, size) }, access)
		}
		creation := func() {
			w.pair("cuMemCreate", func() (err error) { page, err = vm.Create(size); return err },
				"cuMemRelease", func() error { return vm.Release(page) }, mapping)
		}
		w.pair("cuMemAddressReserve", func() (err error) { p, err = vm.Reserve(size); return err },
			"cuMemAddressFree", func() error { return vm.Unreserve(p, size) }, creation)
	})
}

// formatTime uses only ASCII, which survives being pasted anywhere.
func formatTime(d time.Duration) string {
	switch {
	case d < time.Microsecond:
		return fmt.Sprintf("%d ns", d.Nanoseconds())
	case d < time.Millisecond:
		return fmt.Sprintf("%.1f us", d.Seconds()*1e6)
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1e3)
}
