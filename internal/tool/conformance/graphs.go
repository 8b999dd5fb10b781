package conformance

import (
	"errors"

	"github.com/cualloc/cualloc/cudaext"
)

// The driver's results for what capture forbids.
const (
	errCaptureUnsupported cudaext.Result = 900
	errCaptureInvalidated cudaext.Result = 901
	errCaptureUnjoined    cudaext.Result = 904
	errCapturedEvent      cudaext.Result = 907
)

// capture captures the steps of body, which run on the same trial.
func (t *trial) capture(graphs cudaext.Graphs, s cudaext.Stream, body func()) (g cudaext.Graph, destroy func()) {
	return acquire(t, "a graph",
		func() (cudaext.Graph, error) {
			return graphs.Capture(s, func() error { body(); return t.err })
		},
		func(g cudaext.Graph) error { return graphs.Destroy(g) })
}

func (t *trial) launch(graphs cudaext.Graphs, g cudaext.Graph, s cudaext.Stream) {
	t.step("launching the graph", func() error { return graphs.Launch(g, s) })
}

func (t *trial) expectCapturing(graphs cudaext.Graphs, s cudaext.Stream, want bool) {
	t.step("IsCapturing", func() error {
		got, err := graphs.IsCapturing(s)
		t.require(err != nil || got == want, "IsCapturing is %v, want %v", got, want)
		return err
	})
}

// captureFails requires that capturing f fails with want, and that the capture has ended.
func (t *trial) captureFails(graphs cudaext.Graphs, s cudaext.Stream, want error, f func() error) {
	t.refused("Capture", want, func() error {
		g, err := graphs.Capture(s, f)
		if err == nil {
			return graphs.Destroy(g)
		}
		return err
	})
	t.expectCapturing(graphs, s, false)
}

func replayGraph(t *trial) {
	graphs := capability(t, t.dev.Graphs)
	in, out := t.zeroedBuffer(), t.zeroedBuffer()
	s, _ := t.stream()
	other, _ := t.stream()
	t.write(in, pattern(1, bufferSize), s)
	g, destroy := t.capture(graphs, s, func() {
		t.expectCapturing(graphs, s, true)
		t.expectCapturing(graphs, other, false)
		t.copy(out, in, bufferSize, s)
	})
	t.expectCapturing(graphs, s, false)
	t.expect(out, repeated(0, bufferSize), s) // capturing ran nothing
	t.launch(graphs, g, s)
	t.expect(out, pattern(1, bufferSize), s)
	t.write(in, pattern(2, bufferSize), other)
	t.stall(other)
	t.launch(graphs, g, other)
	t.stillPending()
	destroy()
	t.expect(out, pattern(2, bufferSize), other)
}

func forkAndJoin(t *trial) {
	graphs := capability(t, t.dev.Graphs)
	first, second, third := t.zeroedBuffer(), t.zeroedBuffer(), t.zeroedBuffer()
	s, _ := t.stream()
	side, _ := t.stream()
	e, _ := t.event()
	g, _ := t.capture(graphs, s, func() {
		t.fill(first, 7, bufferSize, s)
		t.record(e, s)
		t.wait(side, e)
		t.expectCapturing(graphs, side, true)
		t.copy(second, first, bufferSize, side)
		t.record(e, side)
		t.wait(s, e)
		t.copy(third, second, bufferSize, s)
	})
	t.expectCapturing(graphs, side, false)
	t.launch(graphs, g, s)
	t.expect(third, repeated(7, bufferSize), s)
	t.record(e, s) // which makes it an ordinary event again
	t.step("SynchronizeEvent", func() error { return t.dev.SynchronizeEvent(e) })
}

// allocRelaxed and mapRelaxed are how the allocator grows during a capture.

func allocRelaxed(t *trial) {
	graphs := capability(t, t.dev.Graphs)
	s, _ := t.stream()
	var p cudaext.Ptr
	g, _ := t.capture(graphs, s, func() {
		t.step("Relaxed", func() error {
			return graphs.Relaxed(func() error { p, _ = t.alloc(bufferSize); return t.err })
		})
		t.fill(p, 3, bufferSize, s)
	})
	t.launch(graphs, g, s)
	t.expect(p, repeated(3, bufferSize), s)
}

func mapRelaxed(t *trial) {
	base, size := t.reserve(1)
	graphs := capability(t, t.dev.Graphs)
	s, _ := t.stream()
	g, _ := t.capture(graphs, s, func() {
		t.step("Relaxed", func() error {
			return graphs.Relaxed(func() error {
				page, _ := t.page(size)
				t.mapWithAccess(base, size, page)
				return t.err
			})
		})
		t.fill(base, 4, bufferSize, s)
	})
	t.launch(graphs, g, s)
	t.expect(base, repeated(4, bufferSize), s)
}

func captureEndsOnFailure(t *trial) {
	graphs := capability(t, t.dev.Graphs)
	p := t.zeroedBuffer()
	s, _ := t.stream()
	failure := errors.New("the captured function failed")
	t.captureFails(graphs, s, failure, func() error {
		t.fill(p, 1, bufferSize, s)
		return failure
	})
	t.step("Capture", func() (err error) {
		defer func() { t.require(recover() != nil, "Capture swallowed a panic") }()
		_, err = graphs.Capture(s, func() error { panic(failure) })
		return err
	})
	t.expectCapturing(graphs, s, false)
	t.expect(p, repeated(0, bufferSize), s)
}

func (t *trial) allocRefused() {
	t.refused("allocating", errCaptureUnsupported, func() error {
		p, err := t.dev.Alloc(1)
		if err == nil {
			t.undo = append(t.undo, func() error { return t.dev.Free(p) })
		}
		return err
	})
}

func forbiddenInCapture(t *trial) {
	graphs := capability(t, t.dev.Graphs)
	p := t.zeroedBuffer()
	s, _ := t.stream()
	side, _ := t.stream()
	e, _ := t.event()
	t.captureFails(graphs, s, errCaptureInvalidated, func() error {
		t.step("Relaxed", func() error { return graphs.Relaxed(func() error { return nil }) }) // must not last
		t.allocRefused()
		return nil
	})
	t.captureFails(graphs, s, errCaptureUnjoined, func() error {
		t.record(e, s)
		t.wait(side, e)
		t.fill(p, 1, bufferSize, side)
		return nil
	})
	t.expect(p, repeated(0, bufferSize), s)
}

func kernelInGraph(t *trial) {
	p := t.loadProbe()
	graphs := capability(t, t.dev.Graphs)
	out := t.zeroedBuffer()
	s, _ := t.stream()
	g, _ := t.capture(graphs, s, func() {
		t.step("Launch", func() error { return p.launch(probeGrid, s, out) })
	})
	for range 3 {
		t.launch(graphs, g, s)
	}
	t.expect(out, probed(3), s)
}
