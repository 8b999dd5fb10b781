package allocator

import (
	"errors"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/fault"
)

// TryAlloc is Alloc with no recovery: it looks in the cache, asks the driver, and
// otherwise reports false. It releases nothing, waits for no work and counts no
// failure, so it suits trying workspace sizes from the largest down.
func (a *Allocator) TryAlloc(size int64, stream Stream) (buf Buffer, ok bool, err error) {
	return a.try(size, stream, nil)
}

func (a *Allocator) try(size int64, stream Stream, scope *heap.Scope) (Buffer, bool, error) {
	x, err := a.heap.Try(a.heap.Spec(size, stream.s, scope))
	if _, over := errors.AsType[*heap.QuotaError](err); over || errors.Is(err, heap.ErrNoRoom) {
		return Buffer{}, false, nil
	}
	if err == nil {
		x, err = a.heap.Prepare(x)
	}
	return Buffer{x}, err == nil, err
}

// Prefill leaves stream's cache with room for buffers of these sizes at once, asked
// for in this order, so that the first requests make no driver call and others cannot
// take the memory. It allocates and frees them, which the counters show. It never overflows to the host.
func (a *Allocator) Prefill(stream Stream, sizes ...int64) error {
	// Best fit may place them otherwise once all segments exist, and miss again.
	const mostPasses = 8
	for pass := range mostPasses {
		misses := a.heap.Stats().Misses
		fitted, err := a.allocAndFree(stream, sizes, pass == 0)
		if err != nil || !fitted || a.heap.Settings().NoCaching || a.heap.Stats().Misses == misses {
			return err
		}
	}
	return nil
}

// allocAndFree allocates all sizes at once, and frees them.
func (a *Allocator) allocAndFree(stream Stream, sizes []int64, withRecovery bool) (fitted bool, err error) {
	scope := a.Scope("prefill")
	scope.scope.OnDevice = true
	defer func() { err = errors.Join(err, scope.Close()) }()
	for _, size := range sizes {
		if withRecovery {
			_, err = scope.Alloc(size, stream)
			fitted = err == nil
		} else {
			_, fitted, err = scope.TryAlloc(size, stream)
		}
		if !fitted {
			break
		}
	}
	return fitted, err
}

// RetryForeign runs a call into another library, such as creating a cuBLAS handle.
// If that runs out of memory, RetryForeign empties the cache and runs it again; if
// it still does, once more after the pressure callbacks and a collection. It returns
// the call's last error.
//
// isOOM recognises the library's error. If it is nil, the error must match
// cudaext.ErrOutOfMemory. A sticky fault is never retried.
func (a *Allocator) RetryForeign(isOOM func(error) bool, call func() error) error {
	if call == nil {
		return errors.New("cualloc: RetryForeign needs a call")
	}
	if isOOM == nil {
		isOOM = func(err error) bool { return errors.Is(err, cudaext.ErrOutOfMemory) }
	}
	err := call()
	for round := 0; round < 2 && err != nil && !fault.IsSticky(err) && isOOM(err); round++ {
		if round > 0 && !a.heap.FreeLive(0) {
			break
		}
		if failure := a.EmptyCache(); fault.IsSticky(failure) {
			return failure
		} else if failure != nil {
			return errors.Join(err, failure)
		}
		err = call()
	}
	return err
}
