// Package cumem has cuMemAlloc and cuMemFree on top of an allocator, for any binding of CUDA. It
// needs no cgo. Code that is correct with the driver's calls stays correct with these:
//
//	memory := cumem.New(a)
//	p, err := memory.MemAlloc(n)
//	err = memory.MemFree(p)
//
// # Design
//
// Such calls name no stream, so a block is handed out only when no queued work can touch it.
// All blocks belong to one stream of the allocator's that never gets work, and a block returns to
// that stream's cache only after a wait or behind an event. Pages that move in from another stream
// leave a wait on the idle one, which MemAlloc sits out. Closing a scope waits for nothing, so
// no scope may free these blocks.
package cumem

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/optional"
)

// Memory replaces the driver's calls. It is safe for any number of goroutines, which need
// neither a locked thread nor a current context. It needs no closing.
type Memory struct {
	from    allocator.Source // nil for the default
	settled atomic.Int64     // page moves that the idle stream is known not to wait for
}

// New returns the calls for an allocator, a pool or a scope. With nil they use allocator.Default(0).
// The allocator's device must be on the context in which the memory is used, since that is the one
// that MemFree waits for. For a context other than the primary one, see [cudaext.Adopt].
//
// A scope gives the memory its label and its quota. Closing the scope frees none of it.
func New(from allocator.Source) *Memory { return &Memory{from: from} }

func (m *Memory) source() (allocator.Source, error) {
	if m.from == nil {
		return allocator.Default(0)
	}
	if m.from.Owner() == nil {
		return nil, errors.New("cualloc: cumem.New was given a nil pointer")
	}
	return m.from, nil
}

// MemAlloc is cuMemAlloc from the cache. The memory is not cleared, and may be used on any stream
// at once: once the allocator uses pages, MemAlloc waits for the work of any stream that it takes
// pages from. If there is no room, the error is an [*allocator.OOMError] and matches
// [cudaext.ErrOutOfMemory]. A size below 1 gives [cudaext.ErrInvalidValue].
func (m *Memory) MemAlloc(size int64) (cudaext.Ptr, error) {
	if size <= 0 {
		return 0, fmt.Errorf("%w: %d bytes: %w", allocator.ErrSize, size, cudaext.ErrInvalidValue)
	}
	from, err := m.source()
	if err != nil {
		return 0, err
	}
	a := from.Owner()
	stream, err := bridge.IdleStream(a)
	if err != nil {
		return 0, err
	}
	idle := stream.(allocator.Stream)
	buf, err := from.Alloc(size, idle)
	if err != nil {
		return 0, err
	}
	if _, plain := from.(*allocator.Allocator); !plain {
		if err := bridge.Keep(buf); err != nil {
			return 0, fmt.Errorf("%w: the scope closed during the call: %w", allocator.ErrClosed, err)
		}
	}
	if err := m.settle(a, idle); err != nil {
		return 0, errors.Join(fmt.Errorf("cualloc: waiting for moved pages: %w", err), buf.Free())
	}
	return buf.Ptr(), nil
}

// settle waits for the streams that lent pages to the idle stream. A cache hit
// needs this too, since another goroutine's miss may have brought its pages. A move
// is counted after its wait is queued and before its pages can be handed out.
func (m *Memory) settle(a *allocator.Allocator, idle allocator.Stream) error {
	moved := bridge.PagesMoved(a)
	if moved == m.settled.Load() {
		return nil
	}
	calls := optional.Of(a.Device())
	defer calls.Unrelax(calls.Relax()) // so as not to ruin a graph capture
	if err := a.Device().SynchronizeStream(idle.Handle()); err != nil {
		return err
	}
	m.settled.Store(moved) // overwriting a later count costs only another wait
	return nil
}

// MemFree is cuMemFree into the cache. It waits for all work in the context, as callers of
// cuMemFree expect, and frees nothing if that fails. Freeing 0 does nothing. An address that starts
// no live buffer gives [cudaext.ErrInvalidValue]. As with the driver, one that was freed and has been
// handed out again cannot be told from the new buffer.
//
// The wait would ruin any graph capture. During one that the allocator knows of, MemFree gives
// [allocator.ErrCapture] instead. Use MemFreeAsync where there may be one.
func (m *Memory) MemFree(p cudaext.Ptr) error {
	if p == 0 {
		return nil
	}
	a, buf, err := m.lookup(p)
	if err != nil {
		return err
	}
	if err := bridge.WaitForDevice(a); err != nil {
		return fmt.Errorf("cualloc: MemFree leaves %v live: %w", buf, err)
	}
	return buf.Free()
}

// MemFreeAsync is MemFree without the wait. The memory is reused once the work now queued on stream
// has completed, so every use of it must be on that stream or ordered before this point of it.
// Handle 0 is the legacy stream, and the per-thread stream is refused.
//
// The stream is adopted, and may be destroyed afterwards. Drivers before CUDA 12.0 need it
// retired first; see [allocator.Allocator.AdoptStream].
func (m *Memory) MemFreeAsync(p cudaext.Ptr, stream cudaext.Stream) error {
	if p == 0 {
		return nil
	}
	a, buf, err := m.lookup(p)
	if err != nil {
		return err
	}
	s, err := a.AdoptStream(stream)
	if err != nil {
		return err
	}
	if err := buf.RecordStream(s); err != nil {
		return err
	}
	return buf.Free()
}

func (m *Memory) lookup(p cudaext.Ptr) (*allocator.Allocator, allocator.Buffer, error) {
	from, err := m.source()
	if err != nil {
		return nil, allocator.Buffer{}, err
	}
	buf, err := from.Owner().Lookup(p)
	if errors.Is(err, allocator.ErrNotLive) {
		err = fmt.Errorf("%w: %w", err, cudaext.ErrInvalidValue)
	}
	return from.Owner(), buf, err
}
