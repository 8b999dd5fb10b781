package cudaext

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cualloc/cualloc/internal/seal"
)

var errClosed = fmt.Errorf("the device is closed: %w", ErrInvalidContext)

// gpu is a Device on the real driver.
type gpu struct {
	seal.Seal
	info    Info
	handle  deviceHandle
	context Context
	primary bool // we retained the context and must release it

	// holds counts the calls in progress, plus one until Close. The context is
	// released at zero, so never under a call.
	holds  atomic.Int64
	closed atomic.Bool

	hostWaits atomic.Uint64
	// The driver has refused such a call that was made without our context.
	queryNeedsContext, recordNeedsContext, captureNeedsContext atomic.Bool

	sharing sharing

	mu         sync.Mutex
	unreleased bool            // the driver refused to release the context
	templates  []graphTemplate // that the driver refused to destroy
	followers  []*follower     // closed before the driver was done with them
}

// Open returns the GPU with the given ordinal, on its primary context: the one
// that the CUDA runtime and libraries such as cuBLAS use. Where there is no GPU
// to use, the error wraps [ErrNoDriver], [ErrStubDriver], [ErrOldDriver] or
// [ErrNoDevice].
//
// If nobody else holds the primary context, Close destroys it and all memory in it.
func Open(ordinal int) (Device, error) {
	d, err := openPrimary(ordinal)
	if err != nil {
		return nil, fmt.Errorf("opening CUDA device %d: %w", ordinal, err)
	}
	return d, nil
}

// Adopt returns a device on a context that the caller made. The context must
// outlive the device, and Close leaves it alone.
func Adopt(context Context) (Device, error) {
	d, err := adoptContext(context)
	if err != nil {
		return nil, fmt.Errorf("adopting CUDA context %#x: %w", uintptr(context), err)
	}
	return d, nil
}

func openPrimary(ordinal int) (*gpu, error) {
	version, handles, err := listDevices()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= len(handles) {
		return nil, fmt.Errorf("%w: the driver sees %d, numbered from 0", ErrNoDevice, len(handles))
	}
	d := &gpu{handle: handles[ordinal], primary: true}
	d.Seal = seal.Around(gpuInner{d})
	if d.info, err = describe(d.handle, ordinal, version); err != nil {
		return nil, err
	}
	if err := cuDevicePrimaryCtxRetain.call(uintptr(unsafe.Pointer(&d.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	d.holds.Store(1)
	return d, nil
}

func adoptContext(context Context) (*gpu, error) {
	if context == 0 {
		return nil, fmt.Errorf("the handle is null: %w", ErrInvalidContext)
	}
	version, handles, err := listDevices()
	if err != nil {
		return nil, err
	}
	d := &gpu{context: context}
	d.Seal = seal.Around(gpuInner{d})
	d.holds.Store(1)
	if err := d.call(cuCtxGetDevice, uintptr(unsafe.Pointer(&d.handle))); err != nil {
		return nil, err
	}
	for ordinal, handle := range handles {
		if handle == d.handle {
			d.info, err = describe(handle, ordinal, version)
			return d, err
		}
	}
	return nil, errors.New("its device is not among those that the driver lists")
}

// listDevices returns the driver's version and its devices by ordinal.
func listDevices() (version int, handles []deviceHandle, err error) {
	if version, err = loadDriver(); err != nil {
		return 0, nil, err
	}
	var count int32
	if err := cuDeviceGetCount.call(uintptr(unsafe.Pointer(&count))); err != nil {
		return 0, nil, err
	}
	handles = make([]deviceHandle, count)
	for i := range handles {
		if err := cuDeviceGet.call(uintptr(unsafe.Pointer(&handles[i])), uintptr(i)); err != nil {
			return 0, nil, err
		}
	}
	return version, handles, nil
}

func describe(handle deviceHandle, ordinal, version int) (Info, error) {
	var (
		name  [256]byte
		uuid  [16]byte
		total int64
	)
	if err := cuDeviceGetName.call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(handle)); err != nil {
		return Info{}, err
	}
	if err := cuDeviceGetUUID.call(uintptr(unsafe.Pointer(&uuid)), uintptr(handle)); err != nil {
		return Info{}, err
	}
	if err := cuDeviceTotalMem.call(uintptr(unsafe.Pointer(&total)), uintptr(handle)); err != nil {
		return Info{}, err
	}
	text, _, _ := bytes.Cut(name[:], []byte{0})
	return Info{
		Name:          string(text),
		Ordinal:       ordinal,
		UUID:          fmt.Sprintf("GPU-%x-%x-%x-%x-%x", uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:]),
		TotalBytes:    total,
		DriverVersion: version,

		ComputeCapability: computeCapability(handle),
		Integrated:        isIntegrated(handle),
		SpillsToHost:      spillsToHost(handle),
	}, nil
}

func (d *gpu) Info() Info { return d.info }

func (d *gpu) Close() error {
	d.mu.Lock()
	unreleased, hasTemplates := d.unreleased, len(d.templates) > 0
	d.unreleased = false
	d.mu.Unlock()
	if hasTemplates {
		_ = d.Do(func() error { d.destroyTemplates(); return nil }) // the release matters more
	}
	d.retire()
	switch {
	case !d.closed.Swap(true):
		return d.drop()
	case unreleased:
		return d.release()
	}
	return nil
}

// hold keeps the context alive until drop. It fails once the device is closed.
func (d *gpu) hold() bool {
	for !d.closed.Load() {
		if n := d.holds.Load(); n > 0 && d.holds.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (d *gpu) drop() error {
	if d.holds.Add(-1) == 0 && d.primary {
		return d.release()
	}
	return nil
}

// release leaves a refused release to the next Close. A sticky error is no refusal: it
// may come from a release that took effect, and a second would take someone else's hold.
func (d *gpu) release() error {
	err := cuDevicePrimaryCtxRelease.call(uintptr(d.handle))
	if result, ok := errors.AsType[Result](err); ok && !result.Sticky() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unreleased = true
	}
	return err
}
