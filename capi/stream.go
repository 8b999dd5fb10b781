//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

// callerStream is a stream that C named, with what cualloc_identify said of it.
type callerStream struct {
	handle cudaext.Stream
	id     uint64
}

// ownStream is CUALLOC_OWN_STREAM.
const ownStream = ^cudaext.Stream(0)

// otherDeviceError is the ordinal of the device that a stream belongs to.
type otherDeviceError int

func (e otherDeviceError) Error() string {
	return fmt.Sprintf("%v: it belongs to another device, number %d", allocator.ErrStream, int(e))
}

// resolve takes a default stream to be that of the source's device.
func (s *source) resolve(stream callerStream) (allocator.Stream, error) {
	switch stream.handle {
	case 0, cudaext.LegacyStream:
		return allocator.Stream{}, nil
	case cudaext.PerThreadStream:
		return s.resolvePerThread(stream.id)
	case ownStream:
		return allocator.Stream{}, fmt.Errorf("%w: CUALLOC_OWN_STREAM is only for a free", allocator.ErrStream)
	}
	if stream.id == C.STREAM_CAPTURING {
		return s.resolveCaptured(stream.handle)
	}
	if known := &s.ownIDs[stream.id%uint64(len(s.ownIDs))]; stream.id == C.STREAM_UNKNOWN || known.Load() != stream.id {
		ordinal := int(C.cualloc_device_of(C.uintptr_t(stream.handle)))
		if ordinal >= 0 && ordinal != s.ordinal {
			return allocator.Stream{}, otherDeviceError(ordinal)
		}
		known.Store(stream.id)
	}
	return s.allocator.ForeignStream(stream.handle, stream.id)
}

// resolveCaptured leaves the capture to the allocator. Asking for the stream's device might ruin
// it, but only a stream of our own takes our event.
func (s *source) resolveCaptured(handle cudaext.Stream) (allocator.Stream, error) {
	dev := s.allocator.Device()
	event, err := dev.CreateEvent()
	if err != nil {
		return allocator.Stream{}, fmt.Errorf("cualloc: creating an event: %w", err)
	}
	refusal := dev.RecordEvent(event, handle)
	_ = dev.DestroyEvent(event) // the call can do without that
	if errors.Is(refusal, cudaext.ErrInvalidHandle) {
		return allocator.Stream{}, fmt.Errorf("%w: stream %#x of another device is being captured; allocate before the capture and free after the graph's last launch",
			allocator.ErrCapture, uintptr(handle))
	}
	return s.allocator.ForeignStream(handle, 0)
}

// errPerThreadCapture is since only its id tells whose such a stream is, and asking ruins a capture.
var errPerThreadCapture = fmt.Errorf("%w: the per-thread stream is being captured, and its graph would keep an address that the cache reuses; "+
	"capture on a created stream, or allocate before the capture and free after the graph's last launch", allocator.ErrCapture)

func (s *source) resolvePerThread(id uint64) (allocator.Stream, error) {
	var err error
	if id == C.STREAM_UNKNOWN {
		id, err = s.identifyPerThread()
	}
	switch {
	case err != nil:
		return allocator.Stream{}, fmt.Errorf("cualloc: the per-thread stream: %w", err)
	case id == C.STREAM_CAPTURING:
		return allocator.Stream{}, errPerThreadCapture
	}
	return s.allocator.ForeignStream(cudaext.PerThreadStream, id)
}

// identifyPerThread asks again, where C did before the device was open or with no context. This is
// still the caller's thread. Within its caller, the closure would cost every call a heap allocation.
func (s *source) identifyPerThread() (id uint64, err error) {
	err = s.allocator.Device().Do(func() error {
		id = uint64(C.cualloc_identify_per_thread())
		return nil
	})
	return id, err
}

// record notes a use of buf. If it fails, the buffer's free waits for every device.
func (s *source) record(buf allocator.Buffer, on callerStream) error {
	if on.handle <= cudaext.PerThreadStream {
		// The handle does not say whose default stream it is, and PyTorch does not make that device current.
		for other := range inUse {
			s.noteUse(buf, use{other.ordinal, 0})
		}
		s.noteUse(buf, use{int(C.cualloc_device_of(0)), 0})
	}
	stream, err := s.resolve(on)
	if ordinal, ok := errors.AsType[otherDeviceError](err); ok {
		s.noteUse(buf, use{int(ordinal), on.handle})
		return nil
	}
	if err == nil {
		err = buf.RecordStream(stream)
	}
	if err != nil && buf.Live() {
		addUse(buf, unknownUse)
	}
	return err
}

// noteUse notes u if it is on another device.
func (s *source) noteUse(buf allocator.Buffer, u use) {
	if u.ordinal >= 0 && u.ordinal != s.ordinal {
		addUse(buf, u)
	}
}
