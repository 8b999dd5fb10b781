package conformance

import (
	"runtime"
	"time"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/optional"
	"github.com/cualloc/cualloc/internal/seal"
)

// What the allocator assumes of captures that it was not told of.

// destructorTime is far more than a driver's thread needs to run a user object's destructor.
const destructorTime = 5 * time.Second

// Eventually polls until a destructor, which nothing can wait for, has made done true.
func Eventually(done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > destructorTime {
			return false
		}
	}
	return true
}

// elsewhere runs f on another goroutine. Inside a capture, which keeps its thread, that is
// another thread too.
func elsewhere(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (t *trial) relaxed(f func()) {
	calls := optional.Of(t.dev)
	defer calls.Unrelax(calls.Relax())
	f()
}

// globalGraphs captures in global mode, PyTorch's default. So does the simulator by itself.
func (t *trial) globalGraphs() cudaext.Graphs {
	if gpu, ok := seal.Inner(t.dev).(interface {
		GlobalGraphs() (cudaext.Graphs, error)
	}); ok {
		return capability(t, gpu.GlobalGraphs)
	}
	return capability(t, t.dev.Graphs)
}

func (t *trial) captureID(s cudaext.Stream) (id uint64) {
	t.step("CaptureID", func() (err error) {
		id, err = optional.Of(t.dev).CaptureID(s)
		return err
	})
	return id
}

func (t *trial) follow(s cudaext.Stream) optional.Follower {
	f, _ := acquire(t, "a follower",
		func() (optional.Follower, error) { return optional.Of(t.dev).FollowCapture(s) },
		optional.Follower.Close)
	return f
}

func (t *trial) expectOpen(f optional.Follower, want bool) {
	t.require(t.err != nil || f.Open() == want, "the witness takes the capture for open: %v, want %v", !want, want)
}

func (t *trial) expectAlive(f optional.Follower, why string) {
	t.require(t.err != nil || !f.Gone(), "the user object was destroyed although %s", why)
}

func (t *trial) expectGone(f optional.Follower, why string) {
	t.require(t.err != nil || Eventually(f.Gone), "the user object was not destroyed although %s", why)
}

func captureIDs(t *trial) {
	graphs := t.globalGraphs()
	p := t.zeroedBuffer()
	s, _ := t.stream()
	side, _ := t.stream()
	e, _ := t.event()
	seen := map[uint64]bool{0: true, optional.RuinedCapture: true}
	for value := range byte(2) {
		g, _ := t.capture(graphs, s, func() {
			id := t.captureID(s)
			t.require(!seen[id], "a new capture has the id %d, which is reserved or an earlier one's", id)
			seen[id] = true
			t.require(t.captureID(side) == 0, "a stream outside the capture has its id")
			t.record(e, s)
			t.wait(side, e)
			elsewhere(func() {
				t.require(t.captureID(s) == id, "another thread gets another id")
				t.require(t.captureID(side) == id, "a stream that joined has another id")
			})
			t.fill(p, 1+value, bufferSize, side)
			t.record(e, side)
			t.wait(s, e)
		})
		t.require(t.captureID(s) == 0 && t.captureID(side) == 0, "a stream keeps the id of a capture that has ended")
		t.launch(graphs, g, s)
		t.expect(p, repeated(1+value, bufferSize), s)
	}
}

// witness follows a capture by the stream that began it, and from another thread by one that has
// been waited for already. That stream is then destroyed.
func witness(t *trial) {
	graphs := t.globalGraphs()
	first, second := t.zeroedBuffer(), t.zeroedBuffer()
	s, _ := t.stream()
	side, destroySide := t.stream()
	e, _ := t.event()
	var followers [2]optional.Follower
	g, _ := t.capture(graphs, s, func() {
		followers[0] = t.follow(s)
		t.record(e, s)
		t.wait(side, e)
		t.fill(first, 5, bufferSize, side)
		t.record(e, side)
		t.wait(s, e)
		elsewhere(func() {
			followers[1] = t.follow(side)
			t.expectOpen(followers[0], true)
		})
		t.expectOpen(followers[1], true)
		t.copy(second, first, bufferSize, s)
	})
	destroySide()
	t.capture(graphs, s, func() { // is not taken for the first, nor ruined
		t.expectOpen(followers[0], false)
		t.expectOpen(followers[1], false)
	})
	t.launch(graphs, g, s)
	t.expect(second, repeated(5, bufferSize), s)
}

func userObject(t *trial) {
	graphs := capability(t, t.dev.Graphs)
	p := t.zeroedBuffer()
	s, _ := t.stream()
	var f optional.Follower
	g, destroy := t.capture(graphs, s, func() {
		f = t.follow(s)
		t.fill(p, 6, bufferSize, s)
		t.expectAlive(f, "the capture is open")
	})
	t.expectOpen(f, false)
	t.launch(graphs, g, s)
	t.expect(p, repeated(6, bufferSize), s)
	t.expectAlive(f, "an executable of the graph exists")
	t.stall(s)
	t.launch(graphs, g, s)
	destroy()
	goneEarly := t.err == nil && f.Gone()
	t.stillPending()
	t.require(!goneEarly || t.doubt != "", "the user object was destroyed although a launch is pending")
	t.step("Synchronize", t.dev.Synchronize)
	t.expectGone(f, "the graph is, and its launches have completed")
}

func ruinedCapture(t *trial) {
	graphs := capability(t, t.dev.Graphs)
	s, _ := t.stream()
	e, _ := t.event()
	var before, after optional.Follower
	t.captureFails(graphs, s, errCaptureInvalidated, func() error {
		before = t.follow(s)
		t.record(e, s)
		t.relaxed(func() {
			t.refused("querying an event that was recorded in the capture", errCapturedEvent, func() error {
				_, err := t.dev.QueryEvent(e)
				return err
			})
		})
		t.require(t.captureID(s) == optional.RuinedCapture, "a ruined capture is not told as such")
		t.expectOpen(before, true)
		after = t.follow(s)
		return nil
	})
	for _, f := range []optional.Follower{before, after} {
		t.expectOpen(f, false)
		t.expectGone(f, "the capture failed")
	}
}

// besideCapture runs f in relaxed mode, while another thread captures in global mode.
func (t *trial) besideCapture(f func()) {
	graphs := t.globalGraphs()
	p := t.zeroedBuffer()
	s, _ := t.stream()
	g, _ := t.capture(graphs, s, func() {
		t.fill(p, 8, bufferSize, s)
		elsewhere(func() { t.relaxed(f) })
	})
	t.launch(graphs, g, s)
	t.expect(p, repeated(8, bufferSize), s)
}

func pollBesideCapture(t *trial) {
	other, _ := t.stream()
	t.besideCapture(func() {
		e, destroy := t.event()
		t.record(e, other)
		t.relaxed(func() { t.done(e) })
		t.step("SynchronizeEvent", func() error { return t.dev.SynchronizeEvent(e) }) // still relaxed
		t.require(t.done(e), "an event is pending after a wait for it")
		destroy()
	})
}

func allocBesideCapture(t *trial) {
	var p cudaext.Ptr
	t.besideCapture(func() {
		t.step("MemInfo", func() error {
			_, _, err := t.dev.MemInfo()
			return err
		})
		p, _ = t.alloc(bufferSize)
	})
	t.fill(p, 9, bufferSize, 0)
	t.expect(p, repeated(9, bufferSize), 0)
}

// mapBesideCapture makes a page and moves it.
func mapBesideCapture(t *trial) {
	base, size := t.reserve(2)
	t.besideCapture(func() {
		page, _ := t.page(size)
		unmap := t.mapWithAccess(base, size, page)
		t.mapWithAccess(base.Add(size), size, page)
		unmap()
	})
	t.fill(base.Add(size), 10, bufferSize, 0)
	t.expect(base.Add(size), repeated(10, bufferSize), 0)
}

// eventsAroundCapture polls an event that was recorded on a stream before its capture, and reuses
// one that was recorded in the capture.
func eventsAroundCapture(t *trial) {
	graphs := t.globalGraphs()
	p := t.zeroedBuffer()
	s, _ := t.stream()
	other, _ := t.stream()
	earlier, _ := t.event()
	inside, _ := t.event()
	t.record(earlier, s)
	t.step("SynchronizeEvent", func() error { return t.dev.SynchronizeEvent(earlier) })
	g, _ := t.capture(graphs, s, func() {
		t.record(inside, s)
		t.relaxed(func() {
			t.require(t.done(earlier), "an event from before the capture is pending again")
			t.record(inside, other)
			t.done(inside)
		})
		t.fill(p, 11, bufferSize, s)
	})
	t.launch(graphs, g, s)
	t.expect(p, repeated(11, bufferSize), s)
}

// relaxEnds shows that the checks beside a capture can fail.
func relaxEnds(t *trial) {
	graphs := t.globalGraphs()
	s, _ := t.stream()
	e, _ := t.event()
	t.captureFails(graphs, s, errCaptureInvalidated, func() error {
		elsewhere(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			t.relaxed(func() { t.done(e) })
			t.allocRefused()
		})
		return nil
	})
}
