// Package idle is the timer of release_after_idle. It reads counters that allocations keep anyway,
// so a hit never reads the clock. It releases only if no allocation has come for a whole period,
// and never queues behind a wait or a capture. A capture that the heap cannot see fails if a
// release falls into it.
package idle

import (
	"time"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/overflow"
)

// looksPerPeriod is how often the timer looks in each period.
const looksPerPeriod = 4

// Timer empties the cache of a heap that is not being used.
type Timer struct {
	Heap *heap.Heap
	// Log takes the first of the failures in a row.
	Log func(error)

	current *watch // guarded by the heap's lock; nil without the setting
}

// watch is the timer for one value of the setting. Only one look at a time uses it.
type watch struct {
	period time.Duration
	timer  *time.Timer
	seen   activity
	quiet  int  // looks in a row that have seen no allocation
	failed bool // the last release did
	// left is the reserved and the live bytes after the last release. While they stay so,
	// another would only wait for the device.
	left [2]int64
}

// activity changes with every allocation.
type activity struct {
	serial        uint64
	bytes, misses int64
}

func activityOf(v heap.View) activity {
	return activity{v.Serial(), v.Usage().EverAllocated, v.Total(ledger.Misses)}
}

func holding(v heap.View) [2]int64 {
	u := v.Usage()
	return [2]int64{u.Reserved + u.Overflow.ReservedBytes.Current, v.Live().Bytes}
}

// Update starts, restarts or stops the timer, after a change of the settings or Close.
func (t *Timer) Update() {
	t.Heap.Read(func(v heap.View) {
		period := t.Heap.Settings().ReleaseAfterIdle
		if v.Usage().Closed {
			period = 0
		}
		if w := t.current; w != nil && w.period != period {
			w.timer.Stop()
			t.current = nil
		}
		if t.current == nil && period > 0 {
			w := &watch{period: period, seen: activityOf(v)}
			t.current, w.timer = w, time.AfterFunc(period/looksPerPeriod, func() { t.look(w) })
		}
	})
}

// look runs on the timer's goroutine.
func (t *Timer) look(w *watch) {
	var before [2]int64
	t.Heap.Read(func(v heap.View) {
		if now := activityOf(v); now != w.seen {
			w.seen, w.quiet, w.left = now, 0, [2]int64{}
		} else {
			w.quiet = min(w.quiet+1, looksPerPeriod)
		}
	})
	tried, err := t.Heap.EmptyCacheIf(func(v heap.View) bool {
		u := v.Usage()
		before = holding(v)
		return t.current == w && !u.Closed && w.quiet == looksPerPeriod && activityOf(v) == w.seen && before != w.left &&
			(u.Releasable > 0 || u.HasPending || overflow.IdleBytes(v) > 0)
	})
	news := err != nil && !w.failed
	t.Heap.Read(func(v heap.View) {
		switch {
		case err != nil:
			w.failed, w.quiet = true, 0
		case tried:
			w.failed, w.left = false, [2]int64{holding(v)[0], before[1]} // a free meanwhile calls for another
		}
		if t.current == w {
			w.timer.Reset(w.period / looksPerPeriod)
		}
	})
	if news {
		t.Log(err)
	}
}
