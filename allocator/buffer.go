package allocator

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
)

// Buffer is a handle to device memory: a small value, to be copied freely. Once
// any copy is freed all are stale, and stay so when the memory is reused. The zero
// value is the empty buffer, on which every call succeeds.
type Buffer struct{ x heap.Handle }

// Ptr returns the buffer's address, which is valid until the buffer is freed.
func (b Buffer) Ptr() cudaext.Ptr { return b.x.Ptr }

// Len returns the buffer's size in bytes, as requested.
func (b Buffer) Len() int64 { return b.x.Size }

// Uintptr is Ptr, as gorgonia's Memory interface wants it.
func (b Buffer) Uintptr() uintptr { return uintptr(b.x.Ptr) }

// MemSize is Len, as gorgonia's Memory interface wants it.
func (b Buffer) MemSize() uintptr { return uintptr(b.x.Size) }

// IsNativelyAccessible is false: the host cannot dereference device memory.
func (b Buffer) IsNativelyAccessible() bool { return false }

// String returns the size and address, and never touches the memory.
func (b Buffer) String() string { return b.x.String() }

// Slice returns length bytes from offset on. The slice lives as long as b, and
// cannot be freed by itself.
func (b Buffer) Slice(offset, length int64) (Buffer, error) {
	x, err := b.x.Slice(offset, length)
	return Buffer{x}, err
}

// Live reports whether the buffer has not been freed.
func (b Buffer) Live() bool { return b.x.Live() }

// Free returns the buffer to the cache without waiting for the device. Work that
// is already queued on its stream, or on one given to RecordStream, may still use
// it. If the driver fails, Free returns that error and the buffer is freed all the
// same, as it is with a [*GuardError] in debug mode.
func (b Buffer) Free() error { return b.x.Free() }

// RecordStream notes that the buffer is used on stream, so that Free holds its
// memory until the work queued there by then has completed. It does not order the
// two streams. For the buffer's own stream it does nothing. If the driver fails,
// RecordStream returns that error and the use is noted all the same.
func (b Buffer) RecordStream(stream Stream) error { return b.x.RecordStream(stream.s) }

// SetLabel names the buffer in reports, in place of its scope's label.
func (b Buffer) SetLabel(label string) error { return b.x.SetLabel(label) }

// Free is buf.Free for a buffer that must be this allocator's.
func (a *Allocator) Free(buf Buffer) error {
	if err := a.heap.CheckOwns(buf.x); err != nil {
		return err
	}
	return buf.Free()
}

// Lookup returns the live buffer that starts at ptr, or the empty buffer for 0.
// A pointer has no generation: if its buffer was freed and another now starts at
// the same address, Lookup cannot notice and returns that one.
//
// The first call builds an index that every later Alloc and Free keeps up.
func (a *Allocator) Lookup(ptr cudaext.Ptr) (Buffer, error) {
	x, err := a.heap.Lookup(ptr)
	return Buffer{x}, err
}

// FreePtr frees the buffer that [Allocator.Lookup] finds, for callers that hold
// only a pointer. It rejects an address that starts no live buffer, but cannot
// notice one that was freed and has been reused: it frees the new buffer.
func (a *Allocator) FreePtr(ptr cudaext.Ptr) error { return a.heap.FreePtr(ptr, nil, false) }
