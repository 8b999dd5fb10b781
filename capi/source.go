//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
)

// source is the allocator, or the scope, behind a set of callbacks.
type source struct {
	allocator *allocator.Allocator
	scope     *allocator.Scope // may be nil
	// ofScope maps an address to its allocator.Buffer, for a scope. Closing that frees them, and
	// the library's own free must then not hit the address's next owner.
	ofScope sync.Map

	traceMu   sync.Mutex
	traceFile *os.File // of cualloc_start_trace
}

func newSource(a *allocator.Allocator, scope *allocator.Scope) *source {
	C.cualloc_note_device(C.bool(a.Device().Info().Simulated))
	return &source{allocator: a, scope: scope}
}

// callerStream is a stream that C named, with what cualloc_identify said of it.
type callerStream struct {
	handle cudaext.Stream
	id     uint64
}

// ownStream is CUALLOC_OWN_STREAM.
const ownStream = ^cudaext.Stream(0)

func (s *source) resolve(stream callerStream) (allocator.Stream, error) {
	switch stream.handle {
	case 0, cudaext.LegacyStream:
		return allocator.Stream{}, nil
	case ownStream:
		return allocator.Stream{}, fmt.Errorf("%w: CUALLOC_OWN_STREAM is only for a free", allocator.ErrStream)
	}
	if stream.handle == cudaext.PerThreadStream && stream.id == C.STREAM_UNKNOWN {
		var err error
		if stream.id, err = s.identifyPerThread(); err != nil {
			return allocator.Stream{}, fmt.Errorf("cualloc: the per-thread stream: %w", err)
		}
	}
	capturing := stream.id == C.STREAM_CAPTURING
	if stream.id == C.STREAM_UNKNOWN {
		graphs, err := s.allocator.Device().Graphs()
		if err == nil {
			capturing, err = graphs.IsCapturing(stream.handle)
		}
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return allocator.Stream{}, fmt.Errorf("cualloc: stream %#x: %w", uintptr(stream.handle), err)
		}
	}
	if capturing {
		return allocator.Stream{}, fmt.Errorf("%w: stream %#x is being captured, and its graph would keep an address that the cache reuses; "+
			"allocate before the capture and free after the graph's last launch, or run without CUDA graphs", allocator.ErrCapture, uintptr(stream.handle))
	}
	return s.allocator.ForeignStream(stream.handle, stream.id)
}

// identifyPerThread asks again, where C did before the device was open or with no context. This is
// still the caller's thread. Within resolve, its closure would cost every call a heap allocation.
func (s *source) identifyPerThread() (id uint64, err error) {
	err = s.allocator.Device().Do(func() error {
		id = uint64(C.cualloc_identify_per_thread())
		return nil
	})
	return id, err
}

func (s *source) alloc(size uint64, on callerStream) (allocator.Buffer, error) {
	stream, err := s.resolve(on)
	switch {
	case err != nil:
		return allocator.Buffer{}, err
	case size > math.MaxInt64:
		return allocator.Buffer{}, fmt.Errorf("%w: %d bytes, which may be a negative number", allocator.ErrSize, size)
	case s.scope != nil:
		buf, err := s.scope.Alloc(int64(size), stream)
		if err == nil {
			s.ofScope.Store(buf.Ptr(), buf)
		}
		return buf, err
	}
	return s.allocator.Alloc(int64(size), stream)
}

// unrecorded holds the live buffers that are used on a stream that could not be recorded.
var unrecorded struct {
	count   atomic.Int64
	buffers sync.Map
}

// record notes a use of buf. If it fails, the buffer's free waits for every device.
func (s *source) record(buf allocator.Buffer, on callerStream) error {
	stream, err := s.resolve(on)
	if err == nil && on.handle > cudaext.PerThreadStream {
		err = s.checkDevice(on.handle)
	}
	if err == nil {
		err = buf.RecordStream(stream)
	}
	if err != nil && buf.Live() {
		if _, known := unrecorded.buffers.LoadOrStore(buf, nil); !known {
			unrecorded.count.Add(1)
		}
	}
	return err
}

// checkDevice refuses a stream of another device, which PyTorch's own allocator can record. It
// would refuse our event only at the free, too late to wait for its work.
func (s *source) checkDevice(stream cudaext.Stream) error {
	dev := s.allocator.Device()
	for other := range inUse {
		if other.allocator.Device().Info().Ordinal == dev.Info().Ordinal {
			continue
		}
		event, err := dev.CreateEvent()
		if err != nil {
			return fmt.Errorf("cualloc: creating an event: %w", err)
		}
		if err = dev.RecordEvent(event, stream); err != nil {
			err = fmt.Errorf("%w: %#x may be another device's, so the buffer's free will wait for every device: %w", allocator.ErrStream, uintptr(stream), err)
		}
		return errors.Join(err, dev.DestroyEvent(event))
	}
	return nil
}

func (s *source) waitForDevices() error {
	err := s.allocator.Device().Synchronize()
	for other := range inUse {
		if other.allocator != s.allocator {
			err = errors.Join(err, other.allocator.Device().Synchronize())
		}
	}
	return err
}

func (s *source) free(ptr cudaext.Ptr, on callerStream) error {
	if s.scope == nil {
		return s.freeAddress(ptr, on)
	}
	entry, known := s.ofScope.Load(ptr)
	if !known {
		return s.freeAddress(ptr, on)
	}
	var err error
	buf := entry.(allocator.Buffer)
	if buf.Live() {
		err = s.freeAddress(ptr, on)
	} else {
		err = fmt.Errorf("%w: %v was already freed, as by closing its scope", allocator.ErrNotLive, buf)
	}
	if !buf.Live() {
		s.ofScope.CompareAndDelete(ptr, entry)
	}
	return err
}

func (s *source) freeAddress(ptr cudaext.Ptr, on callerStream) error {
	if unrecorded.count.Load() > 0 {
		return s.freeWithCare(ptr, on)
	}
	if on.handle == ownStream {
		return s.allocator.FreePtr(ptr)
	}
	stream, err := s.resolve(on)
	if err != nil {
		return s.freeWithCare(ptr, on)
	}
	return bridge.FreePtrOn(s.allocator, ptr, stream)
}

// freeWithCare is free for a buffer that may have a use that could not be recorded.
func (s *source) freeWithCare(ptr cudaext.Ptr, on callerStream) error {
	buf, err := s.allocator.Lookup(ptr)
	if err != nil {
		return err
	}
	if on.handle != ownStream {
		if err = s.record(buf, on); errors.Is(err, allocator.ErrCapture) {
			return err
		}
	}
	if _, found := unrecorded.buffers.Load(buf); found {
		if failure := s.waitForDevices(); failure != nil {
			return errors.Join(err, fmt.Errorf("cualloc: %v stays live, since waiting for its work failed: %w", buf, failure))
		}
		if _, found := unrecorded.buffers.LoadAndDelete(buf); found {
			unrecorded.count.Add(-1)
		}
	}
	return errors.Join(err, buf.Free())
}
