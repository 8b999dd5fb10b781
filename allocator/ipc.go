package allocator

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/ticket"
	"github.com/cualloc/cualloc/internal/lease"
)

// ErrImport is what [Allocator.Import] returns for bytes that are damaged or not meant for it,
// and for a buffer that its exporter has freed.
var ErrImport = errors.New("cualloc: cannot import the buffer")

// Export returns bytes with which another process opens the buffer or slice, by
// [Allocator.Import]. It first waits for the buffer's stream and those recorded on it, so the
// importer sees what they wrote. Nothing orders the later work of the two processes.
//
// The buffer must come from a [Pool] of [Segments], or the error wraps [errors.ErrUnsupported].
// The driver opens whole segments, so an importer can reach the pool's other buffers too.
//
// Keep the buffer until it has been imported. Once freed, it is neither reused nor released
// until every importer has closed it or ended.
func (b Buffer) Export() ([]byte, error) {
	t, err := b.x.Export()
	if err != nil {
		return nil, err
	}
	return t.Encode(), nil
}

// Imported is a buffer of another process. It counts toward that one's limits and
// counters, and toward none here.
type Imported struct {
	a    *Allocator
	ptr  cudaext.Ptr
	size int64

	mu    sync.Mutex
	base  cudaext.Ptr // of its segment; 0 once closed
	lease lease.ID    // held until after that, and then 0
}

// Import opens the bytes that [Buffer.Export] gave in another process, on the same GPU. Any
// number may be open at once, also of one segment or buffer, and each must be closed. A
// simulated device stands for both processes, and opens its own exports.
//
// The memory counts toward the exporter's limits and metrics only.
func (a *Allocator) Import(data []byte) (*Imported, error) {
	t, err := ticket.Decode(data)
	switch info := a.device.Info(); {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrImport, err)
	case t.Size == 0:
		return &Imported{}, nil
	case t.Device != info.UUID:
		return nil, fmt.Errorf("%w: it is on device %q, and this allocator is for %q", ErrImport, t.Device, info.UUID)
	case t.Local && !info.Simulated:
		return nil, fmt.Errorf("%w: this process exported it, and can use the Buffer itself", ErrImport)
	}
	// First the lease, so that the exporter cannot release the segment while it is being opened.
	switch err := lease.Hold(t.Lease); {
	case errors.Is(err, lease.ErrNotOffered):
		return nil, fmt.Errorf("%w: its exporter has freed it or ended, or is in a container with another /dev/shm", ErrImport)
	case err != nil:
		return nil, fmt.Errorf("cualloc: importing a buffer: %w", err)
	}
	var base cudaext.Ptr
	err = a.RetryForeign(nil, func() (err error) {
		base, err = a.heap.OpenMemory(t.Handle)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, lease.Release(t.Lease))
	}
	return &Imported{a: a, ptr: base.Add(t.Offset), size: t.Size, base: base, lease: t.Lease}, nil
}

// Ptr returns the buffer's address in this process, which is valid until Close.
func (m *Imported) Ptr() cudaext.Ptr { return m.ptr }

// Len returns the buffer's size in bytes.
func (m *Imported) Len() int64 { return m.size }

// Close waits for this process's work on the device, and gives up the buffer. After a failure,
// as during a capture, the exporter still keeps it. Closing again does nothing, and closing
// after the allocator is allowed.
func (m *Imported) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.base != 0 {
		if err := m.a.heap.CloseMemory(m.base); err != nil {
			return err
		}
		m.base = 0
	}
	if m.lease != 0 {
		if err := lease.Release(m.lease); err != nil {
			return fmt.Errorf("cualloc: closing an imported buffer: %w", err)
		}
		m.lease = 0
	}
	return nil
}
