package sim_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/optional"
)

const (
	errIllegalState  cudaext.Result = 401
	errUnsupported   cudaext.Result = 900
	errInvalidated   cudaext.Result = 901
	errMerge         cudaext.Result = 902
	errUnjoined      cudaext.Result = 904
	errIsolation     cudaext.Result = 905
	errImplicit      cudaext.Result = 906
	errCapturedEvent cudaext.Result = 907
)

// scene has one of everything, made before a capture of s begins.
type scene struct {
	*rig
	s, other       cudaext.Stream
	e              cudaext.Event
	p, base, spare cudaext.Ptr
	h              cudaext.Page
	b              []byte
	g              cudaext.Graph
}

func newScene(t *testing.T) scene {
	r := newRig(t, gib)
	x := scene{rig: r, s: r.stream(), other: r.stream(), p: r.alloc(8), spare: r.reserve(page), h: r.create(), b: r.pinned(8)}
	x.e, x.base, x.g = r.record(x.other), r.mapped(x.h), r.capture(x.s, func() {})
	return x
}

func TestCallsDuringCapture(t *testing.T) {
	for name, c := range map[string]struct {
		call            func(scene) error
		global, relaxed error
	}{
		"Alloc":          {func(x scene) error { return second(x.Alloc(1)) }, errUnsupported, nil},
		"host Alloc":     {func(x scene) error { return second(x.host().Alloc(1)) }, errUnsupported, nil},
		"Create":         {func(x scene) error { return second(x.vm.Create(page)) }, errUnsupported, nil},
		"Release":        {func(x scene) error { return x.vm.Release(x.h) }, errUnsupported, nil},
		"Map":            {func(x scene) error { return x.vm.Map(x.spare, page, x.h) }, errUnsupported, nil},
		"SetAccess":      {func(x scene) error { return x.vm.SetAccess(x.base, page) }, errUnsupported, nil},
		"SetPeerAccess":  {func(x scene) error { return x.vm.SetPeerAccess(x.base, page, sim.New(1)) }, errUnsupported, nil},
		"AllowPeer":      {func(x scene) error { return x.AllowPeer(sim.New(1)) }, errUnsupported, nil},
		"Unmap":          {func(x scene) error { return x.vm.Unmap(x.base, page) }, errUnsupported, nil},
		"query":          {func(x scene) error { return second(x.QueryEvent(x.e)) }, errUnsupported, nil},
		"wait for event": {func(x scene) error { return x.SynchronizeEvent(x.e) }, errUnsupported, nil},
		"wait for other": {func(x scene) error { return x.SynchronizeStream(x.other) }, errUnsupported, nil},
		"upload, other":  {func(x scene) error { return x.CopyToDevice(x.p, x.b, x.other) }, errUnsupported, nil},

		"Free":            {func(x scene) error { return x.Free(x.p) }, errUnsupported, errUnsupported},
		"host Free":       {func(x scene) error { return x.host().Free(x.b) }, errUnsupported, errUnsupported},
		"Synchronize":     {func(x scene) error { return x.Synchronize() }, errUnsupported, errUnsupported},
		"wait for stream": {func(x scene) error { return x.SynchronizeStream(x.s) }, errUnsupported, errUnsupported},
		"upload":          {func(x scene) error { return x.CopyToDevice(x.p, x.b, x.s) }, errUnsupported, errUnsupported},
		"download":        {func(x scene) error { return x.CopyToHost(x.b, x.p, x.s) }, errUnsupported, errUnsupported},
		"launch a graph":  {func(x scene) error { return x.graphs().Launch(x.g, x.s) }, errUnsupported, errUnsupported},
		"captured event":  {func(x scene) error { return second(x.QueryEvent(x.record(x.s))) }, errCapturedEvent, errCapturedEvent},
		"outside event":   {func(x scene) error { return x.WaitEvent(x.s, x.e) }, errIsolation, errIsolation},
		"legacy joins":    {func(x scene) error { return x.WaitEvent(0, x.record(x.s)) }, errImplicit, errImplicit},
		"merge": {func(x scene) error {
			return second(x.graphs().Capture(x.other, func() error { return x.WaitEvent(x.other, x.record(x.s)) }))
		}, errMerge, errMerge},

		"work elsewhere":  {func(x scene) error { return errors.Join(x.Fill(x.p, 0, 8, 0), x.RecordEvent(x.e, x.other)) }, nil, nil},
		"destroy a graph": {func(x scene) error { return x.graphs().Destroy(x.g) }, nil, nil},
		"Reserve":         {func(x scene) error { return second(x.vm.Reserve(page)) }, nil, nil},
	} {
		for _, relaxed := range []bool{false, true} {
			x := newScene(t)
			call, want := func() error { return c.call(x) }, c.global
			var got, wantAtEnd error
			atEnd := second(x.graphs().Capture(x.s, func() error {
				if relaxed {
					got, want = x.graphs().Relaxed(call), c.relaxed
				} else {
					got = call()
				}
				return nil
			}))
			if want != nil {
				wantAtEnd = errInvalidated
			}
			if !errors.Is(got, want) || !errors.Is(atEnd, wantAtEnd) || !errors.Is(x.Err(), want) {
				t.Errorf("%s, relaxed %v: got %v, then %v, and Err has %v; want %v", name, relaxed, got, atEnd, x.Err(), want)
			}
		}
	}
}

func TestRelaxedFreesOnlyItsGoroutine(t *testing.T) {
	x := newScene(t)
	err := second(x.graphs().Capture(x.s, func() error {
		return x.graphs().Relaxed(func() error {
			x.ok(x.graphs().Relaxed(func() error { return nil }))
			x.alloc(1)
			result := make(chan error)
			go func() { result <- second(x.Alloc(1)) }()
			wantError(t, <-result, errUnsupported, "not inside Relaxed")
			wantError(t, x.Fill(x.p, 0, 8, x.s), errInvalidated, "Alloc")
			return nil
		})
	}))
	wantError(t, err, errInvalidated, "Alloc")
}

func TestBadCaptures(t *testing.T) {
	x := newScene(t)
	graphs, nothing := x.graphs(), func() error { return nil }
	wantError(t, second(graphs.Capture(0, nothing)), errUnsupported, "legacy")
	wantError(t, second(graphs.Capture(x.s, nil)), cudaext.ErrInvalidValue, "nil")
	x.capture(x.s, func() {
		wantError(t, second(graphs.Capture(x.s, nothing)), errIllegalState, "already")
		wantError(t, x.DestroyStream(x.s), errIllegalState, "capturing")
		x.ok(x.RecordEvent(x.e, x.s))
	})
	wantError(t, second(x.QueryEvent(x.e)), errCapturedEvent, "")
	wantError(t, x.WaitEvent(x.other, x.e), errCapturedEvent, "ended")

	wantError(t, second(graphs.Capture(x.s, func() error {
		x.ok(x.WaitEvent(x.other, x.record(x.s)))
		x.ok(x.WaitEvent(x.s, x.record(x.other)))
		return x.Fill(x.p, 0, 8, x.other) // after the join
	})), errUnjoined, "")
	wantError(t, second(graphs.Capture(cudaext.PerThreadStream, func() error { return x.Fill(x.p, 0, 8, 0) })), errImplicit, "")

	x.ok(graphs.Destroy(x.g))
	wantError(t, graphs.Launch(x.g, x.s), cudaext.ErrInvalidValue, "destroyed")
}

func TestGraphUsesWhatIsAtItsAddressesNow(t *testing.T) {
	x := newScene(t)
	g := x.capture(x.s, func() { x.ok(x.Fill(x.base, 'g', 4, x.s)) })
	x.ok(x.vm.Unmap(x.base, page))
	replacement := x.create()
	x.ok(errors.Join(x.vm.Map(x.base, page, replacement), x.vm.SetAccess(x.base, page)))
	x.ok(errors.Join(x.graphs().Launch(g, x.s), x.Synchronize()))
	x.wantBytes(x.mapped(replacement), "gggg")
	x.ok(x.Err())
}

func TestGraphOnMemoryThatIsGone(t *testing.T) {
	for name, remove := range map[string]func(scene) error{
		"allocation": func(x scene) error { return x.Free(x.p) },
		"mapping":    func(x scene) error { return x.vm.Unmap(x.base, page) },
		"host":       func(x scene) error { return x.host().Free(x.b) },
	} {
		t.Run(name, func(t *testing.T) {
			x := newScene(t)
			g := x.capture(x.s, func() { x.ok(errors.Join(x.Copy(x.p, x.base, 8, x.s), x.host().CopyToHost(x.b, x.p, x.s))) })
			x.ok(remove(x))
			wantError(t, x.graphs().Launch(g, x.s), cudaext.ErrIllegalAddress, "")
		})
	}
}

func TestGraphHazards(t *testing.T) {
	fill := func(x scene, s cudaext.Stream) { x.ok(x.Fill(x.p, 1, 8, s)) }
	forked := func(x scene, raceWithBranch bool) cudaext.Graph {
		return x.capture(x.s, func() {
			fill(x, x.s)
			x.ok(x.WaitEvent(x.other, x.record(x.s)))
			fill(x, x.other)
			if raceWithBranch {
				fill(x, x.s)
			}
			x.ok(x.WaitEvent(x.s, x.record(x.other)))
			fill(x, x.s)
		})
	}
	x := newScene(t)
	g := forked(x, false)
	for _, s := range []cudaext.Stream{x.s, x.other, 0} { // launches of one graph wait for each other
		x.ok(x.graphs().Launch(g, s))
	}
	x.ok(x.Err())
	fill(x, x.stream())
	wantFinding(t, x.rig, "hazard")

	x = newScene(t)
	g = forked(x, true)
	x.ok(x.Err())
	x.ok(x.graphs().Launch(g, x.s))
	wantFinding(t, x.rig, "a branch of a graph")
}

func TestThreadLocalCaptureBindsOnlyItsGoroutine(t *testing.T) {
	elsewhere := func(f func() error) error {
		result := make(chan error)
		go func() { result <- f() }()
		return <-result
	}
	for name, c := range map[string]struct {
		call func(*rig) error
		want error
	}{
		"Alloc":                 {func(r *rig) error { return second(r.Alloc(1)) }, errInvalidated},
		"Alloc elsewhere":       {func(r *rig) error { return elsewhere(func() error { return second(r.Alloc(1)) }) }, nil},
		"Synchronize elsewhere": {func(r *rig) error { return elsewhere(r.Synchronize) }, errInvalidated},
	} {
		r := newRig(t, gib, sim.ThreadLocalCaptures())
		if _, err := r.graphs().Capture(r.stream(), func() error { return c.call(r) }); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestRelaxFromBeforeACaptureCoversIt(t *testing.T) {
	r := newRig(t, gib)
	calls := optional.Of(r)
	previous := calls.Relax()
	_, err := r.graphs().Capture(r.stream(), func() error {
		r.alloc(1)
		calls.Unrelax(previous)
		return second(r.Alloc(1))
	})
	wantError(t, err, errUnsupported, "not inside Relaxed")
}

func TestCaptureIDOfADeadStreamIsAMisuse(t *testing.T) {
	r := newRig(t, gib)
	s := r.stream()
	r.ok(r.DestroyStream(s))
	wantError(t, second(optional.Of(r).CaptureID(s)), cudaext.ErrInvalidHandle, "destroyed")
	wantError(t, r.Err(), cudaext.ErrInvalidHandle, "destroyed")
}
