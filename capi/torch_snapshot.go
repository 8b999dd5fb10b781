//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"unsafe"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/stats/snapshot"
)

var (
	blockKinds = map[snapshot.State]C.int{
		snapshot.Idle: C.CUALLOC_TORCH_IDLE_BLOCK, snapshot.Live: C.CUALLOC_TORCH_LIVE_BLOCK, snapshot.Pending: C.CUALLOC_TORCH_PENDING_BLOCK,
	}
	eventKinds = map[snapshot.Action]C.int{
		snapshot.Alloc: C.CUALLOC_TORCH_ALLOC, snapshot.OutOfMemory: C.CUALLOC_TORCH_OOM,
		snapshot.FreeRequested: C.CUALLOC_TORCH_FREE_REQUESTED, snapshot.FreeCompleted: C.CUALLOC_TORCH_FREE_COMPLETED,
		snapshot.SegmentAlloc: C.CUALLOC_TORCH_SEGMENT_ALLOC, snapshot.SegmentFree: C.CUALLOC_TORCH_SEGMENT_FREE,
		snapshot.SegmentMap: C.CUALLOC_TORCH_SEGMENT_MAP, snapshot.SegmentUnmap: C.CUALLOC_TORCH_SEGMENT_UNMAP,
	}
)

//export cuallocGoTorchSnapshot
func cuallocGoTorchSnapshot(device C.int, records **C.cualloc_torch_record, count *C.size_t) {
	*records, *count = nil, 0
	ifInUse(device, func(s *source) error {
		list := recordsOf(s.allocator, s.ordinal)
		*count = C.size_t(len(list))
		*records = (*C.cualloc_torch_record)(C.malloc(*count * C.sizeof_cualloc_torch_record))
		copy(unsafe.Slice(*records, len(list)), list)
		return nil
	})
}

// recordsOf leaves out what takes none of the device's memory, as the counters do.
func recordsOf(a *allocator.Allocator, ordinal int) (list []C.cualloc_torch_record) {
	shot, handles := a.Snapshot(), bridge.StreamHandles(a)
	for _, s := range shot.Segments {
		if s.OnHost || s.Asleep {
			continue
		}
		list = append(list, C.cualloc_torch_record{
			kind: C.CUALLOC_TORCH_SEGMENT, address: C.uintptr_t(s.Addr), size: C.int64_t(s.Size),
			stream: C.uintptr_t(handles[int64(s.Stream)]), is_small: C.bool(s.Small), is_expandable: C.bool(s.Expandable),
		})
		for _, b := range s.Blocks {
			list = append(list, C.cualloc_torch_record{
				kind: blockKinds[b.State], address: C.uintptr_t(b.Addr), size: C.int64_t(b.Size), requested: C.int64_t(b.Requested),
			})
		}
	}
	for _, e := range shot.History[ordinal] {
		kind, known := eventKinds[e.Action]
		if !known || e.OnHost || e.Asleep {
			continue
		}
		if e.Action == snapshot.OutOfMemory {
			e.Addr = snapshot.Addr(e.Free)
		}
		list = append(list, C.cualloc_torch_record{
			kind: kind, address: C.uintptr_t(e.Addr), size: C.int64_t(e.Size),
			stream: C.uintptr_t(handles[int64(e.Stream)]), micros: C.int64_t(e.Micros),
		})
	}
	return list
}
