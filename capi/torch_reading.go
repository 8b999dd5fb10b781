//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/stats"
)

// ifInUse is onDevice for a question whose answer is "nothing" on a device that is not in use.
// Opening one would cost it the memory of a context.
func ifInUse(device C.int, f func(*source) error) {
	defer contain()
	s, err := find(key(device))
	if s != nil {
		err = f(s)
	}
	report(err)
}

//export cuallocGoTorchDevice
func cuallocGoTorchDevice(device C.int, out *C.cualloc_torch_device) {
	onDevice(device, func(s *source) error {
		config, total := bridge.Settings(s.allocator).Beside(0), s.allocator.Device().Info().TotalBytes
		*out = C.cualloc_torch_device{
			total_bytes: C.int64_t(total), limit_bytes: C.int64_t(max(0, min(config.CeilingOn(total), total))),
			fraction: C.double(config.Fraction), records_stacks: C.bool(config.Stacks != settings.StacksOff || config.Debug),
		}
		return nil
	})
}

//export cuallocGoTorchAvailable
func cuallocGoTorchAvailable(device C.int, handle C.uintptr_t, id C.uint64_t, out *C.int64_t) {
	onDevice(device, func(s *source) error {
		stream, err := s.resolve(callerStream{cudaext.Stream(handle), uint64(id)})
		if err == nil {
			*out = C.int64_t(s.allocator.Available(stream))
		}
		return err
	})
}

//export cuallocGoTorchCounters
func cuallocGoTorchCounters(device C.int, thenResetPeaks C.bool, out *C.cualloc_torch_counters) {
	*out = C.cualloc_torch_counters{}
	ifInUse(device, func(s *source) error {
		all := s.allocator.Stats()
		if thenResetPeaks {
			s.allocator.ResetPeaks()
		}
		*out = C.cualloc_torch_counters{
			allocation: byPool(all.Allocations), segment: byPool(all.Segments), active: byPool(all.Active),
			inactive_split: byPool(all.InactiveSplit), allocated_bytes: byPool(all.AllocatedBytes),
			reserved_bytes: byPool(all.ReservedBytes), active_bytes: byPool(all.ActiveBytes),
			inactive_split_bytes: byPool(all.InactiveSplitBytes), requested_bytes: byPool(all.RequestedBytes),
			oversize_allocations: stat(all.OversizeAllocations), oversize_segments: stat(all.OversizeSegments),
			overflow_bytes:    stat(all.Overflow.AllocatedBytes),
			num_alloc_retries: C.int64_t(all.Retries), num_sync_all_streams: C.int64_t(all.SyncAllStreams),
			num_device_alloc: C.int64_t(all.DeviceAllocs), num_device_free: C.int64_t(all.DeviceFrees),
			has_pages: all.Pages.Created > all.Pages.Released,
		}
		if bridge.Settings(s.allocator).Get("max_split_size_mb").Source == settings.EnvOwn {
			out.max_split_size = C.int64_t(all.MaxSplitSize)
		}
		return nil
	})
}

func stat(s stats.Stat) C.cualloc_torch_stat {
	return C.cualloc_torch_stat{current: C.int64_t(s.Current), peak: C.int64_t(s.Peak), allocated: C.int64_t(s.Added), freed: C.int64_t(s.Removed)}
}

func byPool(q stats.ByPool) [3]C.cualloc_torch_stat {
	return [...]C.cualloc_torch_stat{stat(q.All), stat(q.Small), stat(q.Large)}
}

// onBuffer is the body of an exported function that names a live buffer.
func onBuffer(device C.int, ptr C.uintptr_t, f func(allocator.Buffer) error) {
	onDevice(device, func(s *source) error {
		buf, err := s.allocator.Lookup(cudaext.Ptr(ptr))
		if err != nil {
			return err
		}
		return f(buf)
	})
}

//export cuallocGoTorchPlacement
func cuallocGoTorchPlacement(device C.int, ptr C.uintptr_t, out *C.cualloc_torch_placement) {
	onBuffer(device, ptr, func(buf allocator.Buffer) error {
		p, err := bridge.Placement(buf)
		*out = C.cualloc_torch_placement{
			base: C.uintptr_t(p.Base), base_bytes: C.int64_t(p.BaseBytes), block_bytes: C.int64_t(p.BlockBytes),
			on_pages: C.bool(p.OnPages), on_host: C.bool(p.OnHost),
		}
		return err
	})
}

//export cuallocGoTorchLabel
func cuallocGoTorchLabel(device C.int, ptr C.uintptr_t, label *C.char) {
	onBuffer(device, ptr, func(buf allocator.Buffer) error { return buf.SetLabel(C.GoString(label)) })
}

//export cuallocGoTorchHolders
func cuallocGoTorchHolders(device C.int, lines **C.char) {
	*lines = nil
	ifInUse(device, func(s *source) error {
		var list []holders.Summary
		for _, h := range withoutSites(s.allocator.Holders()) {
			list = append(list, holders.Summary(h))
		}
		if list != nil {
			*lines = C.CString(inPythonWords(holders.Lines(list)))
		}
		return nil
	})
}
