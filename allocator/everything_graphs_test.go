package allocator_test

import "github.com/cualloc/cualloc/allocator"

// The actions of TestEverythingAtOnce that make, replay and drop graphs.

// capture makes a graph that, at each replay, writes and verifies buffers of its own and
// verifies a constant from before. All of them are freed during the capture.
func (w *worker) capture() bool {
	return w.awaken(w.graphPool) && w.captureWith(func(f func() error, streams ...allocator.Stream) error {
		return w.graphPool.Capturing(f, streams...)
	})
}

// captureUndeclared tells the allocator nothing, and shares the fate of the worker's other graphs.
// A wait for the device that begins in the same instant cannot be told of it, so a declared
// capture on a third stream keeps those away.
func (w *worker) captureUndeclared() bool {
	cover, err := w.NewStream()
	if !w.ok(err) {
		return false
	}
	defer func() { w.ok(cover.Retire()) }()
	return w.awaken(w.graphPool) && w.captureWith(func(f func() error, _ ...allocator.Stream) error {
		return w.graphPool.Capturing(f, cover)
	})
}

func (w *worker) captureWith(declare func(func() error, ...allocator.Stream) error) (done bool) {
	c := w.captured
	origin, side := c.streams[0], c.streams[1]
	var constant held
	if buf, err := w.Alloc(w.anySize(), origin); w.ok(err) {
		constant = w.written(buf, origin)
	} else {
		return false
	}
	body := func() error {
		c.orderAfter(origin, side)
		for range 3 {
			if w.keep(c, w.Alloc) {
				c.handOver(&c.held[len(c.held)-1], c.anyStream())
			}
			w.step()
			if len(c.held) > 1 {
				c.release(0)
			}
		}
		for c.held = append(c.held, constant); len(c.held) > 0; {
			c.release(0)
		}
		c.orderAfter(side, origin)
		return nil
	}
	w.ok(declare(func() error {
		w.capturing = true
		graph, err := w.graphAPI().Capture(origin.Handle(), body)
		must(w.t, err)
		w.graphs, w.capturing, done = append(w.graphs, graph), false, true
		return nil
	}, origin, side))
	if !done {
		w.ok(constant.Free())
	}
	return done
}

func (w *worker) replay() bool {
	if len(w.graphs) == 0 || !w.awaken(w.graphPool) {
		return false
	}
	return w.ok(w.graphAPI().Launch(w.graphs[w.random.IntN(len(w.graphs))], w.captured.streams[0].Handle()))
}

func (w *worker) destroyGraphs() {
	for _, graph := range w.graphs {
		must(w.t, w.graphAPI().Destroy(graph))
	}
	w.graphs = nil
}

func (w *worker) dropGraphs() bool {
	had := len(w.graphs) > 0
	w.destroyGraphs()
	return w.renew(&w.graphPool, w.graphPolicy) && had
}
