package settings

import (
	"cmp"
	"math"
	"time"

	"github.com/cualloc/cualloc/internal/units"
)

// keys is the table of settings. To add one, add a field to Values and a row here,
// then run: go test ./internal/settings -update
var keys = table{
	{
		name:    keyLargeSegment,
		kind:    mebibytes(func(v *Values) *int64 { return &v.LargeSegmentSize }, leastLargeSegment),
		initial: "20",
		doc:     "Requests between 1 and 10 MiB share segments of this size, rounded up to 2 MiB. It is also the least value of the next two keys, and the default of `max_non_split_rounding_mb`.",
		caveat: func(v *Values) string {
			return when(v.ExpandableSegments, "has no effect with expandable_segments:True, except in pools of Segments; page_size sets the size of pages")
		},
	},
	{
		name:    "max_split_size_mb",
		kind:    splitSize(func(v *Values) *int64 { return &v.MaxSplitSize }).orUnbounded(math.MaxInt64).orOff(math.MaxInt64),
		initial: off,
		doc:     "Blocks of this size or more are never split, and serve only requests of this size or more.",
		caveat:  func(v *Values) string { return cmp.Or(onlyForSegments(v), belowLargeSegment(v, v.MaxSplitSize)) },
		check:   func(v *Values) bool { return fitsLargeSegment(v, v.MaxSplitSize) },
	},
	{
		name:    "max_non_split_rounding_mb",
		kind:    splitSize(func(v *Values) *int64 { return &v.MaxNonSplitRounding }).orUnbounded(maxMebibytes * units.MiB),
		initial: "20",
		doc:     "A request of `max_split_size_mb` or more reuses a block only if that wastes less than this.",
		caveat: func(v *Values) string {
			if !v.ExpandableSegments && v.MaxSplitSize == math.MaxInt64 {
				return "has no effect without max_split_size_mb"
			}
			return cmp.Or(onlyForSegments(v), belowLargeSegment(v, v.MaxNonSplitRounding))
		},
		check:   func(v *Values) bool { return fitsLargeSegment(v, v.MaxNonSplitRounding) },
		follows: func(v *Values) { v.MaxNonSplitRounding = v.LargeSegmentSize },
	},
	{
		name:    "garbage_collection_threshold",
		kind:    fraction(func(v *Values) *float64 { return &v.GCThreshold }, endsExcluded).orOff(0),
		initial: off,
		doc:     "Above this share of the usable memory, old idle segments are released before the driver is asked for more.",
		caveat:  onlyForSegments,
	},
	{
		name:    "roundup_power2_divisions",
		kind:    divisions(func(v *Values) *[16]int { return &v.Divisions }).orOff([16]int{}),
		initial: off,
		doc:     "Rounds requests up to one of this many steps between two powers of two, so that similar sizes share blocks.",
	},
	{
		name:    "expandable_segments",
		kind:    policyKind{boolean(func(v *Values) *bool { return &v.ExpandableSegments })},
		initial: auto,
		fixed:   true,
		doc:     "`auto` allocates whole segments, and changes to [pages](pages.md) once the device is full. `True` uses pages from the start. `False` makes PyTorch's decisions exactly.",
	},
	{
		name:    "page_slack",
		kind:    fraction(func(v *Values) *float64 { return &v.PageSlack }, endsIncluded).orWord(AutoSlack, auto),
		initial: auto,
		own:     true,
		doc:     "The most that [pages](pages.md) may reserve beyond the peak of active bytes, as a share of it, to save moving them. `auto` rises from 3% to 10% while pages keep moving, and allows more for streams that keep trading pages while the device has room.",
		caveat:  onlyForPages,
	},
	{
		name:    "page_size",
		kind:    pageSize(func(v *Values) *int64 { return &v.PageSize }).orWord(0, auto),
		initial: auto,
		own:     true,
		fixed:   true,
		doc:     "All [pages](pages.md) have this size. `2MiB` fits the smallest card, at the cost of more driver calls while warming up.",
		caveat:  onlyForPages,
	},
	{
		name:    KeySegmentSlack,
		kind:    fraction(func(v *Values) *float64 { return &v.SegmentSlack }, endsIncluded).orOff(-1),
		initial: off,
		own:     true,
		doc:     "[Releases idle segments](pages.md#without-pages) rather than reserve more than this share above the peak of live bytes. Try 0.03.",
	},
	{
		name:    KeyFraction,
		kind:    fraction(func(v *Values) *float64 { return &v.Fraction }, endsIncluded).orOff(1),
		initial: off,
		doc:     "Reserves at most this share of the device's total memory.",
		caveat: func(v *Values) string {
			return when(v.Fraction == 0, "is 0, so every allocation will fail; off removes the limit")
		},
	},
	{
		name:    KeyLimit,
		kind:    sizeOrShare(func(v *Values) *portion { return &v.limit }).orOff(portion{bytes: math.MaxInt64}),
		initial: off,
		own:     true,
		doc:     "Reserves at most this much memory. With a fraction as well, the lower limit holds.",
		caveat: func(v *Values) string {
			return when(v.limit.share == 0 && v.Limit < 2*units.MiB, "is below 2 MiB, so every allocation will fail; a bare number is bytes, and off removes the limit")
		},
	},
	{
		name:    KeyHeadroom,
		kind:    sizeOrShare(func(v *Values) *portion { return &v.headroom }).orOff(portion{}),
		initial: off,
		own:     true,
		doc:     "Reserves more only while this much of the device stays free for other libraries.",
		caveat: func(v *Values) string {
			return when(v.headroom.bytes > 0 && v.headroom.bytes < units.MiB, "is below 1 MiB; a bare number is bytes")
		},
	},
	{
		name:    "oversubscribe",
		kind:    boolean(func(v *Values) *bool { return &v.Oversubscribe }),
		initial: "False",
		own:     true,
		doc:     "Asks the driver for more than is free. Windows then spills to host memory, which is many times slower.",
	},
	{
		name:    KeyOverflow,
		kind:    byteSize(func(v *Values) *int64 { return &v.HostOverflow }).orOff(0),
		initial: off,
		own:     true,
		doc:     "When the device has no room, up to this much [comes from the host](troubleshooting.md#overflow-to-the-host), many times slower.",
		caveat: func(v *Values) string {
			return when(v.HostOverflow > 0 && v.HostOverflow < units.MiB, "is below 1 MiB; a bare number is bytes")
		},
	},
	{
		name:    "max_waiters",
		kind:    integer(func(v *Values) *int { return &v.MaxWaiters }, 1, 1<<20),
		initial: "1024",
		own:     true,
		doc:     "The most calls of `AllocWait` that may be in the queue. Each [quota](serving.md#quotas) has a queue of its own.",
	},
	{
		name:    "wait_for_others",
		kind:    boolean(func(v *Values) *bool { return &v.WaitForOthers }),
		initial: "False",
		own:     true,
		doc:     "`AllocWait` waits for memory that other processes hold, even when no buffer is live.",
	},
	{
		name:    "release_after_idle",
		kind:    duration(func(v *Values) *time.Duration { return &v.ReleaseAfterIdle }).orOff(0),
		initial: off,
		own:     true,
		doc:     "Idle memory [goes back to the driver](serving.md#admitting-work-and-sharing-the-card) after this long with no allocation.",
	},
	{
		name:    KeySleepLimit,
		kind:    byteSize(func(v *Values) *int64 { return &v.SleepHostLimit }).orWord(AutoSleepLimit, auto),
		initial: auto,
		own:     true,
		doc:     "The most host memory that [sleeping pools](serving.md) keep. `auto` is half of the host's, and no more than it has available.",
	},
	{
		name:    "record_stacks",
		kind:    enum(func(v *Values) *string { return &v.Stacks }, StacksOff, StacksSampled, StacksAll).orBoolean(StacksOff, StacksAll),
		initial: off,
		own:     true,
		doc:     "Records the call stack of buffers, so that reports name the file and line that holds memory.",
	},
	{
		name:    "stack_sample_interval",
		kind:    byteSize(func(v *Values) *int64 { return &v.StackInterval }),
		initial: "16MiB",
		own:     true,
		doc:     "`record_stacks:sampled` records every buffer of this size, and about one smaller buffer in this many bytes.",
		caveat: func(v *Values) string {
			return when(v.StackInterval != 16*units.MiB && v.Stacks != StacksSampled, "has no effect without record_stacks:sampled")
		},
	},
	{
		name:    "debug",
		kind:    boolean(func(v *Values) *bool { return &v.Debug }),
		initial: "False",
		own:     true,
		fixed:   true,
		doc:     "Guard bytes, poison, all stacks and internal checks. Very slow; see [troubleshooting](troubleshooting.md#corrupted-memory).",
	},
	{
		name:    noCaching,
		kind:    boolean(func(v *Values) *bool { return &v.NoCaching }),
		initial: "False",
		own:     true,
		fixed:   true,
		doc:     "Sends every request to the driver, for compute-sanitizer. `" + EnvNoCaching + "=1` sets it too.",
		caveat: func(v *Values) string {
			return when(v.NoCaching, "is on: every buffer is a slow driver allocation, and settings for the cache have no effect")
		},
	},
	{
		name:    "history",
		kind:    integer(func(v *Values) *int { return &v.History }, 0, 1<<26).orOff(0),
		initial: off,
		own:     true,
		doc:     "Keeps this many of the latest events for [snapshots](monitoring.md#snapshots-and-traces), at 56 bytes each.",
	},
	{
		name:    KeySnapshot,
		kind:    filePath(func(v *Values) *string { return &v.SnapshotOnOOM }),
		initial: off,
		own:     true,
		ifTrue:  "cualloc-{pid}-{device}.pickle",
		doc:     "Writes a snapshot to this file at each out-of-memory error.",
	},
	{
		name:    "trace_file",
		kind:    filePath(func(v *Values) *string { return &v.TraceFile }),
		initial: off,
		own:     true,
		fixed:   true,
		ifTrue:  "cualloc-{pid}-{device}.trace",
		doc:     "Writes every request to this file, as a trace for `cualloc replay` and `cualloc tune`.",
	},
	{
		name:    "peak_window_seconds",
		kind:    integer(func(v *Values) *int { return &v.PeakWindow }, 1, 86400),
		initial: "60",
		own:     true,
		doc:     "How long a peak stays in the [metrics](monitoring.md). Keep it above the interval between scrapes.",
	},
	{
		name:    "pinned_limit",
		kind:    byteSize(func(v *Values) *int64 { return &v.PinnedLimit }).orOff(math.MaxInt64),
		initial: "4GiB",
		own:     true,
		fixed:   true,
		doc:     "The most host memory that each allocator of [pinned memory](pools.md#pinned-host-memory) reserves.",
		caveat: func(v *Values) string {
			return when(v.PinnedLimit < units.MiB, "is below 1 MiB; a bare number is bytes, and off removes the limit")
		},
	},
	{
		name:    "pinned_reserve_segment_size_mb",
		kind:    mebibytes(func(v *Values) *int64 { return &v.PinnedReserveSegmentSize }, 1).orOff(0),
		initial: off,
		fixed:   true,
		doc:     "An allocator of [pinned memory](pools.md#pinned-host-memory) reserves this much when it is made, for requests of any size.",
		caveat: func(v *Values) string {
			return when(v.PinnedReserveSegmentSize > v.PinnedLimit, "is cut to pinned_limit, which is "+units.Exact(v.PinnedLimit)+", for pinned memory from cualloc")
		},
	},
	{
		name:    "backend",
		kind:    enum(func(v *Values) *string { return &v.Backend }, "native", "cudaMallocAsync"),
		initial: "native",
		unused:  "the allocator is always its own",
	},
	{
		name:    "release_lock_on_cudamalloc",
		alias:   "release_lock_on_hipmalloc",
		kind:    boolean(func(v *Values) *bool { return &v.ReleaseLockOnMalloc }),
		initial: "False",
		unused:  "the cache's lock is never held while the driver allocates",
	},
	{
		name:    "graph_capture_record_stream_reuse",
		kind:    boolean(func(v *Values) *bool { return &v.GraphCaptureRecordStreamReuse }),
		initial: "False",
		unused:  "a block used on several streams is reused only after its events complete",
	},
	{
		name:    "pinned_use_cuda_host_register",
		alias:   "pinned_use_hip_host_register",
		kind:    boolean(func(v *Values) *bool { return &v.PinnedUseHostRegister }),
		initial: "False",
		unused:  "pinned memory always comes from cuMemHostAlloc",
	},
	{
		name:    "pinned_num_register_threads",
		kind:    powerOfTwo(func(v *Values) *int { return &v.PinnedRegisterThreads }, 128),
		initial: "1",
		unused:  "pinned memory is never registered, so no threads have to touch its pages first",
	},
	{
		name:    "pinned_use_background_threads",
		kind:    boolean(func(v *Values) *bool { return &v.PinnedUseBackgroundThreads }),
		initial: "False",
		unused:  "allocations find the completed copies themselves, without waiting",
	},
	{
		name:    "pinned_max_round_threshold_mb",
		kind:    mebibytes(func(v *Values) *int64 { return &v.PinnedMaxRoundThreshold }, 0).orUnbounded(math.MaxInt64).orOff(math.MaxInt64),
		initial: off,
		unused:  "pinned memory is never rounded to a power of two",
	},
	{
		name:    "pinned_max_cached_size_mb",
		kind:    mebibytes(func(v *Values) *int64 { return &v.PinnedMaxCachedSize }, 0).orUnbounded(math.MaxInt64).orOff(math.MaxInt64),
		initial: off,
		unused:  "pinned blocks of any size are cached, up to pinned_limit in all",
	},
	{
		name:    "pinned_free_catch_all",
		kind:    boolean(func(v *Values) *bool { return &v.PinnedFreeCatchAll }),
		initial: "False",
		unused:  "a free that fails returns an error, and throws nothing",
	},
	{
		name:    "throw_on_cudamalloc_oom",
		kind:    boolean(func(v *Values) *bool { return &v.ThrowOnMallocOOM }),
		initial: "False",
		unused:  "a request past a limit never reaches the driver, and fails once recovery has",
	},
}

var defaults = keys.initialValues()

const noCaching = "no_caching"

func onlyForSegments(v *Values) string {
	return when(v.ExpandableSegments, "has no effect with expandable_segments:True, which reuses idle pages instead of keeping or releasing whole segments")
}

func onlyForPages(v *Values) string {
	return when(!v.ExpandableSegments && !v.AutoPages, "has no effect with expandable_segments:False, except in pools of Pages")
}

func when(condition bool, message string) string {
	if condition {
		return message
	}
	return ""
}
