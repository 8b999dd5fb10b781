package heap

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/ticket"
	"github.com/cualloc/cualloc/internal/optional"
)

// Export returns what another process needs to open the buffer.
func (x Handle) Export() (t ticket.Ticket, err error) {
	if x.block == nil {
		return t, nil
	}
	defer runtime.KeepAlive(x.block)
	x = x.real()
	h := heapOf(x.block)
	h.growth.Lock() // so that no capture begins
	defer h.growth.Unlock()
	h.mu.Lock()
	base, err := h.exportable(x)
	h.mu.Unlock()
	if err != nil || x.Size == 0 {
		return t, err
	}
	t = ticket.Ticket{Device: h.device.Info().UUID, Offset: int64(x.Ptr - base), Size: x.Size}
	t.Handle, err = optional.Of(h.device.Device).ExportMemory(base)
	return t, Failed("cualloc: exporting a buffer", err)
}

// exportable returns the start of the buffer's segment. It needs mu.
func (h *Heap) exportable(x Handle) (cudaext.Ptr, error) {
	if !x.live() {
		return 0, x.errStale()
	}
	c, where := CacheOf(x.block), "lie on pages"
	switch traits := c.Policy.Traits(); {
	case traits.Exportable && h.capturing():
		return 0, errorf(ErrCapture, "a buffer cannot be exported now")
	case traits.Exportable:
		return cudaext.Ptr(x.block.Segment().Addr()), nil
	case traits.OnHost:
		where = "have overflowed to the host"
	case c.Growable != nil:
		where = "are a growable buffer's"
	}
	return 0, fmt.Errorf("cualloc: %v %s, and cannot be exported; call Alloc on a pool from NewPool(label, allocator.Segments): %w",
		x, where, errors.ErrUnsupported)
}

// OpenMemory maps another process's segment. It is no part of the heap, and counts nowhere.
func (h *Heap) OpenMemory(handle optional.MemoryHandle) (cudaext.Ptr, error) {
	h.growth.Lock()
	defer h.growth.Unlock()
	switch {
	case h.closed:
		return 0, ErrHeapClosed
	case h.isCapturing():
		return 0, errorf(ErrCapture, "a buffer cannot be imported now")
	}
	base, err := optional.Of(h.device.Device).OpenMemory(handle)
	return base, Failed("cualloc: importing a buffer, whose exporter must be running and must not have freed it", err)
}

// CloseMemory waits for the device, and undoes one OpenMemory.
func (h *Heap) CloseMemory(base cudaext.Ptr) error {
	h.waits.Lock()
	defer h.waits.Unlock()
	if h.isCapturing() {
		return errorf(ErrCapture, "closing an imported buffer would wait for the device")
	}
	return Failed("cualloc: closing an imported buffer", optional.Of(h.device.Device).CloseMemory(base))
}

type leases struct{}

func (h *Heap) holdForImporters(*Block) int    { return 0 }
func (h *Heap) pollLeases()                    {}
func (h *Heap) leasedBlocks(func(*Block) bool) {}
