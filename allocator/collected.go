package allocator

import (
	"runtime"
	"weak"

	"github.com/cualloc/cualloc/internal/core/heap"
)

// Collected is a buffer that is freed once this pointer is unreachable. The Go
// collector cannot see device memory and so runs too seldom for it; the allocator
// runs it when memory is short.
//
// The *Collected keeps the memory, and so does a Buffer that it returned, but a raw
// pointer does not. So call runtime.KeepAlive on either after the last launch or copy
// that uses the pointer has been queued. The work need not have finished.
type Collected struct {
	keeper  heap.Keeper
	buffer  Buffer
	cleanup runtime.Cleanup
}

// Collected hands the buffer to the Go collector, at most once. It can still be
// freed earlier, by hand or by its scope.
func (b Buffer) Collected() (*Collected, error) {
	c := &Collected{buffer: b}
	if b == (Buffer{}) {
		return c, nil
	}
	handle := weak.Make(c)
	if err := b.x.MarkCollected(func() bool { return handle.Value() != nil }); err != nil {
		return nil, err
	}
	c.cleanup = runtime.AddCleanup(c, heap.Handle.FreeDropped, b.x)
	c.buffer = Buffer{c.keeper.Hold(b.x)}
	return c, nil
}

// Buffer returns the memory. It and its slices keep c reachable.
func (c *Collected) Buffer() Buffer { return c.buffer }

// Free frees the buffer now.
func (c *Collected) Free() error {
	defer runtime.KeepAlive(c) // or a collection could get there first
	c.cleanup.Stop()
	return c.buffer.Free()
}
