package cudaext

import (
	"math"
	"runtime"
	"unsafe"
)

// The methods of gpuInner here serve internal/optional, on the allocator's fast paths.

// captureInfo is what cuStreamGetCaptureInfo writes. Only an active capture has an id and a graph.
type captureInfo struct {
	status int32
	id     uint64
	graph  graphTemplate
}

func (g gpuInner) CaptureID(s Stream) (uint64, error) {
	info, err := g.device.captureInfo(s)
	switch {
	case err != nil, info.status == captureStatusNone:
		return 0, err
	case info.status != captureStatusActive:
		return math.MaxUint64, nil
	}
	return info.id + 1, nil // the header does not rule out an id of 0
}

func (d *gpu) captureInfo(s Stream) (captureInfo, error) {
	if s <= LegacyStream || cuStreamGetCaptureInfo.addr == 0 {
		return captureInfo{}, nil
	}
	out := frames.Get().(*frame)
	defer frames.Put(out)
	info := &out.capture
	args := [...]uintptr{uintptr(s), uintptr(unsafe.Pointer(&info.status)), uintptr(unsafe.Pointer(&info.id)), uintptr(unsafe.Pointer(&info.graph)), 0, 0}
	if s == PerThreadStream { // it names a stream of the current context
		err := d.run(cuStreamGetCaptureInfo, args[:]...)
		return *info, err
	}
	r, err := d.runOnHandles(&d.captureNeedsContext, cuStreamGetCaptureInfo, args[:]...)
	if err != nil {
		return captureInfo{}, err
	}
	return *info, cuStreamGetCaptureInfo.wrap(r)
}

func (gpuInner) Relax() (previous int32) {
	runtime.LockOSThread()
	return exchangeCaptureMode(captureModeRelaxed)
}

func (gpuInner) Unrelax(previous int32) {
	if previous != captureModeRelaxed {
		exchangeCaptureMode(previous)
	}
	runtime.UnlockOSThread()
}

// exchangeCaptureMode returns the thread's mode so far, or mode itself if the driver refuses.
func exchangeCaptureMode(mode int32) int32 {
	f := frames.Get().(*frame)
	defer frames.Put(f)
	f.mode = mode
	if f.result(cuThreadExchangeStreamCaptureMode, uintptr(unsafe.Pointer(&f.mode))) != success {
		return mode
	}
	return f.mode
}
