package allocator

import (
	"sync/atomic"

	"github.com/cualloc/cualloc/internal/core/heap"
)

// idleStream is a stream that never gets work, for package cumem. An allocator has one at most,
// so that all its users share a cache.
type idleStream struct{ stream atomic.Pointer[heap.Stream] }

func (i *idleStream) get(a *Allocator) (Stream, error) {
	if s := i.stream.Load(); s != nil {
		return Stream{s}, nil
	}
	s, err := a.NewStream() // under no lock, since it may run the pressure callbacks
	if err != nil {
		return Stream{}, err
	}
	if i.stream.CompareAndSwap(nil, s.s) {
		return s, nil
	}
	return Stream{i.stream.Load()}, s.Retire()
}
