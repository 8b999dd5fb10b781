package prometheus

import (
	prom "github.com/prometheus/client_golang/prometheus"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/stats"
)

type reading = *stats.Reading

type metric struct {
	name, help string
	kind       prom.ValueType
	labels     []string
	read       func(*scrape, reading)
}

// metrics is every gauge and counter that needs only a reading. People's dashboards
// depend on the names and labels: add to them, but change none.
var metrics = []metric{
	byPool("requested_bytes", "Bytes that callers asked for, in live and pending buffers.",
		func(r reading, of pool) int64 { return of(&r.RequestedBytes) }),
	byPool("allocated_bytes", "Bytes in live buffers, after rounding.",
		func(r reading, of pool) int64 { return of(&r.AllocatedBytes) }),
	byPool("pending_bytes", "Bytes that were freed and wait for another stream or process.",
		func(r reading, of pool) int64 { return of(&r.ActiveBytes) - of(&r.AllocatedBytes) }),
	byPool("active_bytes", "Allocated and pending bytes.",
		func(r reading, of pool) int64 { return of(&r.ActiveBytes) }),
	byPool("idle_bytes", "Cached bytes: reserved, and neither active nor kept for a graph.",
		func(r reading, of pool) int64 { return of(&r.ReservedBytes) - of(&r.ActiveBytes) - of(graphBytes(r)) }),
	byPool("graph_bytes", "Free bytes that are kept for CUDA graphs.",
		func(r reading, of pool) int64 { return of(graphBytes(r)) }),
	byPool("inactive_split_bytes", "Idle bytes in segments that are partly in use, which cannot be released.",
		func(r reading, of pool) int64 { return of(&r.InactiveSplitBytes) }),
	byPool("reserved_bytes", "Bytes that the allocator has from the driver.",
		func(r reading, of pool) int64 { return of(&r.ReservedBytes) }),
	byPool("buffers", "Live buffers.",
		func(r reading, of pool) int64 { return of(&r.Allocations) }),
	byPool("segments", "Segments held; 0 with expandable_segments.",
		func(r reading, of pool) int64 { return of(&r.Segments) }),

	gauge("largest_free_block_bytes", "The largest idle block of any stream or pool.",
		func(r reading) int64 { return r.LargestFreeBytes }),
	gauge("leased_bytes", "Pending bytes that another process still has open.",
		func(r reading) int64 { return r.LeasedBytes }),
	gauge("limit_bytes", "The most that the settings let the allocator reserve.",
		func(r reading) int64 { return r.LimitBytes }),

	gauge("requested_peak_bytes", "The most requested bytes in the recent window.",
		func(r reading) int64 { return r.RecentPeaks.Requested }),
	gauge("allocated_peak_bytes", "The most allocated bytes in the recent window.",
		func(r reading) int64 { return r.RecentPeaks.Allocated }),
	gauge("active_peak_bytes", "The most active bytes in the recent window.",
		func(r reading) int64 { return r.RecentPeaks.Active }),
	gauge("reserved_peak_bytes", "The most reserved bytes in the recent window.",
		func(r reading) int64 { return r.RecentPeaks.Reserved }),

	{"device_info", "Always 1; names the device.", prom.GaugeValue, []string{"name"},
		func(s *scrape, r reading) { s.put(1, text.Printable(r.DeviceName)) }},
	gauge("device_capacity_bytes", "The device's total memory.",
		func(r reading) int64 { return r.TotalBytes }),
	fromDriver("device_free_bytes", "Memory that the driver has left. Absent if it does not say.",
		func(r reading) int64 { return r.FreeBytes }),
	// The driver is asked a moment apart from the rest, so the difference can dip below 0.
	fromDriver("outside_bytes", "Memory held by anyone but this allocator. Absent if the driver does not say.",
		func(r reading) int64 { return max(0, r.TotalBytes-r.FreeBytes-r.ReservedBytes.All.Current) }),

	gauge("overflow_allocated_bytes", "Bytes in live buffers that overflowed to the host.",
		func(r reading) int64 { return r.Overflow.AllocatedBytes.Current }),
	gauge("overflow_reserved_bytes", "Host memory that is held for overflow.",
		func(r reading) int64 { return r.Overflow.ReservedBytes.Current }),
	gauge("overflow_limit_bytes", "The setting host_overflow; 0 if it is off or ignored.",
		func(r reading) int64 { return r.OverflowLimitBytes }),
	counter("overflows_total", "Allocations served from the host.",
		func(r reading) int64 { return r.Overflow.Allocations.Added }),
	counter("overflowed_bytes_total", "Their bytes, after rounding.",
		func(r reading) int64 { return r.Overflow.AllocatedBytes.Added }),

	gauge("growable_buffers", "Growable buffers that have not been freed, empty ones included.",
		func(r reading) int64 { return r.Growables }),
	gauge("sleeping_bytes", "Bytes in the live buffers of pools that sleep.",
		func(r reading) int64 { return r.Sleep.LiveBytes }),
	gauge("sleeping_host_bytes", "Host memory that holds the contents of pools that sleep.",
		func(r reading) int64 { return r.Sleep.HostBytes }),
	counter("sleeps_total", "Times that a pool was put to sleep.",
		func(r reading) int64 { return r.Sleep.Sleeps }),
	counter("wakes_total", "Times that a pool was woken.",
		func(r reading) int64 { return r.Sleep.Wakes }),

	gauge("waiters", "Calls now in the queue of AllocWait.",
		func(r reading) int64 { return r.Waiting }),
	gauge("quota_waiters", "Those of them that wait for room in a quota, and not on the device.",
		func(r reading) int64 { return r.WaitingAtQuotas }),
	counter("waits_total", "Calls that have left the queue of AllocWait.",
		func(r reading) int64 { return r.Waits }),
	counter("wait_timeouts_total", "Those of them whose deadline passed.",
		func(r reading) int64 { return r.WaitTimeouts }),
	{"wait_seconds_total", "Time that calls have spent in the queue.", prom.CounterValue, nil,
		func(s *scrape, r reading) { s.putSeconds(r.WaitTime) }},

	counter("cache_hits_total", "Allocations served from the cache.",
		func(r reading) int64 { return r.Hits }),
	counter("cache_misses_total", "Allocations that had to look further, failed ones included.",
		func(r reading) int64 { return r.Misses }),
	counter("retries_total", "Times that the whole cache was released to make room.",
		func(r reading) int64 { return r.Retries }),
	counter("go_collections_total", "Runs of the Go collector that the allocator asked for.",
		func(r reading) int64 { return r.Collections }),
	{"out_of_memory_total", "Out-of-memory errors, with the refusals of quotas.", prom.CounterValue, []string{"cause"}, putFailures},
	{"no_room_total", "Out-of-memory errors that no quota caused.", prom.CounterValue, []string{"cause"}, putNoRoom},

	{"driver_calls_total", "Calls to the driver, failed ones included.", prom.CounterValue, []string{"call"}, putDriverCalls},
	{"driver_seconds_total", "Time in driver calls that get and return memory, or wait for the device.",
		prom.CounterValue, []string{"kind"}, putDriverTime},

	gauge("changed_to_pages", "1 once the device has filled and expandable_segments:auto has changed to pages, and 0 until then.",
		func(r reading) int64 { return oneIf(r.ChangedToPages) }),
	counter("pages_created_total", "Pages taken from the driver, with expandable_segments.",
		func(r reading) int64 { return r.Pages.Created }),
	counter("pages_moved_total", "Idle pages mapped at a new address.",
		func(r reading) int64 { return r.Pages.Moved }),
	counter("pages_released_total", "Pages returned to the driver.",
		func(r reading) int64 { return r.Pages.Released }),
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func gauge(name, help string, value func(reading) int64) metric {
	return metric{name, help, prom.GaugeValue, nil, func(s *scrape, r reading) { s.put(value(r)) }}
}

func counter(name, help string, value func(reading) int64) metric {
	return metric{name, help, prom.CounterValue, nil, func(s *scrape, r reading) { s.put(value(r)) }}
}

func fromDriver(name, help string, value func(reading) int64) metric {
	return metric{name, help, prom.GaugeValue, nil, func(s *scrape, r reading) {
		if r.FreeBytes >= 0 {
			s.put(value(r))
		}
	}}
}

// pool picks one pool's current value.
type pool func(*stats.ByPool) int64

func byPool(name, help string, value func(reading, pool) int64) metric {
	return metric{name, help, prom.GaugeValue, []string{"pool"}, func(s *scrape, r reading) {
		s.put(value(r, func(q *stats.ByPool) int64 { return q.Small.Current }), "small")
		s.put(value(r, func(q *stats.ByPool) int64 { return q.Large.Current }), "large")
	}}
}

func graphBytes(r reading) *stats.ByPool {
	return &stats.ByPool{Small: stats.Stat{Current: r.SmallGraphBytes}, Large: stats.Stat{Current: r.GraphBytes - r.SmallGraphBytes}}
}

func putFailures(s *scrape, r reading) {
	for cause, n := range r.FailuresByCause {
		s.put(n, cause)
	}
}

func putDriverCalls(s *scrape, r reading) {
	d := &r.Driver
	s.put(d.Alloc, "alloc")
	s.put(d.Free, "free")
	s.put(d.RecordEvent, "record_event")
	s.put(d.QueryEvent, "query_event")
	s.put(d.WaitEvent, "wait_event")
	s.put(d.Synchronize, "synchronize")
	s.put(d.Reserve, "reserve")
	s.put(d.Unreserve, "unreserve")
	s.put(d.Create, "create")
	s.put(d.Release, "release")
	s.put(d.Map, "map")
	s.put(d.SetAccess, "set_access")
	s.put(d.Unmap, "unmap")
}

func putDriverTime(s *scrape, r reading) {
	s.putSeconds(r.Driver.MemoryTime, "memory")
	s.putSeconds(r.Driver.WaitTime, "wait")
}
