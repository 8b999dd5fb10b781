// Package bridge gives this module's packages the calls of an allocator that are no part of
// its API. Package allocator fills in the variables as it initializes, and nothing changes
// them later. It imports this package, so its types appear here as any: a is an
// *allocator.Allocator, buffer an allocator.Buffer and stream an allocator.Stream. All but a buffer
// are one pointer, so passing them allocates nothing.
package bridge

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/settings"
)

var (
	// FreePtrOn is FreePtr for a callback that names the stream of the buffer's last use,
	// which it records first. If the stream is unusable, the buffer stays live.
	FreePtrOn func(a any, ptr cudaext.Ptr, stream any) error

	// OrderBefore has stream wait for the work that is now queued on the buffer's own stream, and
	// records the use. If that one is adopted, and so may be gone, the host waits for the device.
	OrderBefore func(buffer, stream any) error

	// HandOver is OrderBefore for a caller that knows the buffer's own stream to be alive or retired.
	HandOver func(buffer, stream any) error

	// OrderAfter has the buffer's own stream wait for the work that is now queued on stream. Work that
	// stream has only captured is not waited for from outside that capture.
	OrderAfter func(buffer, stream any) error

	// Capturing reports whether a capture of the stream is declared or open. The allocator then knows
	// of it, as otherwise it would only at a free. The caller must be about to queue work on the stream.
	Capturing func(a, stream any) (bool, error)

	// Keep makes the buffer outlive its scopes and the Go collector. Only Free ends it.
	Keep func(buffer any) error

	// SharePages lets a peer that can reach the device use all pages, now and later. Unlike
	// AllowPeer, it leaves it to the program to enable peer access between the contexts.
	SharePages func(a any, peer cudaext.Device) error

	// PagesMoved is Stats().Pages.Moved, cheap enough for every allocation.
	PagesMoved func(a any) int64

	// Placement returns where a live buffer lies.
	Placement func(buffer any) (heap.Placement, error)

	// ExportPage exports the page behind an address in a live buffer.
	ExportPage func(buffer any, at cudaext.Ptr) (heap.ExportedPage, error)

	// StreamHandles maps the ids that a snapshot gives the open streams to their handles.
	StreamHandles func(a any) map[int64]cudaext.Stream

	// ShareLimit counts what another allocator has reserved toward a's limit.
	ShareLimit func(a any, reserved int64)

	// ChoosePages makes the default policy's change to pages now, or holds it off.
	ChoosePages func(a any, wanted bool) error

	// Settings returns those in force.
	Settings func(a any) *settings.Config

	// StopTrace writes the rest of the trace that trace_file or RecordTrace began, and ends it,
	// for a program that exits without Close. With no trace it does nothing.
	StopTrace func(a any) error

	// IdleStream returns a's one stream on which no work is ever queued.
	IdleStream func(a any) (stream any, err error)

	// WaitForDevice waits for all work in the context, or gives ErrCapture if that would ruin a known capture.
	WaitForDevice func(a any) error

	// AskQueue says what AllocWait on from, an allocator or a scope, would meet, and allocates nothing.
	// The error is the one that it would give at once, and counts as a failure like that one.
	// behind says that calls are waiting which it would have to let go first.
	AskQueue func(from, stream any, sizes ...int64) (behind bool, err error)

	// Default is allocator.Default. If it makes the allocator, it says so, and that is on a real
	// GPU and has these settings.
	Default func(ordinal int, confs []string) (a any, made bool, err error)
)
