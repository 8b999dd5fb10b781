// Package pinned is a caching allocator for pinned (page-locked) host memory, which
// the device can copy to and from while the host goes on.
//
//	a, err := pinned.New(dev)
//	defer a.Close()
//
//	buf, err := a.Alloc(size)
//	fill(buf.Bytes())
//	buf.CopyToDevice(ptr, stream) // returns at once
//	buf.Free()                    // the memory is reused when the copy is done
//
// Streams are raw handles, such as allocator.Stream.Handle returns. A handle reaches the
// driver only during the call that was given it, so the stream may be destroyed right after.
//
// # Design
//
// Buffers are cut by best fit from segments of the driver's memory. The nearer the limit,
// the less of a segment a buffer may leave idle. Each copy is followed by an event,
// and a freed buffer stays out of the cache until all its events are complete.
// The host is ordered with no stream, so there is one cache for all of them.
//
// A copy on a capturing stream has no event. Its buffer is held for the graph, until the driver
// says that this is gone or the program releases it.
//
// One lock guards blocks and counters, and no driver call that waits runs under it. A
// second serialises growth, waits, releases and the start of a capture.
//
// # Invariants
//
//   - Memory is neither reused nor released while a copy that the allocator knows of is
//     pending, or a graph may replay one.
//   - requested <= allocated <= active <= reserved <= the setting pinned_limit.
//   - Every method is safe for any number of goroutines, and a cache hit never waits for
//     the device, or behind another goroutine that does.
//   - A call that fails leaves every live buffer and every counter right.
package pinned
