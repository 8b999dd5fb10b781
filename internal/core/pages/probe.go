package pages

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

func smallestPage(vm cudaext.VirtualMemory) int64 {
	return units.RoundUp(ledger.Granule, vm.Granularity())
}

// probe tries each virtual memory call, since some vGPU profiles advertise them and then
// refuse them. These calls are not counted.
func probe(h heap.Backend) (err error) {
	if h.Usage().Capturing {
		return fmt.Errorf("%w: the first one cannot be made now", heap.ErrCapture)
	}
	vm, err := h.Device().Device.VirtualMemory()
	if err != nil {
		return err
	}
	var undo []func() error
	var held int64
	defer func() {
		err = errors.Join(err, h.CleanUp(func() (int64, error) {
			for ; len(undo) > 0; undo = undo[:len(undo)-1] {
				if err := undo[len(undo)-1](); err != nil {
					return held, err
				}
			}
			return 0, nil
		}))
	}()

	size := smallestPage(vm)
	ptr, err := vm.Reserve(size)
	if err != nil {
		return heap.Failed("reserving addresses", err)
	}
	undo = append(undo, func() error { return heap.Failed("freeing addresses", vm.Unreserve(ptr, size)) })
	handle, err := vm.Create(size)
	if err != nil {
		return unlessBusy("creating a page", err)
	}
	held, undo = size, append(undo, func() error {
		err := vm.Release(handle)
		if err == nil {
			held = 0
		}
		return heap.Failed("releasing a page", err)
	})
	if err := vm.Map(ptr, size, handle); err != nil {
		return unlessBusy("mapping a page", err)
	}
	undo = append(undo, func() error { return heap.Failed("unmapping a page", vm.Unmap(ptr, size)) })
	return unlessBusy("setting access to a page", vm.SetAccess(ptr, size))
}

// unlessBusy drops the refusals of a device that is full just now, which say nothing against it.
func unlessBusy(doing string, err error) error {
	if errors.Is(err, cudaext.ErrOutOfMemory) || errors.Is(err, cudaext.ErrNotReady) {
		return nil
	}
	return heap.Failed(doing, err)
}
