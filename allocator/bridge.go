package allocator

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/settings"
)

// Our other packages need some calls that a Go program does not.
func init() {
	bridge.FreePtrOn = func(a any, ptr cudaext.Ptr, stream any) error {
		return a.(*Allocator).heap.FreePtr(ptr, stream.(Stream).s, true)
	}
	bridge.OrderBefore = func(buffer, stream any) error { return buffer.(Buffer).x.OrderBefore(stream.(Stream).s, false) }
	bridge.HandOver = func(buffer, stream any) error { return buffer.(Buffer).x.OrderBefore(stream.(Stream).s, true) }
	bridge.OrderAfter = func(buffer, stream any) error { return buffer.(Buffer).x.OrderAfter(stream.(Stream).s) }
	bridge.Capturing = func(a, stream any) (bool, error) { return a.(*Allocator).heap.Capturing(stream.(Stream).s) }
	bridge.Keep = func(buffer any) error { return buffer.(Buffer).x.Keep() }
	bridge.SharePages = func(a any, peer cudaext.Device) error { return a.(*Allocator).heap.SharePages(peer) }
	bridge.PagesMoved = func(a any) int64 { return a.(*Allocator).heap.PagesMoved() }
	bridge.Placement = func(buffer any) (heap.Placement, error) { return buffer.(Buffer).x.Placement() }
	bridge.ExportPage = func(buffer any, at cudaext.Ptr) (heap.ExportedPage, error) { return buffer.(Buffer).x.ExportPage(at) }
	bridge.StreamHandles = func(a any) map[int64]cudaext.Stream {
		handles := map[int64]cudaext.Stream{}
		a.(*Allocator).heap.Read(func(v heap.View) {
			for _, s := range v.Streams() {
				handles[s.ID()] = s.Handle()
			}
		})
		return handles
	}
	bridge.ShareLimit = func(a any, reserved int64) { a.(*Allocator).heap.ShareLimit(reserved) }
	bridge.ChoosePages = func(a any, wanted bool) error { return a.(*Allocator).heap.ChoosePages(wanted) }
	bridge.Settings = func(a any) *settings.Config { return a.(*Allocator).heap.Settings() }
	bridge.StopTrace = func(a any) error { return a.(*Allocator).endTrace() }
	bridge.IdleStream = func(a any) (any, error) { return a.(*Allocator).idleStream.get(a.(*Allocator)) }
	bridge.WaitForDevice = func(a any) error { return a.(*Allocator).heap.WaitForDevice() }
	bridge.AskQueue = func(from, stream any, sizes ...int64) (bool, error) {
		if s, ok := from.(*Scope); ok {
			return s.a.askQueue(stream.(Stream), s.scope, sizes)
		}
		return from.(*Allocator).askQueue(stream.(Stream), nil, sizes)
	}
	bridge.Default = func(ordinal int, confs []string) (any, bool, error) {
		return defaultOn(cudaext.Open, ordinal, convert(confs, WithConf))
	}
}
