package pinned

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/meter"
	"github.com/cualloc/cualloc/internal/core/order"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats"
)

// Allocator caches pinned host memory for copies to and from one device. Make one with [New].
type Allocator struct {
	dev         *meter.Device
	host        cudaext.HostMemory
	graphs      cudaext.Graphs // nil if the driver cannot capture
	limit       int64
	limitSource string

	growth sync.Mutex // taken before mu

	mu                    sync.Mutex
	space                 *blocks.Space[state]
	small, large, reserve *pool
	nextAddr              blocks.Addr // segments are numbered in order, so placement does not depend on the host
	fences                order.Tracker[use]
	streams               map[cudaext.Stream]*streamUses
	captures              map[*capture]struct{} // the open ones
	followed              map[uint64]*graph     // by the id of the capture
	emptyLater            bool                  // the cache is to be emptied when the last capture ends
	forcedReleases        int64                 // of the cache, to make room
	closed                bool
	stats                 stats.Pinned // but for the gauges and the driver's calls

	requested, allocated, active, reserved, buffers, segments meter.Gauge
}

// New returns an allocator for dev. Settings come from CUALLOC_CONF, then options, then
// PYTORCH_CUDA_ALLOC_CONF. It reserves nothing but pinned_reserve_segment_size_mb.
func New(dev cudaext.Device, opts ...Option) (*Allocator, error) {
	if dev == nil {
		return nil, wrap(errors.New("the device is nil"))
	}
	config, err := configure(opts)
	if err != nil {
		return nil, wrap(err)
	}
	a := &Allocator{
		dev: &meter.Device{Device: dev}, limit: config.PinnedLimit, limitSource: config.Get("pinned_limit").Source,
		space: blocks.NewSpace[state](), streams: map[cudaext.Stream]*streamUses{}, captures: map[*capture]struct{}{},
		followed: map[uint64]*graph{},
	}
	if a.host, err = a.dev.HostMemory(); err != nil {
		return nil, wrap(err)
	}
	if graphs, err := dev.Graphs(); err == nil {
		a.graphs = graphs
	} else if !errors.Is(err, errors.ErrUnsupported) {
		return nil, wrap(err)
	}
	a.small, a.large, a.reserve = a.space.NewPool(), a.space.NewPool(), a.space.NewPool()
	a.fences = order.NewTracker(a.dev, a.completed)
	info := dev.Info()
	a.stats = stats.Pinned{DeviceUUID: info.UUID, DeviceOrdinal: info.Ordinal, LimitBytes: a.limit}

	if size := min(config.PinnedReserveSegmentSize, a.room()); size > 0 {
		memory, err := a.pin(size)
		if err != nil {
			return nil, wrap(fmt.Errorf("reserving %s for pinned_reserve_segment_size_mb: %w", units.Format(size), err))
		}
		a.addSegment(memory, a.reserve)
	}
	return a, nil
}

// Stats returns one consistent view of the counters. It makes no driver call, so a buffer
// stays active until a later allocation has seen its copies complete.
func (a *Allocator) Stats() stats.Pinned {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.stats
	s.RequestedBytes, s.AllocatedBytes, s.ActiveBytes = a.requested.Stat(), a.allocated.Stat(), a.active.Stat()
	s.ReservedBytes, s.Allocations, s.Segments = a.reserved.Stat(), a.buffers.Stat(), a.segments.Stat()
	s.Driver = a.dev.Calls()
	return s
}

// ResetPeaks lowers every peak to its current value.
func (a *Allocator) ResetPeaks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, g := range []*meter.Gauge{&a.requested, &a.allocated, &a.active, &a.reserved, &a.buffers, &a.segments} {
		g.ResetPeak()
	}
}

// locked runs f under mu.
func (a *Allocator) locked(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}
