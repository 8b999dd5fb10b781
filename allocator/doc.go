// Package allocator is a caching allocator for CUDA device memory.
//
// cuMemAlloc and cuMemFree take tens of microseconds and wait for the device. An
// [Allocator] takes memory from the driver in large pieces, cuts buffers from
// them, and keeps what is freed for the next request, so that a program in a
// steady loop makes no driver call at all.
//
//	a, err := allocator.Default(0)
//	buf, err := a.Alloc(size, allocator.Stream{})
//	err = buf.CopyFromHost(data)
//	launch(buf.Ptr())
//	err = buf.Free()
//
// [Default] is the process's allocator for a GPU. [New] makes one of your own, on any device.
// Code that calls cuMemAlloc and cuMemFree today starts with package cumem.
//
// # Fit
//
// With no setting, memory comes from cuMemAlloc while the device has room, and small
// buffers are kept from pinning large segments. Once the device is full, new memory
// comes in pages, which move to where they are needed; see docs/pages.md.
//
// # Streams
//
// A buffer is allocated on a stream, and Free does not wait for the work queued
// on it: the memory is reused only by later work on the same stream, which the
// device runs in order. Use a buffer on any other stream only after ordering that
// stream behind the buffer's own, as CUDA always requires, and tell the allocator
// with [Buffer.RecordStream]. Free then holds the memory until that stream has
// caught up.
//
// # Beyond Alloc and Free
//
//   - Lifetimes: [Scope] frees what a step allocated, and [Collected] what was dropped.
//   - Sharing a device: [Allocator.AllocWait], [Allocator.TryAlloc],
//     [Allocator.OnPressure] and [Allocator.RetryForeign].
//   - Finding out why: [OOMError], [Allocator.MarkStep], [Allocator.Holders] and
//     [Allocator.Snapshot].
//   - CUDA graphs: [Pool]. Another process: [Buffer.Export]. Several GPUs: [Allocator.AllowPeer].
//
// # Guarantees
//
//   - Every method is safe for any number of goroutines, and a cache hit never
//     waits for the device, or behind another goroutine that does.
//   - Live buffers never overlap or move, and are aligned to at least 256 bytes.
//   - A call that fails, by misuse or in the driver, leaves every live buffer and
//     every counter right, and the allocator usable.
//   - Given the same driver answers and no collected buffers, one goroutine's calls give
//     the same addresses.
//
// Settings come from CUALLOC_CONF, then options, then PYTORCH_CUDA_ALLOC_CONF; see
// docs/settings.md.
package allocator
