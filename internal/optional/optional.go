// Package optional reaches the driver calls that [cudaext.Device] has no method for. They are
// found through the device's seal, so a wrapper that embeds a Device has them too.
package optional

import (
	"math"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/seal"
)

// Calls is what the binding and the simulator both implement. Where the driver lacks a call,
// its error wraps [errors.ErrUnsupported].
type Calls interface {
	// StreamID returns a number that no other stream of the process has or will have. It is 0
	// for a stream that is being captured, since asking would ruin the capture. Any other stream
	// of another context is refused.
	StreamID(cudaext.Stream) (uint64, error)

	// CaptureID returns the id of the open capture that s is part of, or 0. The driver gives no id
	// for a ruined capture, so all of those have [RuinedCapture]. It is one bare driver call, or
	// none for the legacy stream, and s must be alive. A driver without the call gives 0.
	CaptureID(s cudaext.Stream) (uint64, error)
	// Watch returns CaptureID for s, in a form that is safe once s is destroyed and then gives 0.
	// That takes a stream of Device.CreateStream, or the calling thread's per-thread stream, for which
	// other threads get 0. For another library's stream it returns nil.
	Watch(s cudaext.Stream) func() (uint64, error)
	// FollowCapture follows the capture that s is part of. It neither waits nor ruins a capture,
	// works from any thread, and calls no method of the Device. If the capture is ruined already,
	// or has just ended, there is nothing to follow: the Follower is not Open, and is Gone.
	FollowCapture(s cudaext.Stream) (Follower, error)
	// Relax locks the goroutine to its thread and puts that into relaxed capture mode, until
	// Unrelax gets the result. They nest and never fail.
	Relax() (previous int32)
	Unrelax(previous int32)

	// ExportMemory returns the handle by which another process opens what Device.Alloc returned.
	ExportMemory(cudaext.Ptr) (MemoryHandle, error)
	// OpenMemory maps the whole allocation. If it is open already, it returns the same address
	// and counts one more use.
	OpenMemory(MemoryHandle) (cudaext.Ptr, error)
	// CloseMemory waits for all work in the context, and then undoes one OpenMemory.
	CloseMemory(cudaext.Ptr) error
}

// RuinedCapture is the CaptureID of every capture that is open and can give no graph.
const RuinedCapture = math.MaxUint64

// Follower tells what has become of a capture, without using the stream by which it was found.
// It is for one goroutine at a time, and an alias, since cudaext cannot import this package.
type Follower = interface {
	// Open reports whether the capture has not ended yet.
	Open() bool
	// Gone reports whether the capture failed, or its graph, the clones and all executables are
	// destroyed and their launches complete. The driver may say so a little late, and one without
	// user objects never does.
	Gone() bool
	// Close is safe at any time, and is the last call.
	Close() error
}

// MemoryHandle is a CUipcMemHandle. It is an alias, since cudaext cannot import this package.
type MemoryHandle = [64]byte

// Of returns the calls of dev.
func Of(dev cudaext.Device) Calls { return seal.Inner(dev).(Calls) }
