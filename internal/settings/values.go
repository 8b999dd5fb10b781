package settings

import "time"

// Values holds every setting in the form that the allocator uses.
type Values struct {
	LargeSegmentSize    int64   // bytes
	MaxSplitSize        int64   // bytes; math.MaxInt64 when off
	MaxNonSplitRounding int64   // bytes; at most 1<<60, so it can be added to a size
	GCThreshold         float64 // 0 when off
	Divisions           [16]int // entry i covers 2^i to 2^(i+1) MiB, the ends also all beyond; 0 and 1 are off
	ExpandableSegments  bool    // pages from the start
	AutoPages           bool    // pages once the device is full
	Fraction            float64 // of the device's memory; 1 when off
	Limit               int64   // bytes; math.MaxInt64 when off, or a share until Config.OnDevice

	SegmentSlack             float64 // negative when off
	PageSlack                float64 // or AutoSlack
	PageSize                 int64   // bytes; 0 when auto
	Headroom                 int64   // bytes; 0 when off
	Oversubscribe            bool
	HostOverflow             int64 // bytes; 0 when off
	MaxWaiters               int
	SleepHostLimit           int64 // bytes, or AutoSleepLimit
	WaitForOthers            bool
	ReleaseAfterIdle         time.Duration // 0 when off
	Stacks                   string        // StacksOff, StacksSampled or StacksAll
	StackInterval            int64
	Debug                    bool
	History                  int    // events; 0 when off
	SnapshotOnOOM, TraceFile string // empty when off
	PeakWindow               int    // seconds
	NoCaching                bool

	PinnedLimit              int64 // bytes; math.MaxInt64 when off
	PinnedReserveSegmentSize int64 // bytes; 0 when off

	Backend                       string
	ReleaseLockOnMalloc           bool
	GraphCaptureRecordStreamReuse bool
	PinnedUseHostRegister         bool
	PinnedRegisterThreads         int
	PinnedUseBackgroundThreads    bool
	PinnedMaxRoundThreshold       int64
	PinnedMaxCachedSize           int64
	PinnedFreeCatchAll            bool
	ThrowOnMallocOOM              bool

	limit, headroom portion // as written; Limit and Headroom follow from them
}

// The keys that limit reserved memory.
const (
	KeyFraction = "per_process_memory_fraction"
	KeyLimit    = "memory_limit"
	KeyHeadroom = "headroom"
)

// KeySegmentSlack is the key that keeps segments near the live peak, and UsualSegmentSlack
// the value that advice recommends and that stands in for pages where there are none.
const (
	KeySegmentSlack   = "segment_slack"
	UsualSegmentSlack = KeySegmentSlack + ":0.03"
)

// KeyOverflow is the key that bounds overflow to the host.
const KeyOverflow = "host_overflow"

// KeySleepLimit is the key that bounds the copies of sleeping pools, and AutoSleepLimit its default.
const (
	KeySleepLimit  = "sleep_host_limit"
	AutoSleepLimit = -1
)

// KeySnapshot is the key that names the file for snapshots of failures.
const KeySnapshot = "snapshot_on_oom"

// AutoSlack is page_slack:auto.
const AutoSlack = -1

// The values of record_stacks.
const (
	StacksOff     = off
	StacksSampled = "sampled"
	StacksAll     = "all"
)
