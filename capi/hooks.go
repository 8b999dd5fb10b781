//go:build cgo && linux

package capi

// #include "internal.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cualloc/cualloc/allocator"
)

// Hooks is C callbacks that allocate from one allocator or scope. It is safe for any number
// of goroutines and threads.
type Hooks struct {
	source  *source
	key     key
	handler *C.cualloc_mem_handler // never freed, so that a late call fails and does not crash
}

// New returns callbacks for an allocator, a pool or a scope, or with nil for allocator.Default(0).
// With an allocator, scope may be one of its scopes, which is then used. A scope's label and quota
// cover what the library allocates.
func New(from allocator.Source, scope *allocator.Scope) (*Hooks, error) {
	a, scope, err := chooseSource(from, scope)
	if err != nil {
		return nil, err
	}
	h := &Hooks{source: newSource(a, scope), key: firstHooksKey + key(hooksMade.Add(1))}
	h.handler = (*C.cualloc_mem_handler)(C.malloc(C.sizeof_cualloc_mem_handler))
	C.cualloc_fill_mem_handler(h.handler, C.uintptr_t(h.key))
	byKey.Store(h.key, h.source)
	return h, nil
}

// chooseSource returns the allocator, and the scope to allocate in or nil.
func chooseSource(from allocator.Source, scope *allocator.Scope) (_ *allocator.Allocator, _ *allocator.Scope, err error) {
	if from == nil {
		if from, err = allocator.Default(0); err != nil {
			return nil, nil, err
		}
	}
	a := from.Owner()
	switch {
	case a == nil:
		return nil, nil, errors.New("cualloc: the allocator is nil")
	case from != a && scope != nil:
		return nil, nil, errors.New("cualloc: a scope can be given only together with an allocator")
	case from != a:
		if scope, _ = from.(*allocator.Scope); scope == nil {
			scope = from.Scope("")
		}
	case scope != nil && scope.Owner() != a:
		return nil, nil, fmt.Errorf("%w: the scope", allocator.ErrForeign)
	}
	return a, scope, nil
}

// MemHandler returns a cualloc_mem_handler in C memory: the struct that cuDSS and cuQuantum take.
func (h *Hooks) MemHandler() unsafe.Pointer { return unsafe.Pointer(h.handler) }

// Functions is the addresses of the functions in cualloc.h that have these names.
type Functions struct {
	Malloc, Free, RecordStream, EmptyCache, LastStatus, LastError unsafe.Pointer
}

// Install makes the functions of cualloc.h use h for its device, until Close, and returns the
// main ones. It fails if they already have another allocator or scope for that device.
func (h *Hooks) Install() (Functions, error) {
	opening.Lock()
	defer opening.Unlock()
	if _, err := find(h.key); err != nil {
		return Functions{}, err
	}
	ordinal := h.source.ordinal
	present, err := find(key(ordinal))
	if err != nil {
		return Functions{}, err
	}
	if present != nil && present != h.source {
		return Functions{}, fmt.Errorf("cualloc: cualloc_malloc already has an allocator for device %d", ordinal)
	}
	devices[ordinal].Store(h.source)
	return Functions{
		C.cualloc_malloc, C.cualloc_free, C.cualloc_record_stream, C.cualloc_empty_cache,
		C.cualloc_last_status, C.cualloc_last_error,
	}, nil
}

// Close undoes Install and makes the handler's callbacks fail, so call it once the library has
// freed its memory. It frees nothing, and leaves the allocator and the scope open. Closing
// again does nothing.
func (h *Hooks) Close() {
	h.source.relay.retire()
	opening.Lock()
	defer opening.Unlock()
	byKey.Delete(h.key)
	for i := range devices {
		devices[i].CompareAndSwap(h.source, nil)
	}
}
