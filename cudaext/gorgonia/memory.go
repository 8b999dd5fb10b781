//go:build cgo && gorgonia

package gorgonia

import (
	"errors"
	"fmt"
	"sync/atomic"

	"gorgonia.org/cu"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
)

// Memory replaces cu.MemAlloc and cu.MemFree. It is safe for any number of
// goroutines, which need neither a locked thread nor a current context. It lives
// until its allocator is closed.
type Memory struct {
	allocator *allocator.Allocator
	idle      allocator.Stream // never gets work
	settled   atomic.Int64     // page moves that idle is known not to wait for
}

// NewMemory returns the replacements on a, whose device must be on the context
// in which the memory will be used.
func NewMemory(a *allocator.Allocator) (*Memory, error) {
	if a == nil {
		return nil, errors.New("cualloc: NewMemory needs an allocator")
	}
	idle, err := a.NewStream()
	if err != nil {
		return nil, err
	}
	return &Memory{allocator: a, idle: idle}, nil
}

// MemAlloc is cu.MemAlloc from the cache. The memory is not cleared, and may be
// used on any stream at once: once the allocator uses pages, MemAlloc waits for the
// work of any stream that it takes pages from. If there is no room, the error is an
// *allocator.OOMError and matches cu.OutOfMemory under errors.Is.
func (m *Memory) MemAlloc(bytesize int64) (cu.DevicePtr, error) {
	if bytesize <= 0 {
		return 0, fmt.Errorf("%w: %d bytes: %w", allocator.ErrSize, bytesize, cudaext.ErrInvalidValue)
	}
	buf, err := m.allocator.Alloc(bytesize, m.idle)
	if err != nil {
		return 0, err
	}
	if err := m.settle(); err != nil {
		return 0, errors.Join(fmt.Errorf("cualloc: waiting for moved pages: %w", err), buf.Free())
	}
	return DevicePtr(buf.Ptr()), nil
}

// settle waits for the streams that lent pages to the idle stream. A cache hit
// needs this too, since another goroutine's miss may have brought its pages. A move
// is counted after its wait is queued and before its pages can be handed out.
func (m *Memory) settle() error {
	moved := bridge.PagesMoved(m.allocator)
	if moved == m.settled.Load() {
		return nil
	}
	if err := m.waitForIdle(); err != nil {
		return err
	}
	m.settled.Store(moved) // overwriting a later count costs only another wait
	return nil
}

// waitForIdle is relaxed, so as not to ruin a graph capture.
func (m *Memory) waitForIdle() error {
	dev := m.allocator.Device()
	wait := func() error { return dev.SynchronizeStream(m.idle.Handle()) }
	if graphs, err := dev.Graphs(); err == nil {
		return graphs.Relaxed(wait)
	}
	return wait()
}

// MemFree is cu.MemFree into the cache. It waits for all work in the context, as
// ported code expects, and frees nothing if that fails. Freeing 0 does nothing.
// An address that starts no live buffer gives cu.InvalidValue, but one that was
// freed and has been handed out again cannot be told from the new buffer.
//
// The wait ruins any graph capture that is open in the context, on whatever
// goroutine and in whatever mode: use MemFreeAsync where there may be one. It does
// not cover calls that a cu.BatchedContext still holds, so flush those first.
func (m *Memory) MemFree(dptr cu.DevicePtr) error {
	if dptr == 0 {
		return nil
	}
	buf, err := m.lookup(dptr)
	if err != nil {
		return err
	}
	if err := m.allocator.Device().Synchronize(); err != nil {
		return fmt.Errorf("cualloc: waiting to free %v: %w", buf, err)
	}
	return buf.Free()
}

// MemFreeAsync is MemFree without the wait. The memory is reused once the work
// now queued on stream has completed, so every use of it must be on that stream
// or ordered before this point of it. Destroy such a stream with DestroyStream.
// As for MemFree, flush a cu.BatchedContext first.
func (m *Memory) MemFreeAsync(dptr cu.DevicePtr, stream cu.Stream) error {
	if dptr == 0 {
		return nil
	}
	buf, err := m.lookup(dptr)
	if err != nil {
		return err
	}
	s, err := m.allocator.AdoptStream(Handle(stream))
	if err != nil {
		return err
	}
	if err := buf.RecordStream(s); err != nil {
		return err
	}
	return buf.Free()
}

// DestroyStream is stream.Destroy for a stream that cu made. It first retires the
// stream from the allocator, since the driver reuses handles. After a failure the
// stream keeps its handle, so that the call can be repeated.
func (m *Memory) DestroyStream(stream *cu.Stream) error {
	if stream == nil {
		return fmt.Errorf("%w: nil", allocator.ErrStream)
	}
	s, err := m.allocator.AdoptStream(Handle(*stream))
	if err != nil {
		return err
	}
	if err := s.Retire(); err != nil {
		return err
	}
	doomed := *stream // cu clears the handle even when it fails
	err = within(m.allocator.Device(), func() error { return fromCu("cu.Stream.Destroy", doomed.Destroy()) })
	if err == nil {
		*stream = doomed
	}
	return err
}

func (m *Memory) lookup(dptr cu.DevicePtr) (allocator.Buffer, error) {
	buf, err := m.allocator.Lookup(Ptr(dptr))
	if errors.Is(err, allocator.ErrNotLive) {
		err = fmt.Errorf("%w: %w", err, cudaext.ErrInvalidValue)
	}
	return buf, err
}
