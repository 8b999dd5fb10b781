package sim

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
)

// MemInfo returns the capacity less what is used or held by others, and the capacity.
// The page cache of [Integrated] counts as used.
func (d *Device) MemInfo() (free, total int64, err error) {
	if err := d.begin(CallMemInfo); err != nil {
		return 0, 0, err
	}
	defer d.mu.Unlock()
	return max(0, d.freeBytes()-d.config.PageCache), d.capacity, nil
}

var errNoHost = fmt.Errorf("a simulated device has no host unless it is integrated: %w", errors.ErrUnsupported)

// HostAvailable returns the bytes that allocations can have on a device made with
// [Integrated], and otherwise wraps [errors.ErrUnsupported]. It is no driver
// call, so it is neither counted nor intercepted, and works after a sticky fault.
func (d *Device) HostAvailable() (int64, error) {
	if err := d.unusable.Load(); err != nil {
		return 0, *err
	}
	if !d.config.Integrated {
		return 0, errNoHost
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.freeBytes(), nil
}

// Alloc returns poisoned memory, aligned to 2 MiB and charged in multiples of
// that. Only the size asked for may be touched.
func (d *Device) Alloc(size int64) (cudaext.Ptr, error) {
	if err := d.beginUnsafe(CallAlloc); err != nil {
		return 0, err
	}
	defer d.mu.Unlock()
	if size <= 0 {
		return 0, d.misuse(CallAlloc, cudaext.ErrInvalidValue, "the size is %d, and must be positive", size)
	}
	if err := d.checkRoom(CallAlloc, size); err != nil {
		return 0, err
	}
	charged := roundUp(size, granularity)
	p, ok := d.addresses.take(charged)
	if !ok {
		d.refused.Add(1)
		return 0, callError(CallAlloc, cudaext.ErrOutOfMemory, "no addresses are left for %d bytes", size)
	}
	m := &mapping{Range: Range{p, size}, memory: &memory{size: charged}, allocated: true, accessible: true}
	d.addresses.mappings.add(m.Range, m)
	d.charge(charged)
	d.resources.Allocations++
	return p, nil
}

// Free completes all queued work and then frees what Alloc returned.
func (d *Device) Free(p cudaext.Ptr) error {
	if err := d.begin(CallFree); err != nil {
		return err
	}
	defer d.mu.Unlock()
	m := d.addresses.mappingAt(p)
	if m == nil || !m.ownAllocation() || m.Ptr != p {
		return d.misuse(CallFree, cudaext.ErrInvalidValue, "%v is not the start of a live allocation", p)
	}
	if m.export != nil && m.export.opens > 0 {
		return d.misuse(CallFree, errIllegalState, "the allocation at %v is still open in an importer", p)
	}
	if err := d.waitToFree(CallFree); err != nil {
		return err
	}
	d.addresses.mappings.remove(m.Range)
	d.addresses.giveBack(Range{p, m.memory.size})
	d.charge(-m.memory.size)
	d.resources.Allocations--
	return nil
}

func (d *Device) waitToFree(c Call) error {
	if err := d.checkContextWait(c); err != nil {
		return err
	}
	d.otherWaits.Add(1)
	d.completeAll()
	return d.broken()
}

// SetOutside changes the size that [Outside] set. It may be more than is free:
// nothing is taken away, and MemInfo reports nothing free. A size that is
// negative or over the capacity changes nothing and shows in [Device.Err].
func (d *Device) SetOutside(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if bytes < 0 || bytes > d.capacity {
		d.findings.add(func() error {
			return fmt.Errorf("sim: SetOutside(%d) must be from 0 to the capacity, %d bytes: %w",
				bytes, d.capacity, cudaext.ErrInvalidValue)
		})
		return
	}
	d.outside = bytes
}

// Used returns the bytes charged for allocations and pages, without what others hold.
func (d *Device) Used() int64 { return d.used.Load() }

// Peak returns the most that Used has been.
func (d *Device) Peak() int64 { return d.peak.Load() }

// Refused returns how many calls of Alloc and Create found no room.
func (d *Device) Refused() int64 { return d.refused.Load() }

func (d *Device) freeBytes() int64 { return max(0, d.capacity-d.others-d.outside-d.used.Load()) }

func (d *Device) checkRoom(c Call, size int64) error {
	room := d.freeBytes()
	if d.config.SpillToHost {
		room = maxBytes - d.used.Load()
	}
	if size > room/granularity*granularity {
		d.refused.Add(1)
		return callError(c, cudaext.ErrOutOfMemory,
			"%d bytes, rounded up to 2 MiB, do not fit in the %d that are free", size, room)
	}
	if d.config.Admit != nil {
		return d.config.Admit(d.resources.Allocations + d.resources.Pages)
	}
	return nil
}

func (d *Device) charge(bytes int64) {
	if used := d.used.Add(bytes); used > d.peak.Load() {
		d.peak.Store(used)
	}
}
