package cudaext

import (
	"fmt"

	"github.com/cualloc/cualloc/internal/seal"
)

// Ptr is a device address (CUdeviceptr). The host must not dereference it.
type Ptr uint64

// Add returns the address n bytes further on.
func (p Ptr) Add(n int64) Ptr { return p + Ptr(n) }

// String returns the address in hexadecimal.
func (p Ptr) String() string { return fmt.Sprintf("%#x", uint64(p)) }

// Stream is a raw stream handle (CUstream, which is also a cudaStream_t).
// Zero is the legacy stream.
type Stream uintptr

// The stream handles that the driver reserves.
const (
	LegacyStream    Stream = 1
	PerThreadStream Stream = 2
)

// Event is a raw event handle (CUevent).
type Event uintptr

// Context is a raw context handle (CUcontext).
type Context uintptr

// Info describes a device. It does not change while the device is open.
type Info struct {
	Name          string
	Ordinal       int
	UUID          string // as nvidia-smi prints it: "GPU-" and 32 hexadecimal digits in five groups
	TotalBytes    int64
	DriverVersion int // 1000 x major + 10 x minor
	Simulated     bool
	// ComputeCapability is 10 x major + minor, such as 75, or 0 if it is not known.
	ComputeCapability int
	// Integrated says that the device's memory is the host's, as on Jetson and DGX Spark.
	// MemInfo then counts the host's page cache as used, although allocations evict it.
	Integrated bool
	// SpillsToHost says that allocations succeed past the free memory, and are then many
	// times slower, as on Windows and WSL.
	SpillsToHost bool
}

// Process is a process that holds memory on a device.
//
// In a container the driver may report the host's PIDs. Then no process is
// marked Self or named, although this one may be among them.
type Process struct {
	PID   int
	Name  string // empty if unknown; the process chose it, so quote it when printing
	Bytes int64  // -1 where the driver does not say, as on Windows
	Self  bool   // this process, with its contexts and all its libraries
}

// Device is one context on one GPU, real or simulated. Its methods are safe
// for any number of goroutines and leave the calling thread's context as they
// found it. A driver's failure wraps a [Result].
//
// Only this module implements Device, so that it can gain methods. To
// intercept calls, embed a Device.
type Device interface {
	seal.Sealed

	// Info describes the device.
	Info() Info
	// Do runs f on a locked thread with the device's context current, for
	// foreign calls such as cuBLAS. f may call the device's methods.
	Do(f func() error) error
	// Close gives up the device's hold on its context. Later calls fail, except
	// Close, which tries again if the driver refused.
	Close() error

	// MemInfo returns the bytes free on the device and its size.
	MemInfo() (free, total int64, err error)
	// HostAvailable returns the bytes that the operating system can give this
	// process without swapping, page cache included. That is the room on an
	// integrated device. Where it cannot be told, the error wraps [errors.ErrUnsupported].
	HostAvailable() (int64, error)
	// Processes lists the processes that hold memory on the device, or says why
	// that cannot be told (wrapping [errors.ErrUnsupported] where NVML is missing).
	Processes() ([]Process, error)
	// Alloc is cuMemAlloc. The memory is not cleared.
	Alloc(size int64) (Ptr, error)
	// Free waits for all work in the context, which cuMemFree does not promise
	// to do, and then frees what Alloc returned.
	Free(p Ptr) error
	// Synchronize waits for all work in the context.
	Synchronize() error
	// HostWaits counts the calls on this Device that have waited for work and returned. It
	// calls no driver. While it stays the same, polling an event is less likely to pay.
	HostWaits() uint64

	// CreateStream makes a stream that is not ordered with the legacy stream. Only DestroyStream may destroy it.
	CreateStream() (Stream, error)
	// DestroyStream does not wait: work already queued still runs.
	DestroyStream(s Stream) error
	// SynchronizeStream waits for the work queued on s.
	SynchronizeStream(s Stream) error
	// WaitEvent holds later work on s until the work that e marks now has
	// completed. The host does not wait.
	WaitEvent(s Stream, e Event) error

	// CreateEvent makes an event without timing.
	CreateEvent() (Event, error)
	// DestroyEvent does not wait.
	DestroyEvent(e Event) error
	// RecordEvent makes e mark the work queued on s so far.
	RecordEvent(e Event, s Stream) error
	// QueryEvent reports whether the work that e marks has completed.
	QueryEvent(e Event) (done bool, err error)
	// SynchronizeEvent waits for the work that e marks.
	SynchronizeEvent(e Event) error

	// CopyToDevice copies in the order of s. The caller may reuse src on
	// return, so it may wait for s, and on a real driver it does.
	CopyToDevice(dst Ptr, src []byte, s Stream) error
	// CopyToHost copies in the order of s and returns when dst is filled.
	CopyToHost(dst []byte, src Ptr, s Stream) error
	// Copy queues a copy of size bytes within the device on s.
	Copy(dst, src Ptr, size int64, s Stream) error
	// Fill queues setting size bytes to value on s.
	Fill(dst Ptr, value byte, size int64, s Stream) error

	// VirtualMemory returns the virtual memory calls, or an error that says
	// why there are none and wraps [errors.ErrUnsupported].
	VirtualMemory() (VirtualMemory, error)
	// Kernels returns the calls that load and launch kernels, or an error that
	// says why there are none and wraps [errors.ErrUnsupported].
	Kernels() (Kernels, error)
	// Graphs returns the calls that capture and launch graphs, or an error that
	// says why there are none and wraps [errors.ErrUnsupported].
	Graphs() (Graphs, error)
	// HostMemory returns the calls for pinned host memory, or an error that
	// says why there are none and wraps [errors.ErrUnsupported].
	HostMemory() (HostMemory, error)

	// AllowPeer lets work on peer reach all memory from this device's Alloc, now
	// and later, but not its pages. Repeating it, or naming the device itself,
	// does nothing. Where the hardware cannot, the error wraps [errors.ErrUnsupported].
	AllowPeer(peer Device) error
}

// Page is a handle of physical memory (CUmemGenericAllocationHandle).
type Page uint64

// VirtualMemory separates addresses from the memory behind them. Sizes and
// addresses are multiples of Granularity.
type VirtualMemory interface {
	seal.Sealed

	// Granularity is the size of the smallest page.
	Granularity() int64
	// Reserve sets aside addresses, which costs no memory.
	Reserve(size int64) (Ptr, error)
	// Unreserve takes back exactly one reservation, with nothing mapped in it.
	Unreserve(p Ptr, size int64) error
	// Create makes a page, which is charged until it is released and its last
	// mapping is gone. On Linux it is exportable and RDMA-capable, each where
	// that works, which the first call finds out with pages of its own.
	Create(size int64) (Page, error)
	// Release gives up a page. It may still be mapped.
	Release(page Page) error
	// Map puts a whole page at unmapped, reserved addresses. A page may be
	// mapped at several. Map too can run out of memory.
	Map(p Ptr, size int64, page Page) error
	// SetAccess lets the device read and write a fully mapped range. Every new
	// mapping needs it. Under pressure it may fail with [ErrNotReady], and
	// succeed when tried again.
	SetAccess(p Ptr, size int64) error
	// SetPeerAccess is SetAccess for work on peer. It neither needs nor replaces
	// SetAccess and [Device.AllowPeer]. Where the hardware cannot, the error
	// wraps [errors.ErrUnsupported].
	SetPeerAccess(p Ptr, size int64, peer Device) error
	// Unmap removes exactly one mapping. It does not wait for work that uses it.
	Unmap(p Ptr, size int64) error
}

// Module is a raw handle of loaded code (CUmodule).
type Module uintptr

// Function is a raw handle of a kernel (CUfunction). It is valid while its
// module is loaded.
type Function uintptr

// Grid is the shape of a launch. Each array holds x, y and z, all at least 1.
type Grid struct {
	Blocks      [3]uint32
	Threads     [3]uint32 // in each block
	SharedBytes uint32    // of dynamic shared memory for each block
}

// Kernels loads modules and launches their kernels.
type Kernels interface {
	seal.Sealed

	// Load takes PTX text, which the driver compiles, or the bytes of a cubin or
	// a fatbin. A binary that is cut short gives [ErrInvalidValue].
	Load(image string) (Module, error)
	// Unload waits for all work in the context, and then unloads m.
	Unload(m Module) error
	// Function finds the kernel of m that has the given name.
	Function(m Module, name string) (Function, error)
	// Launch queues f on s. Each argument is a [Ptr], a number of fixed size
	// (not int), or an array or struct of those with its padding spelled out.
	// The driver cannot check that they match the kernel's parameters.
	Launch(f Function, grid Grid, s Stream, args ...any) error
}
