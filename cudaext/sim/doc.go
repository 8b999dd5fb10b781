// Package sim is a simulated GPU behind [cudaext.Device], for testing code that
// manages device memory on machines without one. It is pure Go and knows no
// kernels: [Device.Launch] takes a Go function and the ranges that it touches.
//
// # Strictness
//
// The simulator is the least forgiving device that the driver's documentation
// allows. Work, event records included, stays queued until something waits for
// it, and a wait completes only that work and what it is ordered after. New
// memory is poisoned. Addresses and handles are reused at once. A call that the
// documentation forbids fails with an error that wraps a [cudaext.Result].
// [Device.Err] lists those calls and every hazard, so a test ends by checking it.
//
// Two things complete work that nobody waited for, as time does on a GPU: a full
// queue (8,192 entries, or 64 MiB of host data) runs its oldest entry, and
// 65,536 queries of one pending event count as a wait for it. Hazards are found
// among queued work only.
//
// # Mistakes
//
//   - These succeed, and Err names the work: unordered streams that touch the same
//     bytes, one writing, also through two mappings; unmapping what queued work uses.
//   - These give ErrIllegalAddress from then on: a range outside an allocation,
//     unmapped or without SetAccess; a panic in Run; launching a graph whose memory
//     is gone.
//   - These give ErrInvalidValue or ErrInvalidHandle: a bad size; a second free; a
//     dead or foreign handle; mapping over a mapping or unmapping part of one; an
//     asynchronous copy of memory that is not pinned.
//   - Releasing memory that an importer has open gives error 401.
//   - A copy sees any change to pinned memory that is made before it completes.
//
// # Captures
//
// Captured work runs at each launch, on whatever is then at its addresses, and is
// checked for hazards, also between branches. During a capture, these work only
// inside Relaxed, which frees only the goroutine that calls it:
//
//   - Alloc (device or host), Create, Release, Map, Unmap, SetAccess,
//     SetPeerAccess, AllowPeer, exporting and importing;
//   - querying or waiting for an event or stream from outside the capture.
//
// With [ThreadLocalCaptures], other goroutines may make those calls. These are
// always refused, from any goroutine:
//
//   - Synchronize, Free, and waiting for or launching a graph on a capturing stream;
//   - querying or waiting for an event last recorded in a capture, even an ended one;
//   - a capturing stream's WaitEvent for an outside event.
//
// A refused call ruins the capture, and so does a joined stream that was not waited
// for. [Device.CopyToDevice] and [Device.CopyToHost] count as waits; the copies of
// HostMemory can be captured.
//
// # Unlike a GPU
//
//   - A capture leaves other devices free.
//   - Devices share only pinned memory. Work and events do not cross them, and peer
//     access is only recorded.
//   - One device stands for both sides of Export and Import: it opens its own
//     exports, at a second address of the same memory.
//   - All goroutines share one per-thread stream, the only stream that is ordered
//     with the legacy stream.
//   - A range that crosses pages is copied out for Run, and back.
//   - Count, FailNext and Intercept do not see the allocator ask whether a stream is
//     being captured, or relax its own polls and misses. If a capture begins during
//     such a poll or miss, no goroutine is restricted until that returns.
//
// # Design
//
// An address range is a mapping of a physical memory: Alloc makes one of each,
// Create a memory and Map a mapping. Work is resolved to spans of mappings when
// it is queued, and hazards are tracked on the memory, so aliases count. A
// memory gets host bytes only for the ranges that work has named.
//
// Each stream numbers its work and has a clock: the latest pending work of other
// streams that it is ordered after. No call visits idle streams.
//
// A capture lists its streams' calls in place of queueing them. A launch queues
// them anew, each branch on a stream of its own. What is per thread in the
// driver is per goroutine here.
//
// # Invariants
//
//   - Used is the sum of the sizes, rounded up to 2 MiB, of the allocations and
//     of the pages that are unreleased or mapped.
//   - Work completes in stream order, and after all that it waits for.
//   - A call that fails changes nothing but the counts and Err, unless its error
//     is sticky: then every later call fails too.
//   - One mutex guards the device. Interceptors run outside it, work under it.
package sim
