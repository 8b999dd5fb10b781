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

func (d *gpu) captureInfo(s Stream) (info captureInfo, err error) {
	if s <= LegacyStream || cuStreamGetCaptureInfo.addr == 0 {
		return captureInfo{}, nil
	}
	f := frames.Get().(*frame)
	out := &f.capture
	args := [...]uintptr{uintptr(s), uintptr(unsafe.Pointer(&out.status)), uintptr(unsafe.Pointer(&out.id)), uintptr(unsafe.Pointer(&out.graph)), 0, 0}
	r := success
	if s == PerThreadStream { // it names a stream of the current context
		err = d.run(cuStreamGetCaptureInfo, args[:]...)
	} else {
		r, err = d.runOnHandles(&d.captureNeedsContext, cuStreamGetCaptureInfo, args[:]...)
	}
	if r != success {
		err = cuStreamGetCaptureInfo.wrap(r)
	}
	info = *out
	frames.Put(f)
	return info, err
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
	if cuThreadExchangeStreamCaptureMode.result(uintptr(unsafe.Pointer(&f.mode))) != success {
		return mode
	}
	return f.mode
}
