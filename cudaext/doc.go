// Package cudaext is the seam between the allocator and the CUDA driver:
// handle types, typed errors, the [Device] interface and its binding to the
// real driver. Package sim has a simulated Device.
//
// The binding loads libcuda.so.1 (nvcuda.dll on Windows) when [Open] or [Adopt]
// is first called. It needs neither cgo nor the CUDA toolkit, and a machine
// without a GPU gets an error, not an exit. NVML, which only Processes needs,
// is loaded in the same way when that is first called.
//
// The driver keeps a stack of contexts for each OS thread, and goroutines move
// between threads. So every call keeps to a thread, pushes the device's context
// unless it is current, and pops it again. Two invariants follow: no call runs
// in another context, and no call changes what foreign code on the same thread
// sees. Querying an event, and recording one on a created stream, skip the push
// for as long as the driver accepts that: their handles name the context.
package cudaext
