// Package record keeps what an allocator does: the latest events for snapshots, and every call
// as a trace. It observes the heap, which knows neither format.
//
// # Invariants
//
//   - The heap's mu guards a recorder, so each line is added together with its change, and
//     those of many goroutines make a valid program.
//   - Adding only appends to memory. The trace's writer is called later, with no lock held.
//   - With no history and no trace, hits and frees do not call the recorder.
package record

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/track/history"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Recorder is the observer of one heap. Make one with [New].
type Recorder struct {
	heap    *heap.Heap
	device  cudaext.Device
	history history.Ring
	trace   *tracer
	tracing atomic.Bool // trace is not nil

	changedToPages bool
}

// New returns a recorder for a heap that is about to be set up, and the device to give that.
func New(h *heap.Heap, dev cudaext.Device) (*Recorder, cudaext.Device) {
	r := &Recorder{heap: h, device: dev}
	return r, watch{dev, r}
}

// Observe implements [heap.Observer].
func (r *Recorder) Observe(e heap.Event) {
	switch {
	case e.Op <= heap.Cached && r.history.On(): // nearly all, so they go without a further call
		b := e.Block
		if e.Op != heap.Cached || b.Data.State == ledger.Pending { // otherwise its free has just read the clock
			r.history.Tick()
		}
		if e.Op == heap.Cached {
			r.block(snapshot.FreeCompleted, b, nil)
		} else {
			r.block(lifeActions[e.Op], b, ledger.HolderOf(b))
		}
	case e.Op == heap.Configured:
		r.history.Resize(r.heap.Settings().History)
		r.subscribe()
	case e.Op == heap.ChangedToPages:
		r.changedToPages = true
	case r.history.On():
		r.remember(e)
	}
	if r.trace != nil {
		r.trace.observe(e)
	}
}

// subscribe needs mu.
func (r *Recorder) subscribe() {
	r.heap.View().Subscribe(r.trace != nil || r.history.On(), r.trace != nil && r.trace.Due())
}

// StartTrace writes the present state, and every call from now on, to w. If w is not the user's
// code, background lets a timer write to it.
func (r *Recorder) StartTrace(w io.Writer, background bool) (stop func() error, err error) {
	var t *tracer
	r.heap.WithoutGrowth(func() {
		outside := r.outside()
		r.heap.Read(func(v heap.View) {
			switch {
			case v.Usage().Closed:
				err = heap.ErrHeapClosed
			case r.trace != nil:
				err = errors.New("cualloc: a trace is being recorded already")
			default:
				t = r.newTracer(w, background)
				t.begin(outside)
				r.setTracer(t, fenceWatch{r.device, t})
			}
		})
	})
	if err != nil {
		return nil, err
	}
	return func() error {
		r.heap.Read(func(heap.View) {
			if r.trace == t {
				t.change(line.Line{Op: line.Stop})
				r.setTracer(nil, r.device)
			}
		})
		return r.flush(t)
	}, nil
}

func (r *Recorder) newTracer(w io.Writer, background bool) *tracer {
	t := &tracer{
		View: r.heap.View(), r: r, streams: map[int64]bool{}, adopted: map[any]int64{},
		pools: map[int64]uint64{}, scopes: map[*heap.Scope]uint64{}, unlisted: map[*heap.Block]bool{},
	}
	t.Tape = history.NewTape(w, func() {
		r.heap.Read(func(heap.View) { // also so that t is complete
			t.Hurry()
			r.subscribe()
		})
		if background {
			_ = r.flush(t) // a failure is kept for the end
		}
	})
	return t
}

// setTracer needs mu.
func (r *Recorder) setTracer(t *tracer, ofFences cudaext.Device) {
	r.trace = t
	r.tracing.Store(t != nil)
	r.heap.View().WatchFences(ofFences)
	r.subscribe()
}

// withTracer runs f under mu if a trace is being recorded.
func (r *Recorder) withTracer(f func(*tracer)) {
	if r.tracing.Load() {
		r.heap.Read(func(heap.View) {
			if r.trace != nil {
				f(r.trace)
			}
		})
	}
}

// Flush writes whatever has gathered. The trace's writer is the user's code, so the caller must be
// on the user's goroutine, and hold nothing that a panic would lose.
func (r *Recorder) Flush() {
	var current *tracer
	r.withTracer(func(t *tracer) { current = t })
	if current != nil {
		_ = r.flush(current) // a failure is kept for the end
	}
}

func (r *Recorder) flush(t *tracer) error {
	return t.Flush(func() (text []byte) {
		r.heap.Read(func(heap.View) {
			text = t.Take()
			r.subscribe()
		})
		return text
	})
}
