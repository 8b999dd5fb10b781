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
	ordinal   int
	// ofScope maps an address to its allocator.Buffer, for a scope. Closing that frees them, and
	// the library's own free must then not hit the address's next owner.
	ofScope sync.Map

	// ownIDs has the driver's ids of some streams that are known to be the device's.
	ownIDs [256]atomic.Uint64
	relay  relay

	traceMu   sync.Mutex
	traceFile *os.File // of cualloc_start_trace
}

func newSource(a *allocator.Allocator, scope *allocator.Scope) *source {
	C.cualloc_note_device(C.bool(a.Device().Info().Simulated))
	return &source{allocator: a, scope: scope, ordinal: a.Device().Info().Ordinal}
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
	if outside.count.Load() > 0 {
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

// freeWithCare is free for a buffer that may have uses that its allocator does not know of.
func (s *source) freeWithCare(ptr cudaext.Ptr, on callerStream) error {
	buf, err := s.allocator.Lookup(ptr)
	if err != nil {
		return err
	}
	if on.handle > cudaext.LegacyStream && on.handle != ownStream {
		err = s.record(buf, on)
	} else if on.handle != ownStream { // a free names its device, and so which legacy stream
		err = buf.RecordStream(allocator.Stream{})
	}
	if errors.Is(err, allocator.ErrCapture) {
		return err
	}
	if failure := s.allowForOutsideUses(buf); failure != nil {
		return errors.Join(err, fmt.Errorf("cualloc: %v stays live: %w", buf, failure))
	}
	return errors.Join(err, buf.Free())
}
