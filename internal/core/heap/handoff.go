package heap

import (
	"cmp"
	"runtime"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// Keep makes the buffer outlive its scopes and the Go collector, for another library to free.
func (x Handle) Keep() error {
	return x.update(func(h *Heap, b *Block) error {
		if err := x.checkFreeable(); err != nil {
			return err
		}
		b.Data.Flags = b.Data.Flags&^ledger.Collected | ledger.Kept
		delete(h.collected, b)
		return nil
	})
}

// OrderBefore has s wait for the work that is now queued on the buffer's own stream, and records the use.
func (x Handle) OrderBefore(s *Stream) error {
	err := x.withStreams(s, func(h *Heap, own, s *Stream) error { return h.order(own, s, own) })
	if err != nil {
		return err
	}
	return x.RecordStream(s)
}

// OrderAfter has the buffer's own stream wait for the work that is now queued on s.
func (x Handle) OrderAfter(s *Stream) error {
	return x.withStreams(s, func(h *Heap, own, s *Stream) error { return h.order(s, own, own) })
}

// WaitForWrites waits on the host for the buffer's own stream, and those recorded on it.
func (x Handle) WaitForWrites() error {
	return x.withStreams(nil, func(h *Heap, own, _ *Stream) error {
		streams := []*Stream{own}
		h.Read(func(View) {
			x.real().block.Data.Uses.Each(func(q *queue) { streams = append(streams, q.Owner.(*Stream)) })
		})
		for _, s := range streams {
			if err := h.order(s, nil, own); err != nil {
				return err
			}
		}
		return nil
	})
}

// withStreams runs f, with no lock held, if the buffer and s can be used.
func (x Handle) withStreams(s *Stream, f func(h *Heap, own, s *Stream) error) error {
	if x.block == nil {
		return nil
	}
	defer runtime.KeepAlive(x.block)
	h := heapOf(x.block)
	var own *Stream
	s = h.resolve(s)
	err := x.update(func(_ *Heap, b *Block) error {
		c := CacheOf(b)
		own = c.Stream
		if !c.Arena.Awake() {
			return c.Arena.errAsleep()
		}
		return h.checkStream(s)
	})
	if err != nil {
		return err
	}
	return f(h, own, s)
}

// order puts then, or the host if that is nil, behind the work that is now queued on first. Where
// the device cannot do that, the host waits. unnamed is the one whose handle may be dead if it is adopted.
func (h *Heap) order(first, then, unnamed *Stream) error {
	if first == then || first.Unowned() || then != nil && then.Unowned() {
		return nil
	}
	event, err := h.takeEvent()
	if err != nil {
		return wrap(err)
	}
	defer h.Read(func(View) { h.fences.AddSpare(event) })
	defer h.calls.Unrelax(h.calls.Relax())
	hostWait, err := h.orderOnDevice(first, then, unnamed, event)
	if hostWait != nil && err == nil {
		err = hostWait()
	}
	return Failed("cualloc: ordering two streams", err)
}

func (h *Heap) orderOnDevice(first, then, unnamed *Stream, event cudaext.Event) (hostWait func() error, err error) {
	h.growth.Lock() // so that no handle goes away
	defer h.growth.Unlock()
	h.lock()
	valid := func(s *Stream) bool {
		return s != nil && !s.Retired() && (s != unnamed || !s.Adopted() || s.PerThread())
	}
	for _, s := range [2]*Stream{first, then} {
		if valid(s) {
			err = cmp.Or(err, h.ask(s))
		}
	}
	last, known := first.queue.Latest()
	from, canRecord, retired := first.CapturedInto() != nil, valid(first), first.Retired()
	to, canWait := then != nil && then.CapturedInto() != nil, valid(then)
	h.mu.Unlock()

	switch {
	case err != nil:
		return nil, err
	case from && !to:
		return nil, errorf(ErrCapture, "stream %d is being captured, so nothing outside the capture can wait for it", first.id)
	case canRecord || from: // a captured stream is alive
		err = h.device.RecordEvent(event, first.Handle())
	case retired && known && last == 0:
		return nil, nil
	case retired && known:
		event = last
	default:
		return h.waitUnlessCapturing, nil
	}
	if err == nil && (from || canWait && !to) {
		return nil, h.device.WaitEvent(then.Handle(), event)
	}
	return func() error { return h.device.SynchronizeEvent(event) }, err
}

func (h *Heap) waitUnlessCapturing() error {
	h.waits.Lock()
	defer h.waits.Unlock()
	if h.isCapturing() {
		return errorf(ErrCapture, "the buffer's stream is adopted and may be gone, so this would wait for the device")
	}
	return h.waitForDevice()
}
