package pinned_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/allocator/pinned"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// hastyDevice removes the safeguard: its events are always complete.
type hastyDevice struct{ cudaext.Device }

func (hastyDevice) QueryEvent(cudaext.Event) (bool, error) { return true, nil }

// pendingCopies are the ways to leave a copy pending, on any device. Each frees the
// buffer, fills another of its size, and reports whether both came through intact.
var pendingCopies = map[string]func(rig) bool{
	"to the device": func(r rig) bool {
		r.send(64*kib, 1)
		return survivesReuse(r) && r.arrived(64*kib, 1)
	},
	"from the device": func(r rig) bool {
		buf := r.alloc(64*kib, 0)
		must(r.t, errors.Join(r.dev.Fill(r.target, 1, 64*kib, r.stream), buf.CopyFromDevice(r.target, r.stream), buf.Free()))
		return survivesReuse(r)
	},
	"by the user": func(r rig) bool {
		host, err := r.dev.HostMemory()
		must(r.t, err)
		buf := r.alloc(64*kib, 1)
		must(r.t, errors.Join(host.CopyToDevice(r.target, buf.Bytes(), r.stream), buf.RecordStream(r.stream), buf.Free()))
		return survivesReuse(r) && r.arrived(64*kib, 1)
	},
}

func survivesReuse(r rig) bool {
	next := r.alloc(64*kib, 2)
	must(r.t, r.dev.SynchronizeStream(r.stream))
	intact := filledWith(next.Bytes(), 2)
	must(r.t, next.Free())
	return intact
}

func TestFreedDuringAPendingCopy(t *testing.T) {
	for name, intact := range pendingCopies {
		t.Run(name, func(t *testing.T) {
			r, _ := simRig(t, "")
			equal(t, "intact", intact(r), true)
			must(t, r.alloc(mib, 0).Free())
			equal(t, "active once the copy is done", r.Stats().ActiveBytes.Current, 0)
			equal(t, "intact without the safeguard", intact(newRig(t, hastyDevice{sim.New(1 << 30)}, "")), false)
		})
	}
}

func TestEveryStreamMustFinish(t *testing.T) {
	r, dev := simRig(t, "")
	buf := r.alloc(kib, 1)
	other, err := dev.CreateStream()
	must(t, err)
	must(t, errors.Join(buf.CopyToDevice(r.target, r.stream), buf.CopyToDevice(r.target.Add(kib), other), buf.Free()))
	must(t, errors.Join(dev.DestroyStream(other), dev.SynchronizeStream(r.stream), r.alloc(kib, 2).Free()))
	equal(t, "active", r.Stats().ActiveBytes.Current, kib)
	must(t, r.EmptyCache())
	equal(t, "arrived", r.arrived(2*kib, 1), true)
}

func TestReusedHandleVouchesForNothing(t *testing.T) {
	for _, failing := range []sim.Call{sim.CallRecordEvent, sim.CallCreateEvent, sim.CallIsCapturing} {
		r, dev := simRig(t, "")
		host, err := dev.HostMemory()
		must(t, err)
		old, err := dev.CreateStream()
		must(t, err)
		buf := r.alloc(kib, 1)
		must(t, host.CopyToDevice(r.target, buf.Bytes(), old))
		dev.FailNext(failing, cudaext.ErrUnknown)
		wantErr(t, buf.RecordStream(old), cudaext.ErrUnknown)
		must(t, errors.Join(buf.Free(), dev.DestroyStream(old)))

		heir, err := dev.CreateStream()
		must(t, err)
		equal(t, "handle", heir, old)
		buf = r.alloc(kib, 2)
		must(t, errors.Join(buf.RecordStream(heir), buf.Free(), dev.SynchronizeStream(heir), r.alloc(kib, 3).Free()))
		equal(t, "active", r.Stats().ActiveBytes.Current, kib)
		must(t, errors.Join(r.EmptyCache(), dev.DestroyStream(heir)))
		equal(t, "arrived", r.arrived(kib, 1), true)
	}
}

func TestLongLivedBufferGathersNoEvents(t *testing.T) {
	r, dev := simRig(t, "")
	buf := r.alloc(kib, 1)
	for range 100 {
		must(t, errors.Join(buf.CopyToDevice(r.target, r.stream), dev.SynchronizeStream(r.stream)))
	}
	equal(t, "events", dev.Resources().Events, 1)
	must(t, buf.Free())
}

// undeclaredCapture uses the allocator beside a capture of which it knows nothing.
func undeclaredCapture(r rig) {
	other, err := r.dev.CreateStream()
	must(r.t, err)
	r.send(2*mib, 1)
	graph, err := r.graphs().Capture(other, func() error {
		r.send(2*mib, 2) // polls, grows and makes an event
		r.send(2*mib, 3) // waits at the limit
		return r.dev.Fill(r.target, 0, kib, other)
	})
	must(r.t, err)
	equal(r.t, "arrived", r.arrived(2*mib, 3), true)
	must(r.t, errors.Join(r.graphs().Destroy(graph), r.dev.DestroyStream(other)))
}

// followedCapture replays a copy that nobody declared, from a buffer that is freed during the capture or after it.
func followedCapture(byHand, freeInside bool) func(rig) {
	return func(r rig) {
		host, err := r.dev.HostMemory()
		must(r.t, err)
		buf := r.alloc(2*mib, 1)
		must(r.t, r.alloc(2*mib, 0).Free())
		graph, err := r.graphs().Capture(r.stream, func() error {
			if byHand {
				must(r.t, errors.Join(host.CopyToDevice(r.target, buf.Bytes(), r.stream), buf.RecordStream(r.stream)))
			} else {
				must(r.t, buf.CopyToDevice(r.target, r.stream))
			}
			equal(r.t, "the error blames the capture", r.oom(4*mib).Capturing, true)
			if freeInside {
				return buf.Free()
			}
			return nil
		})
		must(r.t, err)
		if !freeInside {
			must(r.t, buf.Free())
		}
		for range 2 {
			r.send(2*mib, 2)
			equal(r.t, "held", r.oom(4*mib).Held, 2*mib)
			must(r.t, r.graphs().Launch(graph, r.stream))
		}
		must(r.t, errors.Join(r.graphs().Destroy(graph), r.alloc(4*mib, 3).Free())) // the last launch is still queued
		equal(r.t, "the replay arrived", r.arrived(2*mib, 1), true)
	}
}

// outlastingCapture is open before and after a call of Capturing, whose release does not speak for it.
func outlastingCapture(r rig) {
	var release func() error
	graph, err := r.graphs().Capture(r.stream, func() (err error) {
		release, err = r.Capturing(func() error { r.send(2*mib, 1); return nil })
		wantErr(r.t, release(), pinned.ErrCapture)
		return err
	})
	must(r.t, errors.Join(err, release(), r.alloc(2*mib, 2).Free(), r.graphs().Launch(graph, r.stream)))
	equal(r.t, "the replay arrived", r.arrived(2*mib, 1), true)
	must(r.t, r.graphs().Destroy(graph))
}

// releasedCapture gets its buffer back while the graph still exists.
func releasedCapture(r rig) {
	var graph cudaext.Graph
	release, err := r.Capturing(func() (err error) {
		graph, err = r.graphs().Capture(r.stream, func() error { r.send(4*mib, 1); return nil })
		return err
	})
	must(r.t, errors.Join(err, release(), r.alloc(4*mib, 2).Free(), r.graphs().Destroy(graph)))
}

// failedCapture leaves no graph, and so holds nothing.
func failedCapture(r rig) {
	_, err := r.graphs().Capture(r.stream, func() error { r.send(4*mib, 1); return errInjected })
	wantErr(r.t, err, errInjected)
	must(r.t, r.alloc(4*mib, 2).Free())
}

// declaredCapture replays a copy from a buffer that was freed in the capture.
func declaredCapture(r rig) {
	r.send(2*mib, 1)
	var graph cudaext.Graph
	release, err := r.Capturing(func() (err error) {
		graph, err = r.graphs().Capture(r.stream, func() error {
			r.send(2*mib, 2)
			equal(r.t, "the error blames the capture", r.oom(2*mib).Capturing, true)
			return r.EmptyCache()
		})
		return err
	})
	must(r.t, err)
	equal(r.t, "reserved after the deferred emptying", r.reserved(), 2*mib)
	for range 2 {
		r.send(2*mib, 3)
		equal(r.t, "held", r.oom(4*mib).Held, 2*mib)
		must(r.t, r.graphs().Launch(graph, r.stream))
	}
	_, err = r.Capturing(release)
	wantErr(r.t, err, pinned.ErrCapture)
	must(r.t, errors.Join(r.graphs().Destroy(graph), release(), release(), r.alloc(2*mib, 4).Free()))
	equal(r.t, "the replay arrived", r.arrived(2*mib, 2), true)
	must(r.t, r.alloc(4*mib, 5).Free())
}

// captures need pinned_limit:4MiB.
var captures = map[string]func(rig){
	"undeclared": undeclaredCapture, "declared": declaredCapture, "outlasting": outlastingCapture,
	"released": releasedCapture, "failed": failedCapture,
	"freed inside": followedCapture(false, true), "freed later": followedCapture(false, false), "by hand": followedCapture(true, true),
}

func TestCaptures(t *testing.T) {
	for name, run := range captures {
		t.Run(name, func(t *testing.T) {
			r, _ := simRig(t, "pinned_limit:4MiB")
			run(r)
		})
	}
}

func TestCloseDuringACaptureThatPanics(t *testing.T) {
	r, dev := simRig(t, "")
	r.send(kib, 1)
	defer func() {
		equal(t, "panic", recover(), any("boom"))
		equal(t, "pinned", dev.Resources().HostBytes, 0)
	}()
	_, _ = r.Capturing(func() error {
		must(t, r.Close())
		equal(t, "releases", dev.Count(sim.CallHostFree), 0)
		panic("boom")
	})
}
