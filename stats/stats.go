// Package stats holds an allocator's counters as plain values, and prints them.
//
// A [Stats] is one consistent view, in which
//
//	requested <= active <= reserved   and   allocated <= active
//
// Requested bytes are what callers asked for. Allocated bytes are the blocks
// that they hold, after rounding. Active bytes add the blocks that were freed but
// still wait for another stream or process; those also still count as requested.
// Reserved bytes are what the driver has charged. The meanings are those of PyTorch's
// torch.cuda.memory_stats(), whose keys [Stats.Map] returns.
package stats

import "time"

// Stat is one quantity over time.
type Stat struct {
	Current int64
	Peak    int64 // since the start or the last reset of peaks
	Added   int64 // sum of all increases; PyTorch's "allocated"
	Removed int64 // sum of all decreases; PyTorch's "freed"
}

// ByPool is a quantity for requests up to 1 MiB, for larger ones, and for both.
// The peak of All is the peak of the sum, not the sum of the peaks.
type ByPool struct {
	All, Small, Large Stat
}

// DriverCalls counts the calls that an allocator made, failed ones included.
type DriverCalls struct {
	Alloc       int64
	Free        int64
	RecordEvent int64
	QueryEvent  int64
	WaitEvent   int64 // waits on the device
	Synchronize int64 // waits on the host, but for the one inside each Free

	// The virtual memory calls.
	Reserve, Unreserve, Create, Release, Map, SetAccess, Unmap int64

	// The time in calls that get and return memory, and in waits on the host.
	MemoryTime, WaitTime time.Duration
}

// Pages counts the work of expandable_segments:True.
type Pages struct {
	Created, Moved, Released int64
	Draining                 int64 // old mappings of moved pages, not yet dropped
	AddressBytes             int64 // address space now reserved
}

// Pool is the counters of a private pool.
type Pool struct {
	Allocations, AllocatedBytes, ActiveBytes, ReservedBytes Stat
	// SleepingBytes are those of its live buffers while it sleeps. The others are then 0.
	SleepingBytes int64
}

// Overflow is the buffers that the setting host_overflow put in the host's memory. No
// other quantity includes them. Allocations.Added is how many requests have overflowed, and
// ReservedBytes is what the setting bounds.
type Overflow struct {
	Allocations, AllocatedBytes, ActiveBytes, ReservedBytes Stat
}

// Sleep counts the pools that sleep. Their buffers are in none of the device's counters.
type Sleep struct {
	LiveBytes     int64
	HostBytes     int64 // that the copies take; those of small buffers go back only together
	Sleeps, Wakes int64 // so far
}

// Stats is all the counters of one allocator.
type Stats struct {
	RequestedBytes     ByPool
	AllocatedBytes     ByPool
	ActiveBytes        ByPool
	InactiveSplitBytes ByPool // free, but in a segment that is partly in use; 0 with pages
	ReservedBytes      ByPool

	// GraphBytes are free, but kept for the CUDA graphs that use them.
	GraphBytes int64
	// LeasedBytes are the part of [Stats.PendingBytes] that another process still has open.
	LeasedBytes int64

	Allocations   ByPool // blocks, as AllocatedBytes
	Active        ByPool // blocks, as ActiveBytes
	InactiveSplit ByPool // blocks, as InactiveSplitBytes
	Segments      ByPool // 0 with pages

	// Blocks and segments of at least MaxSplitSize, which is -1 when not set.
	OversizeAllocations Stat
	OversizeSegments    Stat
	MaxSplitSize        int64

	Hits           int64         // allocations served from the cache
	Misses         int64         // allocations that had to look further, failed ones included
	Retries        int64         // times that the whole cache was released to make room
	Failures       int64         // out-of-memory errors
	SyncAllStreams int64         // times that all pending frees were waited for
	DeviceAllocs   int64         // times that reserved memory grew
	DeviceFrees    int64         // times that it shrank
	Collections    int64         // runs of the Go collector that the allocator asked for
	Waiting        int64         // calls now in the queue of AllocWait
	Waits          int64         // calls that have left it
	WaitTime       time.Duration // and the time that they spent there
	WaitTimeouts   int64         // those of them whose deadline passed
	Growables      int64         // growable buffers not yet freed
	Sleep          Sleep
	// ChangedToPages says that the device has filled, so that expandable_segments:auto now uses pages.
	ChangedToPages bool
	Pages          Pages
	Overflow       Overflow
	Driver         DriverCalls
}

// IdleBytes returns the reserved bytes that are neither active nor kept for a graph.
func (s Stats) IdleBytes() int64 {
	return s.ReservedBytes.All.Current - s.ActiveBytes.All.Current - s.GraphBytes
}

// PendingBytes returns the bytes that were freed and wait for another stream or process.
func (s Stats) PendingBytes() int64 {
	return s.ActiveBytes.All.Current - s.AllocatedBytes.All.Current
}

// Map returns the 122 keys of PyTorch's torch.cuda.memory_stats(), such as
// "allocated_bytes.all.peak".
func (s Stats) Map() map[string]int64 {
	m := map[string]int64{
		"max_split_size":       s.MaxSplitSize,
		"num_alloc_retries":    s.Retries,
		"num_device_alloc":     s.DeviceAllocs,
		"num_device_free":      s.DeviceFrees,
		"num_ooms":             s.Failures,
		"num_sync_all_streams": s.SyncAllStreams,
	}
	put := func(name string, v Stat) {
		m[name+".current"], m[name+".peak"] = v.Current, v.Peak
		m[name+".allocated"], m[name+".freed"] = v.Added, v.Removed
	}
	put("oversize_allocations", s.OversizeAllocations)
	put("oversize_segments", s.OversizeSegments)
	for _, q := range s.quantities() {
		put(q.key+".all", q.All)
		put(q.key+".small_pool", q.Small)
		put(q.key+".large_pool", q.Large)
	}
	return m
}

type quantity struct {
	ByPool
	key, title string
	inBytes    bool
}

func (s Stats) quantities() []quantity {
	return []quantity{
		{s.RequestedBytes, "requested_bytes", "Requested", true},
		{s.AllocatedBytes, "allocated_bytes", "Allocated", true},
		{s.ActiveBytes, "active_bytes", "Active", true},
		{s.InactiveSplitBytes, "inactive_split_bytes", "Inactive split", true},
		{s.ReservedBytes, "reserved_bytes", "Reserved", true},
		{s.Allocations, "allocation", "Allocations", false},
		{s.Active, "active", "Active blocks", false},
		{s.InactiveSplit, "inactive_split", "Split blocks", false},
		{s.Segments, "segment", "Segments", false},
	}
}
