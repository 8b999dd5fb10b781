package allocator

import (
	"time"

	"github.com/cualloc/cualloc/internal/core/overflow"
	"github.com/cualloc/cualloc/stats"
)

// Stats returns one consistent view of the counters. It walks no blocks.
func (a *Allocator) Stats() stats.Stats {
	s := a.heap.Stats()
	a.queue.AddTo(&s)
	return s
}

// Allocated returns the bytes in live buffers, after rounding.
func (a *Allocator) Allocated() int64 {
	allocated, _ := a.heap.Bytes()
	return allocated
}

// Reserved returns the bytes that the allocator has from the driver.
func (a *Allocator) Reserved() int64 {
	_, reserved := a.heap.Bytes()
	return reserved
}

// ResetPeaks lowers every peak to its current value.
func (a *Allocator) ResetPeaks() { a.heap.ResetPeaks() }

// Reading returns what a monitor shows; package stats/prometheus exports it. It walks
// no blocks, and asks the driver only for free memory.
func (a *Allocator) Reading() (r stats.Reading) {
	free, err := a.heap.Device().FreeMemory()
	if err != nil {
		free = -1
	}
	peaks := a.peaks.Add(time.Duration(a.heap.Settings().PeakWindow)*time.Second, func() stats.Peaks {
		r = a.heap.Reading()
		return r.RecentPeaks
	})
	r.WaitingAtQuotas = a.queue.AddTo(&r.Stats)
	r.Settings = a.heap.Settings().All()
	info := a.device.Info()
	r.DeviceName, r.DeviceUUID, r.DeviceOrdinal, r.TotalBytes = info.Name, info.UUID, info.Ordinal, info.TotalBytes
	r.FreeBytes, r.RecentPeaks, r.OverflowLimitBytes = free, peaks, overflow.Bound(&a.heap)
	return r
}

// Sites returns the buffers of each label and call stack; package stats/pprof makes a
// profile of them. Stacks need the setting record_stacks. With sampled stacks, buffers
// from before sampling began are left out.
func (a *Allocator) Sites() []stats.Site { return a.heap.Sites() }
