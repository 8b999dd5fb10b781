//go:build amd64 || arm64

package cudaext_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/optional"
)

func TestCaptureIDIsOneBareCall(t *testing.T) {
	r := newEventRig(t)
	r.mock.EventsNeedNoContext()
	calls := optional.Of(r.dev)
	r.costs(func() { must(calls.CaptureID(r.stream)) }, "cuStreamGetCaptureInfo", 1, 0)
	r.costs(func() { must(calls.CaptureID(cudaext.LegacyStream)) }, "cuStreamGetCaptureInfo", 0, 0)
	r.costs(func() { calls.Unrelax(calls.Relax()) }, "cuThreadExchangeStreamCaptureMode", 2, 0)
}

func TestFollowerClosedEarlyGoesLater(t *testing.T) {
	mock := mockcuda.Load(t)
	keeper, dev := open(t, 0), open(t, 0)
	graphs, s := must(keeper.Graphs()), must(keeper.CreateStream())
	before := mock.Live()
	g := must(graphs.Capture(s, func() error { return must(optional.Of(dev).FollowCapture(s)).Close() }))
	ok(t, errors.Join(graphs.Destroy(g), dev.Close()))
	if leaked := mock.Live() - before; leaked != 0 {
		t.Errorf("leaked %d objects", leaked)
	}
}

func TestFailureToFollowLeaksNothing(t *testing.T) {
	for _, call := range []string{"cuUserObjectCreate", "cuGraphRetainUserObject", "cuEventCreate", "cuStreamCreate",
		"cuEventRecord", "cuStreamWaitEvent", "cuStreamUpdateCaptureDependencies"} {
		t.Run(call, func(t *testing.T) {
			mock := mockcuda.Load(t)
			keeper, dev := open(t, 0), open(t, 0)
			graphs, s := must(keeper.Graphs()), must(keeper.CreateStream())
			before := mock.Live()
			g, err := graphs.Capture(s, func() error {
				mock.Fail(call, 0, int32(cudaext.ErrUnknown))
				_, err := optional.Of(dev).FollowCapture(s)
				wantErr(t, "FollowCapture", err, cudaext.ErrUnknown)
				return nil
			})
			ok(t, err) // and the capture survives
			ok(t, errors.Join(graphs.Destroy(g), dev.Close()))
			if leaked := mock.Live() - before; leaked != 0 {
				t.Errorf("leaked %d objects", leaked)
			}
		})
	}
}

func TestNothingToFollow(t *testing.T) {
	r := newEventRig(t)
	f := must(optional.Of(r.dev).FollowCapture(r.stream))
	if f.Open() || !f.Gone() {
		t.Errorf("open: %v, gone: %v", f.Open(), f.Gone())
	}
	ok(t, f.Close())
}
