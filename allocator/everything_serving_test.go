package allocator_test

import (
	"context"
	"errors"
	"time"

	"github.com/cualloc/cualloc/allocator"
)

// The actions of TestEverythingAtOnce on growable buffers and pools that sleep.

// growing is a growable buffer, with a pattern in each piece that it has grown by.
type growing struct {
	*allocator.Growable
	stream allocator.Stream
	pieces []held
}

func (w *worker) grow() bool {
	g := &w.growing
	if g.Growable == nil {
		from := []growableMaker{w.Allocator, w.pools[0], w.pools[1]}[w.random.IntN(3)]
		s := w.streams[w.random.IntN(len(w.streams)-1)] // the last may be retired
		made, err := from.NewGrowable(gib, s)
		if !w.ok(err) {
			return false
		}
		*g = growing{Growable: made, stream: s}
	}
	before, more := g.Len(), w.anySize()
	resize := g.Resize
	if w.random.IntN(3) == 0 {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Millisecond)
		defer cancel()
		resize = func(size int64) error { return g.ResizeWait(ctx, size) }
	}
	err := resize(before + more)
	if errors.Is(err, allocator.ErrClosed) || before > 96*mib { // its pool may have been replaced
		w.freeGrowable()
		return false
	}
	if g.stream == legacy && errors.Is(err, allocator.ErrCapture) || errors.Is(err, context.DeadlineExceeded) || !w.ok(err) { // another worker may be capturing
		equal(w.t, "length after a failure", g.Len(), before)
		return false
	}
	piece, err := g.Buffer().Slice(before, more)
	must(w.t, err)
	g.pieces = append(g.pieces, w.written(piece, g.stream))
	return true
}

// shrink cuts off the last piece, with a check of it still queued on any stream.
func (w *worker) shrink() bool {
	g := &w.growing
	if len(g.pieces) == 0 {
		return false
	}
	last, reader := g.pieces[len(g.pieces)-1], w.anyStream()
	if w.ok(g.RecordStream(reader)) {
		w.orderAfter(g.stream, reader)
		last.last = reader
	}
	w.verify(last)
	must(w.t, g.Resize(g.Len()-last.Len()))
	equal(w.t, "live once cut off", last.Live(), false)
	g.pieces = g.pieces[:len(g.pieces)-1]
	return true
}

func (w *worker) freeGrowable() bool {
	g := w.growing
	if w.growing = (growing{}); g.Growable == nil {
		return false
	}
	for _, piece := range g.pieces {
		w.verify(piece)
	}
	return w.ok(g.Free())
}

// putToSleep reports whether the pool sleeps, which a capture of another worker prevents.
func (w *worker) putToSleep(p *allocator.Pool) bool {
	err := p.Sleep(allocator.KeepContents)
	return !errors.Is(err, allocator.ErrCapture) && w.ok(err)
}

// awaken reports whether the pool is awake, after a short wait for room.
func (w *worker) awaken(p *allocator.Pool) bool {
	if !p.Asleep() {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Millisecond)
	defer cancel()
	err := p.Wake(ctx)
	return !errors.Is(err, allocator.ErrCapture) && !errors.Is(err, context.DeadlineExceeded) && w.ok(err)
}

func (w *worker) sleepWithWeights() bool {
	if w.sleeper.Asleep() {
		return false
	}
	for len(w.weights) < 3 {
		s := w.streams[w.random.IntN(len(w.streams)-1)]
		buf, err := w.sleeper.Alloc(8+w.random.Int64N(2*mib), s)
		if !w.ok(err) {
			return false
		}
		w.weights = append(w.weights, w.written(buf, s))
	}
	return w.putToSleep(w.sleeper)
}

func (w *worker) wakeWeights() bool {
	if !w.sleeper.Asleep() || !w.awaken(w.sleeper) {
		return false
	}
	for _, h := range w.weights {
		w.verify(h)
	}
	return len(w.weights) > 0
}

func (w *worker) freeWhileAsleep() bool {
	if len(w.weights) == 0 || !w.sleeper.Asleep() {
		return false
	}
	h := w.weights[0]
	w.weights = w.weights[1:]
	w.ok(h.RecordStream(w.anyStream()))
	return w.ok(h.Free())
}

// sleepWithGraphs leaves it to the next capture or replay to wake the pool.
func (w *worker) sleepWithGraphs() bool {
	return len(w.graphs) > 0 && w.graphPolicy == allocator.Pages && w.putToSleep(w.graphPool)
}
