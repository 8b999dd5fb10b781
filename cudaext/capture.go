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
	f := frames.Get().(*frame)
	defer frames.Put(f)
	return g.device.captureID(s, &f.capture)
}

// captureID has the driver write to out, which must be on the heap.
func (d *gpu) captureID(s Stream, out *captureInfo) (uint64, error) {
	if s <= LegacyStream || cuStreamGetCaptureInfo.addr == 0 {
		out.status = captureStatusNone
		return 0, nil
	}
	status, id, graph := uintptr(unsafe.Pointer(&out.status)), uintptr(unsafe.Pointer(&out.id)), uintptr(unsafe.Pointer(&out.graph))
	var r Result
	var err error
	if s == PerThreadStream { // it names a stream of the current context
		r, err = d.result(cuStreamGetCaptureInfo, uintptr(s), status, id, graph, 0, 0)
	} else {
		r, err = d.runOnHandles(&d.captureNeedsContext, cuStreamGetCaptureInfo, uintptr(s), status, id, graph)
	}
	switch {
	case r != success:
		return 0, cuStreamGetCaptureInfo.wrap(r)
	case err != nil, out.status == captureStatusNone:
		return 0, err
	case out.status != captureStatusActive:
		return math.MaxUint64, nil
	}
	return out.id + 1, nil // the header does not rule out an id of 0
}

func (d *gpu) captureInfo(s Stream) (captureInfo, error) {
	f := frames.Get().(*frame)
	defer frames.Put(f)
	_, err := d.captureID(s, &f.capture)
	return f.capture, err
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
