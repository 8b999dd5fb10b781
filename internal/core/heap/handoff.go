package heap

import (
	"cmp"
	"errors"
	"fmt"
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
		rebook(b, func() { b.Data.Flags = b.Data.Flags&^ledger.Collected | ledger.Kept })
		delete(h.collected, b)
		return nil
	})
}

// errOutsideCapture says that the work to wait for runs only when a graph is launched.
var errOutsideCapture = errors.New("nothing outside the capture can wait for it")

// OrderBefore has s wait for the work that is now queued on the buffer's own stream, and records the use.
// ownAlive says that the caller knows that stream to exist, even if it is adopted.
func (x Handle) OrderBefore(s *Stream, ownAlive bool) error {
	err := x.withStreams(s, func(h *Heap, own, s *Stream) error {
		if ownAlive {
			return h.order(own, s, nil)
		}
		return h.order(own, s, own)
	})
	if err != nil {
		return err
	}
	return x.RecordStream(s)
}

// OrderAfter has the buffer's own stream wait for the work that is now queued on s. What s has
// only captured is left to whoever launches the graph.
func (x Handle) OrderAfter(s *Stream) error {
	err := x.withStreams(s, func(h *Heap, own, s *Stream) error { return h.order(s, own, own) })
	if errors.Is(err, errOutsideCapture) {
		return nil
	}
	return err
}

// WaitForWrites waits on the host for the buffer's own stream, and those recorded on it.
func (x Handle) WaitForWrites() error {
	return x.withStreams(nil, func(h *Heap, own, _ *Stream) error {
		if err := h.order(own, nil, own); err != nil {
			return err
		}
		return h.waitForRecorded(x, own)
	})
}

// waitForRecorded waits on the host for the streams that are recorded on the buffer.
func (h *Heap) waitForRecorded(x Handle, own *Stream) error {
	var streams []*Stream
	err := x.update(func(_ *Heap, b *Block) error {
		b.Data.Uses.Each(func(q *queue) { streams = append(streams, q.Owner.(*Stream)) })
		return nil
	})
	for i := 0; i < len(streams) && err == nil; i++ {
		err = h.order(streams[i], nil, own)
	}
	return err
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

	// A declared stream may not have joined its capture yet, and two captures may be open.
	var fromID, toID uint64
	if from {
		fromID, _ = h.calls.CaptureID(first.Handle()) // the next call on it reports a failure
	}
	if to {
		toID, _ = h.calls.CaptureID(then.Handle())
	}
	mayBegin := from && !to && (first == unnamed || then == nil) // on another goroutine
	switch {
	case err != nil:
		return nil, err
	case fromID != 0 && fromID != toID || mayBegin:
		return nil, fmt.Errorf("%w: stream %d is being captured, so %w", ErrCapture, first.id, errOutsideCapture)
	case (first.Handle() == 0 || then != nil && then.Handle() == 0) && h.legacyBlocked():
		if toID != 0 { // the graph's launch follows the default stream, as that of any blocking stream does
			return nil, nil
		}
		return nil, errLegacyBlocked
	case canRecord || from: // a captured stream is alive
		err = h.device.RecordEvent(event, first.Handle())
	case retired && known && last == 0:
		return nil, nil
	case retired && known:
		event = last
	default:
		return func() error { return h.waitUnlessCapturing("the buffer's stream is adopted and may be gone, so this") }, nil
	}
	if err == nil && (fromID != 0 || canWait && !to) {
		return nil, h.device.WaitEvent(then.Handle(), event)
	}
	return func() error { return h.device.SynchronizeEvent(event) }, err
}

var errLegacyBlocked = errorf(ErrCapture, "the default stream cannot be used while a blocking stream is captured")

// legacyBlocked reports whether a blocking stream is captured, which any use of the legacy stream would ruin.
func (h *Heap) legacyBlocked() bool {
	graphs, err := h.device.Graphs()
	if err == nil {
		_, err = graphs.IsCapturing(cudaext.LegacyStream)
	}
	return errors.Is(err, errCaptureImplicit)
}

// WaitForDevice waits for all work in the context, unless a capture is known to be open.
func (h *Heap) WaitForDevice() error { return h.waitUnlessCapturing("the call") }

func (h *Heap) waitUnlessCapturing(what string) error {
	h.waits.Lock()
	defer h.waits.Unlock()
	if h.isCapturing() {
		return errorf(ErrCapture, "%s would wait for the device", what)
	}
	return h.waitForDevice()
}
