// Package capi lets C and C++ libraries allocate from cualloc. It implements the functions of
// cualloc.h, and is all that cmd/libcualloc consists of. It needs cgo and Linux, and is
// empty without them.
//
// A Go program hands a library the memory of its own allocator, or of a pool or a scope:
//
//	hooks, err := capi.New(a, scope)
//	defer hooks.Close()
//	C.cudssSetDeviceMemHandler(handle, (*C.cudssDeviceMemHandler_t)(hooks.MemHandler()))
//
// Callbacks that carry no context, such as cualloc_malloc, find their allocator by device.
// Hooks.Install chooses it. Otherwise it is allocator.Default, which the program's Go code shares.
//
// # Design
//
// Each function starts in C (entry_linux.c), which does what Go cannot, or only slowly: it
// keeps the thread's status, asks the driver about the stream, and turns back in a forked
// child, where the Go runtime has no threads. Addresses and handles cross as integers, since
// Go's collector must not see them.
//
// PyTorch's shim needs more than cualloc.h offers. It has a private table of functions,
// torch_api.h, which the files named torch implement.
//
// # Invariants
//
//   - No panic reaches C, and a call that is refused changes no buffer.
//   - Memory is never reused early. A use on another device holds it back through an event
//     (outside.go), and if a stream cannot be recorded at all, the free waits for every device.
//   - Captures are left to the allocator, which finds them through the streams that calls name.
//     It cannot ask about the per-thread stream or another device's, so there a call is refused.
package capi
