package cudaext

import (
	"errors"
	"fmt"
	"unsafe"
)

// StreamID serves internal/optional.
func (g gpuInner) StreamID(s Stream) (id uint64, err error) {
	f, err := g.device.enter()
	if err != nil {
		return 0, err
	}
	defer g.device.leave(f)
	var status int32
	if cuStreamIsCapturing.addr != 0 {
		if err := cuStreamIsCapturing.call(uintptr(s), uintptr(unsafe.Pointer(&status))); err != nil {
			return 0, err
		}
	}
	if status == captureStatusNone {
		if err := g.device.checkOwn(s); err != nil {
			return 0, err
		}
	}
	if err := needSymbols("telling streams apart, from CUDA 12.0 on", cuStreamGetID); err != nil || status != captureStatusNone {
		return 0, err
	}
	err = cuStreamGetID.call(uintptr(s), uintptr(unsafe.Pointer(&id)))
	return id, err
}

// checkOwn refuses a stream of another context, which the driver would notice only when an event
// is recorded on it. A stream of a green context counts as one of the primary context, as the
// call of CUDA 12.5 tells; the older one does not answer for it.
func (d *gpu) checkOwn(s Stream) error {
	ask := cuStreamGetCtxOrParent
	if ask.addr == 0 {
		ask = cuStreamGetCtx
	}
	var context, green Context
	err := ask.call(uintptr(s), uintptr(unsafe.Pointer(&context)), uintptr(unsafe.Pointer(&green)))
	switch {
	case errors.Is(err, ErrNotSupported):
		return nil
	case err == nil && context != d.context:
		return fmt.Errorf("stream %#x belongs to another device or context: %w", uintptr(s), ErrInvalidHandle)
	}
	return err
}
