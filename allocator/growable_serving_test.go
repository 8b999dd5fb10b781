package allocator_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func growableOf(t tester, from growableMaker, most int64, s allocator.Stream) *allocator.Growable {
	g, err := from.NewGrowable(most, s)
	must(t, err)
	return g
}

func TestNewGrowableGetsFreedAddressesBack(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 8*gib, conf, sim.BookkeepingOnly(), sim.AddressSpace(40*gib))
		for range 10 {
			g := growableOf(t, r, 16*gib, legacy)
			must(t, errors.Join(g.Resize(4*mib), g.RecordStream(r.stream()), g.Free()))
		}
		r.check()
	})
}

func TestLoopThatOnlyResizesReusesItsEvents(t *testing.T) {
	for name, wait := range map[string]func(*sim.Device){
		"waits": func(d *sim.Device) { must(t, d.Synchronize()) }, "never waits": (*sim.Device).Finish,
	} {
		r := newRig(t, gib, "", sim.BookkeepingOnly())
		kv := growableOf(t, r, 64*mib, r.stream())
		must(t, kv.RecordStream(r.stream()))
		for range 2000 {
			must(t, errors.Join(kv.Resize(3*mib), kv.Resize(3*mib-4096)))
			wait(r.dev)
		}
		if n := r.dev.Resources().Events; n > 300 {
			t.Errorf("a loop that %s holds %d events", name, n)
		}
	}
}

// resizeWhenWaiting runs ResizeWait, and then once it waits.
func (r rig) resizeWhenWaiting(g *allocator.Growable, size int64, then func()) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- g.ResizeWait(ctx, size) }()
	for r.Stats().Waiting == 0 && len(done) == 0 {
		time.Sleep(time.Millisecond)
	}
	equal(r.t, "it waits", len(done), 0)
	then()
	return <-done
}

func TestResizeWait(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 256*mib, conf, sim.BookkeepingOnly())
		tenant := r.limited("tenant", 200*mib)
		g, other := growableOf(t, tenant, gib, legacy), r.alloc(160*mib, r.stream())
		must(t, g.ResizeWait(t.Context(), 40*mib))

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		wantErr(t, g.ResizeWait(ctx, 150*mib), context.DeadlineExceeded)
		equal(t, "length after the deadline", g.Len(), 40*mib)
		must(t, r.resizeWhenWaiting(g, 150*mib+1, func() { r.free(other) }))
		equal(t, "length", g.Len(), 150*mib+1)

		// It counts whole pages, so one more byte than those waits, although the quota has a MiB left.
		rival, err := tenant.Alloc(47*mib, legacy)
		must(t, errors.Join(err, g.ResizeWait(t.Context(), 152*mib)))
		must(t, r.resizeWhenWaiting(g, 152*mib+1, func() {
			equal(t, "waiting at quotas", r.Reading().WaitingAtQuotas, 1)
			r.free(rival)
		}))

		oom, _ := errors.AsType[*allocator.OOMError](g.ResizeWait(t.Context(), 201*mib))
		equal(t, "past the quota by itself", oom != nil && oom.Quota != nil, true)
		must(t, tenant.SetLimit(allocator.NoLimit))
		wantErr(t, g.ResizeWait(t.Context(), 257*mib), cudaext.ErrOutOfMemory)
		r.dev.SetOutside(50 * mib) // and no other buffer could be freed
		wantErr(t, g.ResizeWait(t.Context(), 250*mib), cudaext.ErrOutOfMemory)

		other = r.alloc(30*mib, legacy)
		wantErr(t, r.resizeWhenWaiting(g, 200*mib, func() { must(t, g.Free()) }), allocator.ErrNotLive)
		r.free(other)
		r.check()
	})
}
