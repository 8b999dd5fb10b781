package record

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/format/trace/line"
)

// What the device did reaches a trace through two wrappers. A hit calls neither, unless a
// trace is being recorded.

// fenceWatch is the device of the heap's fences during a trace. Its calls come under mu.
type fenceWatch struct {
	cudaext.Device
	t *tracer
}

func (d fenceWatch) HostWaits() uint64 {
	waits := d.Device.HostWaits()
	d.t.SawWaits(waits)
	return waits
}

func (d fenceWatch) RecordEvent(e cudaext.Event, s cudaext.Stream) error {
	err := d.Device.RecordEvent(e, s)
	if err == nil {
		d.t.Marked(e, s, d.t.Events()-1) // a fence follows the line of its call
	}
	return err
}

func (d fenceWatch) QueryEvent(e cudaext.Event) (bool, error) {
	done, err := d.Device.QueryEvent(e)
	d.t.Queried(e, done && err == nil)
	return done, err
}

// watch is the device for all other calls, which never come under mu.
type watch struct {
	cudaext.Device
	r *Recorder
}

func (d watch) RecordEvent(e cudaext.Event, s cudaext.Stream) error {
	err := d.Device.RecordEvent(e, s)
	if err == nil {
		d.r.withTracer(func(t *tracer) { t.Marked(e, s, t.Events()) }) // a page moves before the line of its request
	}
	return err
}

func (d watch) QueryEvent(e cudaext.Event) (bool, error) {
	done, err := d.Device.QueryEvent(e)
	d.r.withTracer(func(t *tracer) { t.Queried(e, done && err == nil) })
	return done, err
}

func (d watch) SynchronizeEvent(e cudaext.Event) error {
	err := d.Device.SynchronizeEvent(e)
	if err == nil {
		d.r.withTracer(func(t *tracer) { t.WaitedFor(e) })
	}
	return err
}

func (d watch) Synchronize() error { return d.waitForAll(d.Device.Synchronize) }

func (d watch) Free(p cudaext.Ptr) error {
	return d.waitForAll(func() error { return d.Device.Free(p) })
}

func (d watch) waitForAll(wait func() error) error {
	var before *tracer
	var events int64
	d.r.withTracer(func(t *tracer) { before, events = t, t.Events() })
	err := wait()
	d.r.withTracer(func(t *tracer) {
		if t == before && err == nil {
			t.WaitedForAll(events)
		}
	})
	return err
}

// outside returns what others hold of the device, or -1. It needs growth.
func (r *Recorder) outside() int64 {
	var u heap.Usage // reserved bytes can only fall meanwhile
	r.heap.Read(func(v heap.View) {
		u = v.Usage()
		if v.Rules().Uncached { // the driver charges whole granules all the same
			for s := range v.Segments() {
				if ledger.ExtentOf(s).Cache.Segmented {
					u.Reserved += -s.Size() & (ledger.Granule - 1)
				}
			}
		}
	})
	free, err := r.heap.Device().FreeMemory()
	if err != nil {
		return -1
	}
	return min(max(u.Total-free-u.Reserved, 0), u.Total)
}

// BeforeGrowth implements [heap.Observer].
func (r *Recorder) BeforeGrowth() {
	if r.tracing.Load() {
		outside := r.outside()
		r.withTracer(func(t *tracer) { t.setOutside(outside) })
	}
}

func (t *tracer) setOutside(bytes int64) {
	if bytes >= 0 && bytes != t.outside {
		t.outside = bytes
		t.add(line.Line{Op: line.Outside, Bytes: bytes})
	}
}
