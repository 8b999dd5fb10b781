// Package mockcuda builds, loads and steers a strict stand-in for libcuda.so.1,
// so that the real binding can be tested without a GPU. The library is C, in
// csrc, compiled against NVIDIA's cuda.h. It runs on Linux.
//
// It promises no more than the driver's documentation does:
//
//   - Device addresses are host mappings with real bytes, and pages alias.
//   - Work runs only when someone waits for it. An event with no unfinished work
//     before it is complete at once.
//   - Blocking streams and the legacy stream wait for each other.
//   - Each thread has a stack of contexts. Addresses and handles are reused.
//     Another context's stream can be asked about, but not used.
//   - Memory is charged in units of 2 MiB, and the ends of new memory are poisoned.
//   - Stream capture refuses what the driver may refuse, on every thread and
//     device. Up to 64 streams of one context can join a capture. A graph runs
//     against the memory that is at its addresses when it is launched, and faults
//     if there is none. A stream that joined must be waited for, unless it added
//     no work and its dependencies were emptied. A ruined capture has no id.
//   - A user object lasts until its graph and the executables are destroyed and
//     their launches have completed. Its destructor runs at once.
//   - Work reaches another device's memory only with peer access: for each
//     context with cuMemAlloc, for each mapping with pages. That holds for copies
//     too, which a real driver would stage through the host, except cuMemcpyPeerAsync.
//   - The kernels of internal/kernels/cuda run, compiled for the host from the
//     same source. The PTX, cubin or fatbin only supplies their names, and must suit
//     the card; a fatbin's compressed parts are not supported. Of the memory that a
//     kernel touches, the mock knows only where its pointer arguments point.
//   - Another process of the same user can open an exported allocation or page. Each
//     process has queues of its own, and is charged only for what it allocated.
//   - What a real driver need not notice is a violation: freeing or unmapping
//     memory that pending work uses or another process has open, or using a dead
//     handle. The call fails, a line goes to standard error, and the test that
//     loaded the library fails.
//
// A second library, in csrc/nvml, stands in for libnvidia-ml.so.1. It knows
// nothing of the first, and lists the processes that a test tells it to.
//
// The environment sets up the driver:
//
//	MOCKCUDA_DEVICES             number of devices (1)
//	MOCKCUDA_BYTES               memory of each (8 GiB)
//	MOCKCUDA_HOST_BYTES          host memory that can be pinned (4 GiB)
//	MOCKCUDA_PEER_ACCESS         0 for devices that cannot reach each other
//	MOCKCUDA_VERSION             driver version (that of cuda.h); newer PTX gives error 222
//	MOCKCUDA_VIRTUAL_MEMORY      0 for devices without it
//	MOCKCUDA_EXPORT              0 for no exportable pages; -1 advertises them, and cuMemCreate refuses
//	MOCKCUDA_RDMA                0 for no RDMA-capable pages; -1 advertises them, and cuMemSetAccess gives error 999
//	MOCKCUDA_COMPUTE_CAPABILITY  10 x major + minor (90); PTX for a newer card gives error 218
//	MOCKCUDA_PAGE_CACHE_BYTES    if set, devices are integrated, and report so much less free than they have
//	MOCKCUDA_SPILL_BYTES         how far allocations may exceed a device's memory (0)
//	MOCKCUDA_PER_THREAD          1 allows the per-thread stream, which is otherwise a violation
//	MOCKCUDA_TCC                 1 for devices in Windows' TCC mode
//	MOCKCUDA_ACCESS_NOT_READY    how many calls of cuMemSetAccess give error 600 (0)
//	MOCKCUDA_ADDRESS_BYTES       addresses that can be reserved at once (no limit)
package mockcuda
