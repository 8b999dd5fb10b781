package allocator

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/ticket"
)

// ErrImport is what [Allocator.Import] returns for bytes that are damaged, or not meant for it.
var ErrImport = errors.New("cualloc: cannot import the buffer")

// Export returns bytes with which another process opens the buffer or slice, by
// [Allocator.Import]. They give access to its whole segment, so take buffers to share from a
// [Pool] of their own. Only [Segments] can be exported: for pages, a growable buffer or one
// that has overflowed, the error wraps [errors.ErrUnsupported].
//
// Keep the buffer until every importer has closed it. Otherwise they see whatever is
// allocated there next, and once the cache is emptied the result is undefined.
//
// Nothing orders the streams of two processes. Wait for the work that wrote the buffer
// before telling the other side to use it, and the same on the way back.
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

	mu   sync.Mutex
	base cudaext.Ptr // of its segment; 0 once closed
}

// Import opens the bytes that [Buffer.Export] gave in another process, on the same GPU. Any
// number may be open at once, also of one segment or buffer, and each must be closed. A
// simulated device stands for both processes, and opens its own exports.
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
	var base cudaext.Ptr
	err = a.RetryForeign(nil, func() (err error) {
		base, err = a.heap.OpenMemory(t.Handle)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Imported{a: a, ptr: base.Add(t.Offset), size: t.Size, base: base}, nil
}

// Ptr returns the buffer's address in this process, which is valid until Close.
func (m *Imported) Ptr() cudaext.Ptr { return m.ptr }

// Len returns the buffer's size in bytes.
func (m *Imported) Len() int64 { return m.size }

// Close waits for this process's work on the device, and gives up the buffer. Then the exporter
// may free it. After a failure, as during a capture, it is still open. Closing again does
// nothing, and closing after the allocator is allowed.
func (m *Imported) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.base != 0 {
		err = m.a.heap.CloseMemory(m.base)
		if err == nil {
			m.base = 0
		}
	}
	return err
}
