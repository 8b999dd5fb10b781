// Package meter has the instruments of the device and pinned allocators: a [Gauge] for
// quantities, and a [Device] that counts and times its own calls, so that no caller
// has to.
package meter

import (
	"sync/atomic"
	"time"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/stats"
)

// Gauge is one quantity over time. Its owner's lock guards it.
type Gauge struct{ current, peak, added int64 }

// Add raises the quantity by n, which is not negative.
func (g *Gauge) Add(n int64) {
	g.added += n
	// A branch that is rarely taken beats the store of max.
	g.current += n
	if g.current > g.peak {
		g.peak = g.current
	}
}

// Sub lowers the quantity by n, which is not negative.
func (g *Gauge) Sub(n int64) { g.current -= n }

// Change is Add or Sub.
func (g *Gauge) Change(n int64) {
	g.Sub(max(-n, 0))
	g.Add(max(n, 0))
}

// Current returns the quantity.
func (g *Gauge) Current() int64 { return g.current }

// ResetPeak lowers the peak to the current value.
func (g *Gauge) ResetPeak() { g.peak = g.current }

// Stat returns the gauge as users see it.
func (g *Gauge) Stat() stats.Stat {
	return stats.Stat{Current: g.current, Peak: g.peak, Added: g.added, Removed: g.added - g.current}
}

// Device counts the calls made through it, from any goroutine.
type Device struct {
	cudaext.Device // for calls that must not count

	alloc, free, record, query, waitEvent, synchronize        atomic.Int64
	reserve, unreserve, create, release, maps, access, unmaps atomic.Int64
	memoryTime, waitTime                                      atomic.Int64
}

// Calls returns the counts so far.
func (d *Device) Calls() stats.DriverCalls {
	return stats.DriverCalls{
		Alloc: d.alloc.Load(), Free: d.free.Load(), RecordEvent: d.record.Load(), QueryEvent: d.query.Load(),
		WaitEvent: d.waitEvent.Load(), Synchronize: d.synchronize.Load(),
		Reserve: d.reserve.Load(), Unreserve: d.unreserve.Load(), Create: d.create.Load(), Release: d.release.Load(),
		Map: d.maps.Load(), SetAccess: d.access.Load(), Unmap: d.unmaps.Load(),
		MemoryTime: time.Duration(d.memoryTime.Load()), WaitTime: time.Duration(d.waitTime.Load()),
	}
}

func count(calls, elapsed *atomic.Int64, start time.Time) {
	calls.Add(1)
	elapsed.Add(int64(time.Since(start)))
}

// Alloc is counted and timed.
func (d *Device) Alloc(size int64) (cudaext.Ptr, error) {
	defer count(&d.alloc, &d.memoryTime, time.Now())
	return d.Device.Alloc(size)
}

// Free is counted and timed.
func (d *Device) Free(p cudaext.Ptr) error {
	defer count(&d.free, &d.memoryTime, time.Now())
	return d.Device.Free(p)
}

// Synchronize is counted and timed.
func (d *Device) Synchronize() error {
	defer count(&d.synchronize, &d.waitTime, time.Now())
	return d.Device.Synchronize()
}

// SynchronizeEvent is counted and timed.
func (d *Device) SynchronizeEvent(e cudaext.Event) error {
	defer count(&d.synchronize, &d.waitTime, time.Now())
	return d.Device.SynchronizeEvent(e)
}

// RecordEvent is counted.
func (d *Device) RecordEvent(e cudaext.Event, s cudaext.Stream) error {
	d.record.Add(1)
	return d.Device.RecordEvent(e, s)
}

// QueryEvent is counted.
func (d *Device) QueryEvent(e cudaext.Event) (bool, error) {
	d.query.Add(1)
	return d.Device.QueryEvent(e)
}

// WaitEvent is counted.
func (d *Device) WaitEvent(s cudaext.Stream, e cudaext.Event) error {
	d.waitEvent.Add(1)
	return d.Device.WaitEvent(s, e)
}

// DestroyEvents stops at a failure, and returns the events that are left.
func (d *Device) DestroyEvents(events []cudaext.Event) (left []cudaext.Event, err error) {
	for i, e := range events {
		if err := d.DestroyEvent(e); err != nil {
			return events[i:], err
		}
	}
	return nil, nil
}

// FreeMemory returns the bytes that allocations can really get. An integrated GPU's driver
// counts the host's page cache as used, although it gives way.
func (d *Device) FreeMemory() (int64, error) {
	free, total, err := d.MemInfo()
	if err == nil && d.Info().Integrated {
		if host, err := d.HostAvailable(); err == nil {
			free = max(free, min(host, total))
		}
	}
	return free, err
}
