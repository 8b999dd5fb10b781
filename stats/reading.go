package stats

// Reading is what a monitor shows of one allocator. All of it but FreeBytes is one
// consistent view.
type Reading struct {
	Stats

	DeviceName, DeviceUUID string
	DeviceOrdinal          int
	TotalBytes             int64
	FreeBytes              int64 // as the driver says, or -1 if it does not
	LimitBytes             int64 // the most that the settings let the allocator reserve
	OverflowLimitBytes     int64 // the bound of host_overflow; 0 if that is off or ignored
	LargestFreeBytes       int64 // the largest idle block of any stream or pool
	SmallGraphBytes        int64 // the part of GraphBytes that served requests up to 1 MiB

	// RecentPeaks cover at least the setting peak_window_seconds, and go back to the
	// reading before that. Neither readings nor a reset of the peaks lowers them.
	RecentPeaks Peaks
	// FailuresByCause has every cause of an out-of-memory error.
	FailuresByCause map[string]int64
	// RequestSizes[i] counts the allocations of more than 2^(i-1) and at most 2^i bytes.
	RequestSizes [64]int64
	// BytesByLabel adds up to the allocated bytes, with those of Overflow. The empty label is the rest.
	BytesByLabel map[string]int64
	// Quotas are those of the open scopes, in the order of their labels. Scopes that share a
	// label are added up.
	Quotas []Quota
	// RefusalsByLabel counts the errors of quotas, for each label that has had one. They are also
	// among the failures of cause "limit".
	RefusalsByLabel map[string]int64
	// WaitingAtQuotas is the part of Waiting that a quota holds, and not the device.
	WaitingAtQuotas int64
	// Settings are those in force.
	Settings []Setting
}

// Setting is a value in force.
type Setting struct {
	Key, Value string
	// Source is "default", "code", or the name of an environment variable.
	Source string
}

// Quota is the limit of a scope, and the live bytes of it and the scopes inside it.
type Quota struct {
	Label                 string
	UsedBytes, LimitBytes int64
}

// Peaks is the highest byte counts over some span of time.
type Peaks struct{ Requested, Allocated, Active, Reserved int64 }

// Site is the buffers that one call stack allocated under one label. With sampled
// stacks the figures are scaled up, so they are estimates.
type Site struct {
	Label string
	// Stack has return addresses as from runtime.Callers. It is empty for the buffers
	// with none recorded, and must not be changed.
	Stack                  []uintptr
	LiveBuffers, LiveBytes int64
	EverBuffers, EverBytes int64
}
