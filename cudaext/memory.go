package cudaext

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// checkSize keeps a negative size from reaching the driver as a huge one.
func checkSize(fn *symbol, size int64) error {
	if size < 0 {
		return fmt.Errorf("%s: negative size %d: %w", fn.name, size, ErrInvalidValue)
	}
	return nil
}

func (d *gpu) MemInfo() (free, total int64, err error) {
	err = d.call(cuMemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

func (d *gpu) Alloc(size int64) (Ptr, error) {
	if err := checkSize(cuMemAlloc, size); err != nil {
		return 0, err
	}
	var p Ptr
	if err := d.call(cuMemAlloc, uintptr(unsafe.Pointer(&p)), uintptr(size)); err != nil {
		return 0, err
	}
	return p, nil
}

func (d *gpu) Free(p Ptr) error {
	f, err := d.enter()
	if err != nil {
		return err
	}
	defer d.leave(f)
	defer d.hostWaits.Add(1)
	if err := cuCtxSynchronize.run(); err != nil {
		return err
	}
	return cuMemFree.run(uintptr(p))
}

func (d *gpu) CopyToDevice(dst Ptr, src []byte, s Stream) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	return d.copyAndWait(cuMemcpyHtoDAsync, uintptr(dst), pin(&pinner, src), len(src), s)
}

func (d *gpu) CopyToHost(dst []byte, src Ptr, s Stream) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	return d.copyAndWait(cuMemcpyDtoHAsync, pin(&pinner, dst), uintptr(src), len(dst), s)
}

// pin returns an address of b that stays valid across several driver calls.
func pin(pinner *runtime.Pinner, b []byte) uintptr {
	if len(b) == 0 {
		return 0
	}
	pinner.Pin(&b[0])
	return uintptr(unsafe.Pointer(&b[0]))
}

// copyAndWait waits in both directions. The driver is done with the host's
// bytes on return only if it stages them, which it does not promise for
// pageable memory and never does for page-locked memory.
func (d *gpu) copyAndWait(fn *symbol, dst, src uintptr, size int, s Stream) error {
	f, err := d.enter()
	if err != nil {
		return err
	}
	defer d.leave(f)
	if size == 0 {
		return nil
	}
	if err := fn.run(dst, src, uintptr(size), uintptr(s)); err != nil {
		return err
	}
	defer d.hostWaits.Add(1)
	err = cuStreamSynchronize.run(uintptr(s))
	if errors.Is(err, errCaptureUnsupported) {
		// A capture forbade the wait, but the copy may be queued and must not outlive this call.
		_ = relaxed(func() error { return cuStreamSynchronize.run(uintptr(s)) })
	}
	return err
}

func (d *gpu) Copy(dst, src Ptr, size int64, s Stream) error {
	if err := checkSize(cuMemcpyDtoDAsync, size); err != nil {
		return err
	}
	return d.run(cuMemcpyDtoDAsync, uintptr(dst), uintptr(src), uintptr(size), uintptr(s))
}

func (d *gpu) Fill(dst Ptr, value byte, size int64, s Stream) error {
	if err := checkSize(cuMemsetD8Async, size); err != nil {
		return err
	}
	return d.run(cuMemsetD8Async, uintptr(dst), uintptr(value), uintptr(size), uintptr(s))
}
