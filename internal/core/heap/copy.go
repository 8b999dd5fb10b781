package heap

import (
	"cmp"
	"errors"

	"github.com/cualloc/cualloc/cudaext"
)

// A copy to or from the host runs on the buffer's own stream, and waits for it. If that handle is
// retired or may be dead, the host waits for the stream's work, and the copy runs on the legacy stream.
// No lock is held meanwhile.

// CopyFromHost copies data to the start of the buffer.
func (x Handle) CopyFromHost(data []byte) error {
	return x.copy(len(data), func(dev cudaext.Device, on cudaext.Stream) error {
		if err := dev.CopyToDevice(x.Ptr, data, on); err != nil {
			return err
		}
		return dev.SynchronizeStream(on) // which CopyToDevice does not promise
	})
}

// CopyToHost fills data from the start of the buffer.
func (x Handle) CopyToHost(data []byte) error {
	return x.copy(len(data), func(dev cudaext.Device, on cudaext.Stream) error { return dev.CopyToHost(data, x.Ptr, on) })
}

func (x Handle) copy(size int, run func(cudaext.Device, cudaext.Stream) error) error {
	if int64(size) > x.Size {
		return errorf(ErrSize, "a copy of %d bytes would overrun %v", size, x)
	}
	return x.withStreams(nil, func(h *Heap, own, _ *Stream) error {
		if size == 0 {
			return nil
		}
		defer h.calls.Unrelax(h.calls.Relax())
		if err := h.waitForRecorded(x, own); err != nil {
			return err
		}
		on, err := h.beginCopy(x, own)
		if err != nil {
			return err
		}
		if on.Handle() == 0 && h.legacyBlocked() {
			err = errLegacyBlocked
		} else {
			err = Failed("cualloc: copying between the host and the device", run(&h.device, on.Handle()))
		}
		return errors.Join(err, h.endCopy(on))
	})
}

// beginCopy returns a stream that follows the work of own, and whose handle stays valid until endCopy.
func (h *Heap) beginCopy(x Handle, own *Stream) (*Stream, error) {
	if held, err := h.holdForCopy(x, own); held || err != nil {
		return own, err
	}
	if err := h.order(own, nil, own); err != nil {
		return nil, err
	}
	_, err := h.holdForCopy(x, h.legacy)
	return h.legacy, err
}

// holdForCopy reports false if the handle of s must not reach the driver. It checks the buffer
// again, since a wait may have come between.
func (h *Heap) holdForCopy(x Handle, s *Stream) (held bool, err error) {
	h.lock()
	defer h.mu.Unlock()
	if !x.live() {
		return false, x.errStale()
	}
	if a := CacheOf(x.real().block).Arena; !a.Awake() {
		return false, a.errAsleep()
	}
	if s.Unowned() || s.Retired() || s.Adopted() {
		return false, nil
	}
	if err := h.ask(s); err != nil || s.CapturedInto() != nil {
		return false, cmp.Or(err, errorf(ErrCapture, "stream %d is being captured, and a graph cannot copy Go's memory; use package pinned", s.id))
	}
	s.copies++
	return true, nil
}

// endCopy destroys a stream that was retired during the copy.
func (h *Heap) endCopy(s *Stream) error {
	h.mu.lockQuickly()
	s.copies--
	destroy := s.created && s.copies == 0 && s.Retired()
	h.mu.Unlock()
	if !destroy {
		return nil
	}
	return wrap(h.destroyStream(s.Handle()))
}
