package cudaext

import "unsafe"

func (d *gpu) HostWaits() uint64 { return d.hostWaits.Load() }

func (d *gpu) wait(fn *symbol, args ...uintptr) error {
	defer d.hostWaits.Add(1)
	return d.run(fn, args...)
}

func (d *gpu) Synchronize() error { return d.wait(cuCtxSynchronize) }

func (d *gpu) CreateStream() (Stream, error) {
	var s Stream
	if err := d.call(cuStreamCreate, uintptr(unsafe.Pointer(&s)), streamNonBlocking); err != nil {
		return 0, err
	}
	madeStreams.Store(s, &madeStream{maker: d})
	return s, nil
}

func (d *gpu) DestroyStream(s Stream) error {
	forgetStream(s)
	return d.run(cuStreamDestroy, uintptr(s))
}

func (d *gpu) SynchronizeStream(s Stream) error { return d.wait(cuStreamSynchronize, uintptr(s)) }

func (d *gpu) WaitEvent(s Stream, e Event) error {
	return d.run(cuStreamWaitEvent, uintptr(s), uintptr(e), 0)
}

func (d *gpu) CreateEvent() (Event, error) {
	var e Event
	if err := d.call(cuEventCreate, uintptr(unsafe.Pointer(&e)), eventDisableTiming); err != nil {
		return 0, err
	}
	return e, nil
}

func (d *gpu) DestroyEvent(e Event) error { return d.run(cuEventDestroy, uintptr(e)) }

func (d *gpu) RecordEvent(e Event, s Stream) error {
	if s <= PerThreadStream { // these handles name a stream of the current context
		return d.run(cuEventRecord, uintptr(e), uintptr(s))
	}
	r, err := d.runOnHandles(&d.recordNeedsContext, cuEventRecord, uintptr(e), uintptr(s), 0, 0)
	if err != nil {
		return err
	}
	return cuEventRecord.wrap(r)
}

func (d *gpu) QueryEvent(e Event) (bool, error) {
	r, err := d.runOnHandles(&d.queryNeedsContext, cuEventQuery, uintptr(e), 0, 0, 0)
	if err != nil || r == ErrNotReady {
		return false, err
	}
	return r == success, cuEventQuery.wrap(r)
}

// EventsNeedContext reports whether a query, and a record, have had to push the context.
func (g gpuInner) EventsNeedContext() (query, record bool) {
	return g.device.queryNeedsContext.Load(), g.device.recordNeedsContext.Load()
}

func (d *gpu) SynchronizeEvent(e Event) error { return d.wait(cuEventSynchronize, uintptr(e)) }
