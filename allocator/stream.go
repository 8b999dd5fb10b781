package allocator

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/optional"
)

// Stream is a CUDA stream that an allocator knows. The zero value is the legacy
// default stream, for every allocator. Streams can be compared with ==.
type Stream struct{ s *heap.Stream }

// Handle returns the raw handle, for kernel launches and libraries.
func (s Stream) Handle() cudaext.Stream {
	switch {
	case s.s == nil:
		return 0
	case s.s.PerThread():
		return cudaext.PerThreadStream
	}
	return s.s.Handle()
}

// ID returns a number that, unlike the handle, the allocator never reuses. The
// legacy stream's is 0.
func (s Stream) ID() int64 {
	if s.s == nil {
		return 0
	}
	return s.s.ID()
}

// NewStream creates a stream that is not ordered with the legacy stream.
// [Stream.Retire] or [Allocator.Close] destroys it.
func (a *Allocator) NewStream() (Stream, error) {
	var handle cudaext.Stream
	err := a.RetryForeign(nil, func() (err error) {
		handle, err = a.device.CreateStream()
		return err
	})
	if err != nil {
		return Stream{}, fmt.Errorf("cualloc: creating a stream: %w", err)
	}
	s, err := a.heap.OwnStream(handle)
	return Stream{s}, err
}

// AdoptStream returns the Stream for a handle of the device's context, the same
// one for as long as that stream exists. Handles 0 and 1 are the legacy stream. Handle 2
// names a different stream on each thread, and is refused since goroutines change threads.
//
// The caller still owns the stream, and may destroy it at any time but these: during a
// call that is given the Stream, before the free of a buffer recorded on it, and while a
// growable buffer made on it may yet grow. [Stream.Retire] first lifts the second rule, and
// passes the stream's cache on sooner. It is needed with drivers before CUDA 12.0, which
// cannot tell a new stream from an old one with the same handle.
func (a *Allocator) AdoptStream(handle cudaext.Stream) (Stream, error) {
	s, err := a.ForeignStream(handle, 0)
	if errors.Is(err, errors.ErrUnsupported) {
		return Stream{a.heap.AdoptStream(handle, 0)}, nil
	}
	return s, err
}

// ForeignStream is AdoptStream for a callback from C, which gets a handle with every call
// and never learns that a stream has gone. id is what cuStreamGetId has just returned for
// the handle; then a known stream costs neither a driver call nor a lock. With an id of 0
// it asks the driver, and fails with [errors.ErrUnsupported] before CUDA 12.0.
//
// Handle 2 needs an id, and is then the stream of the calling thread, which must be the one that asked for it.
func (a *Allocator) ForeignStream(handle cudaext.Stream, id uint64) (Stream, error) {
	switch {
	case handle <= cudaext.LegacyStream:
		return Stream{}, nil
	case id != 0:
		if s := a.heap.RecentStream(handle, id); s != nil {
			return Stream{s}, nil
		}
	case handle == cudaext.PerThreadStream:
		return Stream{}, fmt.Errorf("%w: the per-thread stream changes as goroutines move between threads; create a stream instead", ErrStream)
	default:
		var err error
		id, err = optional.Of(a.device).StreamID(handle)
		if err != nil {
			return Stream{}, fmt.Errorf("%w: asking for the id of stream %#x: %w", ErrStream, uintptr(handle), err)
		}
	}
	return Stream{a.heap.AdoptStream(handle, id)}, nil
}

// Retire ends the allocator's use of the stream, and destroys it if NewStream made
// it. Queued work still runs, and Retire does not wait for it. Once it has
// completed, the stream's cache passes to other streams. Buffers allocated on the
// stream stay valid; any stream that uses them later must be recorded. Retiring a
// stream again does nothing. After [Allocator.Close] it does wait, to clear up.
func (s Stream) Retire() error {
	if s.s == nil {
		return fmt.Errorf("%w: the legacy stream cannot be retired", ErrStream)
	}
	return s.s.Retire()
}
