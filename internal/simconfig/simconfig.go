// Package simconfig holds the settings of a simulated device. It is apart from
// cudaext/sim so that this module can have options that users do not see.
package simconfig

import "github.com/cualloc/cualloc/cudaext"

// Config is what the options of sim.New set.
type Config struct {
	BookkeepingOnly bool
	NoVirtualMemory bool
	SpillToHost     bool
	Integrated      bool
	ThreadLocal     bool  // captures bind only their own goroutine
	PageCache       int64 // bytes that an integrated device reports as used, and can still give
	AccessNotReady  int   // how many calls of SetAccess fail
	Outside         int64 // bytes held by others
	AddressSpace    int64 // the most bytes of addresses reserved at once
	PinnedLimit     int64 // the most bytes of pinned host memory at once
	Ordinal         int
	HasOrdinal      bool
	Peer            bool // see PeerRules
	// Place, if not nil, may choose the address of a new range under the peer's rules, from those
	// that fit. It returns 0 to leave that to the device.
	Place func(size int64, fits func(cudaext.Ptr) bool) cudaext.Ptr
	// Admit, if not nil, may refuse a segment or page that the device has room for. It is told how many there are.
	Admit func(pieces int) error

	ListsProcesses bool
	OtherProcesses []cudaext.Process
}

// PeerRules is a sim.Option that selects the forgiving rules of the mock driver
// under the PyTorch peer, so that a replay can be compared with it line by line:
//
//   - The device holds no bytes and queues no work. Any stream handle is valid.
//   - Alloc and Reserve share one bump pointer that starts at 1<<40, never goes
//     back and stays put on failure.
//   - An event is pending until the next Synchronize call of any kind or Finish.
//     The wait inside Free completes nothing.
//   - The device may have no room at all, which a search for the smallest
//     capacity can ask for.
func PeerRules(c *Config) {
	c.Peer = true
	c.BookkeepingOnly = true
}
