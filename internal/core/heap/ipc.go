package heap

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/format/ticket"
	"github.com/cualloc/cualloc/internal/lease"
	"github.com/cualloc/cualloc/internal/optional"
)

// leases are those of the exported blocks. A freed one stays pending until its lease has ended.
type leases struct {
	lease.Table[*Block]
	bytes int64 // of those that are pending
}

// routineLooks bounds the time of a poll that no release depends on.
const routineLooks = 16

// Export returns what another process needs to open the buffer.
func (x Handle) Export() (t ticket.Ticket, err error) {
	if x.block == nil {
		return t, nil
	}
	defer runtime.KeepAlive(x.block)
	h := heapOf(x.block)
	var base cudaext.Ptr
	err = x.update(func(_ *Heap, b *Block) (err error) {
		err = h.checkExport(x)
		if err != nil || x.Size == 0 {
			return err
		}
		base = cudaext.Ptr(b.Segment().Addr())
		t.Lease, err = h.leases.Offer(b)
		if err == nil {
			b.Data.Flags |= ledger.Leased
		}
		return Failed("cualloc: exporting a buffer", err)
	})
	if err != nil || x.Size == 0 {
		return t, err
	}
	if err := x.WaitForWrites(); err != nil {
		return t, err
	}
	h.growth.Lock() // so that no capture is declared
	defer h.growth.Unlock()
	h.Read(func(View) { err = h.checkExport(x) })
	if err != nil {
		return t, err
	}
	defer h.calls.Unrelax(h.calls.Relax())
	t.Device, t.Offset, t.Size = h.info.UUID, int64(x.Ptr-base), x.Size
	t.Handle, err = h.calls.ExportMemory(base)
	return t, Failed("cualloc: exporting a buffer", err)
}

// checkExport needs mu.
func (h *Heap) checkExport(x Handle) error {
	if !x.live() {
		return x.errStale()
	}
	h.noticeEnds()
	c, where := CacheOf(x.real().block), "are not from such a pool"
	switch traits := c.Policy.Traits(); {
	case c.Arena.Shared && traits.Exportable && h.capturing():
		return errorf(ErrCapture, "a buffer cannot be exported now")
	case c.Arena.Shared && traits.Exportable:
		return nil
	case traits.OnHost:
		where = "have overflowed to the host"
	case c.Growable != nil:
		where = "are a growable buffer's"
	case traits.Moves:
		where = "lie on pages"
	}
	return fmt.Errorf("cualloc: only buffers from NewPool(label, allocator.Segments) can be exported, and %v %s: %w", x, where, errors.ErrUnsupported)
}

// holdForImporters is for the free of a Leased block. It returns how often it will be settled, and needs mu.
func (h *Heap) holdForImporters(b *Block) int {
	if !h.leases.Withdraw(b) {
		return 0
	}
	h.leases.bytes += b.Size()
	return 1
}

// pollLeases needs mu.
func (h *Heap) pollLeases(looks int) {
	for _, b := range h.leases.Poll(looks) {
		h.leases.bytes -= b.Size()
		h.settle(b)
	}
}

// LeasedBlocks yields the pending blocks that other processes have open.
func (v View) LeasedBlocks(yield func(*Block) bool) { v.h.leases.Lasting(yield) }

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
	defer h.calls.Unrelax(h.calls.Relax())
	base, err := h.calls.OpenMemory(handle)
	return base, Failed("cualloc: importing a buffer", err)
}

// CloseMemory waits for the device, and undoes one OpenMemory.
func (h *Heap) CloseMemory(base cudaext.Ptr) error {
	h.waits.Lock()
	defer h.waits.Unlock()
	var capturing bool
	h.Read(func(View) { capturing = h.askAll() })
	if capturing {
		return errorf(ErrCapture, "closing an imported buffer would wait for the device")
	}
	return Failed("cualloc: closing an imported buffer", h.calls.CloseMemory(base))
}
