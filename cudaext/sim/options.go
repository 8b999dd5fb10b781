package sim

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/simconfig"
)

// Option changes the device that [New] makes.
type Option func(*simconfig.Config)

// BookkeepingOnly makes a device that holds no bytes. Work is still ordered and
// checked for hazards, but its Run is not called, and CopyToHost fails.
func BookkeepingOnly() Option {
	return func(c *simconfig.Config) { c.BookkeepingOnly = true }
}

// Outside starts the device with memory held by other processes or libraries.
func Outside(bytes int64) Option {
	return func(c *simconfig.Config) { c.Outside = bytes }
}

// OtherProcesses makes [Device.Processes] work, and list these after this
// process. Their bytes are held in addition to [Outside], which then stands for
// another library in this process. Bytes of -1 hold nothing. Repeated uses add up.
func OtherProcesses(others ...cudaext.Process) Option {
	return func(c *simconfig.Config) {
		c.ListsProcesses = true
		c.OtherProcesses = append(c.OtherProcesses, others...)
	}
}

// NoVirtualMemory makes a device without the virtual memory calls, like some
// vGPU profiles.
func NoVirtualMemory() Option {
	return func(c *simconfig.Config) { c.NoVirtualMemory = true }
}

// SpillToHost lets allocations succeed past the capacity, as the Windows driver
// does when it falls back to system memory. MemInfo then reports nothing free.
// It sets [cudaext.Info.SpillsToHost].
func SpillToHost() Option {
	return func(c *simconfig.Config) { c.SpillToHost = true }
}

// Integrated makes a device that shares the host's memory, as on Jetson and DGX
// Spark. MemInfo reports pageCache bytes less free than allocations can have,
// and [Device.HostAvailable] the true figure. It sets [cudaext.Info.Integrated].
func Integrated(pageCache int64) Option {
	return func(c *simconfig.Config) { c.Integrated, c.PageCache = true, pageCache }
}

// ThreadLocalCaptures makes a capture forbid unsafe calls only to the goroutine that began it, as
// [cudaext.Graphs.Capture] does on a GPU. By default it forbids them to all, as PyTorch's does.
func ThreadLocalCaptures() Option {
	return func(c *simconfig.Config) { c.ThreadLocal = true }
}

// AccessNotReady makes the first so many calls of SetAccess fail with
// [cudaext.ErrNotReady], as the Windows driver does under pressure.
func AccessNotReady(times int) Option {
	return func(c *simconfig.Config) { c.AccessNotReady = times }
}

// AddressSpace makes Reserve run out of memory when the reservations together
// would exceed bytes.
func AddressSpace(bytes int64) Option {
	return func(c *simconfig.Config) { c.AddressSpace = bytes }
}

// Ordinal gives the device a number from 0 to 31 among several. The number also
// decides its UUID and where its addresses start, so that one device refuses
// another's pointers. By default it is 0, and no two devices have the same UUID.
func Ordinal(n int) Option {
	return func(c *simconfig.Config) { c.Ordinal, c.HasOrdinal = n, true }
}

// PinnedLimit makes HostMemory's Alloc and AllocMapped run out of memory when the blocks together
// would exceed bytes, at most 64 GiB. The default is 4 GiB.
func PinnedLimit(bytes int64) Option {
	return func(c *simconfig.Config) { c.PinnedLimit = bytes }
}

func configure(capacity int64, opts []Option) (simconfig.Config, error) {
	c := simconfig.Config{AddressSpace: addressLimit, PinnedLimit: defaultPinnedLimit}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil")
		}
		opt(&c)
	}
	switch {
	case capacity < 0, capacity == 0 && !c.Peer, capacity > maxBytes:
		return c, fmt.Errorf("the capacity is %d bytes, and must be from 1 byte to 64 PiB", capacity)
	case c.Outside < 0, c.Outside > capacity && !c.Peer, c.Outside > maxBytes:
		return c, fmt.Errorf("the size in Outside(%d) must be from 0 to the capacity, %d bytes", c.Outside, capacity)
	case c.Ordinal < 0, c.Ordinal > maxOrdinal:
		return c, fmt.Errorf("the number in Ordinal(%d) must be from 0 to %d", c.Ordinal, maxOrdinal)
	case c.PinnedLimit < 0, c.PinnedLimit > maxPinnedLimit:
		return c, fmt.Errorf("the size in PinnedLimit(%d) must be from 0 to 64 GiB", c.PinnedLimit)
	case c.PageCache < 0:
		return c, fmt.Errorf("the size in Integrated(%d) must not be negative", c.PageCache)
	case c.AccessNotReady < 0:
		return c, fmt.Errorf("the number in AccessNotReady(%d) must not be negative", c.AccessNotReady)
	case c.AddressSpace < 0:
		return c, fmt.Errorf("the size in AddressSpace(%d) must not be negative", c.AddressSpace)
	}
	return c, checkProcesses(c.OtherProcesses, max(0, capacity-c.Outside))
}
