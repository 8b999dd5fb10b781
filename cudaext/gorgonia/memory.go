//go:build cgo && gorgonia

package gorgonia

import (
	"errors"
	"fmt"

	"gorgonia.org/cu"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/cumem"
	"github.com/cualloc/cualloc/cudaext"
)

// Memory replaces cu.MemAlloc and cu.MemFree. It is a [cumem.Memory] with cu's types, and its
// errors match cu's values under errors.Is.
type Memory struct {
	allocator *allocator.Allocator
	memory    *cumem.Memory
}

// NewMemory returns the replacements on an allocator, a pool or a scope, whose device must be on
// the context in which the memory will be used. With nil they use [allocator.Default] for the
// calling thread's context, which must be its GPU's primary one.
func NewMemory(from allocator.Source) (_ *Memory, err error) {
	if from == nil {
		if from, err = currentDefault(); err != nil {
			return nil, err
		}
	}
	if from.Owner() == nil {
		return nil, errors.New("cualloc: NewMemory was given a nil pointer")
	}
	if _, err := from.Alloc(0, allocator.Stream{}); err != nil {
		return nil, err
	}
	return &Memory{from.Owner(), cumem.New(from)}, nil
}

// currentDefault refuses any other context, since MemFree would wait for the wrong one.
func currentDefault() (*allocator.Allocator, error) {
	theirs, noContext := cu.CurrentContext()
	ordinal, noDevice := cu.CurrentDevice()
	if err := errors.Join(fromCu("cu.CurrentContext", noContext), fromCu("cu.CurrentDevice", noDevice)); err != nil {
		return nil, fmt.Errorf("cualloc: NewMemory(nil) needs a current context: %w", err)
	}
	a, err := allocator.Default(int(ordinal))
	if err != nil {
		return nil, err
	}
	return a, a.Device().Do(func() error {
		ours, err := cu.CurrentContext()
		if err == nil && (ours != theirs || a.Device().Info().Simulated) {
			return fmt.Errorf("cualloc: the default allocator is not on the current context; make one on gorgonia.NewDevice(context): %w", cudaext.ErrInvalidContext)
		}
		return fromCu("cu.CurrentContext", err)
	})
}

// MemAlloc is [cumem.Memory.MemAlloc].
func (m *Memory) MemAlloc(bytesize int64) (cu.DevicePtr, error) {
	p, err := m.memory.MemAlloc(bytesize)
	return DevicePtr(p), err
}

// MemFree is [cumem.Memory.MemFree]. Its wait does not cover calls that a cu.BatchedContext
// still holds, so flush those first.
func (m *Memory) MemFree(dptr cu.DevicePtr) error { return m.memory.MemFree(Ptr(dptr)) }

// MemFreeAsync is [cumem.Memory.MemFreeAsync]. Destroy such a stream with DestroyStream.
// As for MemFree, flush a cu.BatchedContext first.
func (m *Memory) MemFreeAsync(dptr cu.DevicePtr, stream cu.Stream) error {
	return m.memory.MemFreeAsync(Ptr(dptr), Handle(stream))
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
