package allocator_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
)

// wakeLater starts a Wake that has to wait, and has an hour.
func wakeLater(t *testing.T, running *sync.WaitGroup, p *allocator.Pool) {
	running.Go(func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := p.Wake(ctx); err != nil {
			t.Errorf("waking: %v", err)
		}
	})
	synctest.Wait()
}

func TestTwoWakesNeedRoomForOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 32*mib, "")
		m := r.model()
		must(t, m.Sleep(allocator.KeepContents))
		held := r.alloc(24*mib, legacy)
		var running sync.WaitGroup
		wakeLater(t, &running, m.Pool)
		wakeLater(t, &running, m.Pool)
		r.free(held)
		running.Wait()
		equal(t, "wakes", r.Stats().Sleep.Wakes, 1)
		m.verify()
	})
}

func TestWaitingWakeNeedsLessAfterAFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64*mib, "")
		m := r.model()
		big := allocIn(t, m.Pool, 32*mib, m.stream)
		must(t, m.Sleep(allocator.KeepContents))
		r.alloc(30*mib, legacy)
		var running sync.WaitGroup
		wakeLater(t, &running, m.Pool)
		r.free(big)
		running.Wait()
		m.verify()
	})
}

func TestFreeWhileAsleepAndCapturing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64*mib, "")
		m := r.model()
		big := allocIn(t, m.Pool, 32*mib, m.stream)
		must(t, m.Sleep(allocator.KeepContents))
		saved := r.Stats().Sleep.HostBytes - 32*mib
		r.alloc(30*mib, legacy)
		r.during(r.pool(allocator.Segments), func() {
			r.free(big)
			wantErr(t, m.Wake(t.Context()), allocator.ErrCapture)
		}, r.stream())
		if got := r.Stats().Sleep.HostBytes; got != saved {
			t.Errorf("%d bytes are kept on the host, want %d", got, saved)
		}
		var running sync.WaitGroup
		wakeLater(t, &running, m.Pool)
		running.Wait()
		m.verify()
	})
}

func TestWakesPutOtherPoolsToSleepByCallback(t *testing.T) {
	r := newRig(t, 24*mib, "")
	first := r.model()
	must(t, first.Sleep(allocator.KeepContents))
	models, turn := []*model{first, r.model()}, 0
	r.OnPressure(func(int64) { must(t, models[1-turn%2].Sleep(allocator.KeepContents)) })
	for ; turn < 6; turn++ {
		must(t, models[turn%2].Wake(t.Context()))
		models[turn%2].verify()
	}
	equal(t, "sleeps", r.Stats().Sleep.Sleeps, 7)
}

func TestSleepingBuffersStayInTheirQuota(t *testing.T) {
	r := newRig(t, 64*mib, "")
	p := r.pool(allocator.Pages)
	tenant := p.Scope("tenant")
	must(t, tenant.SetLimit(8*mib))
	r.growable(tenant, gib, 8*mib, legacy)
	must(t, errors.Join(p.Sleep(allocator.KeepContents), tenant.SetLimit(mib)))
	equal(t, "used", r.Reading().Quotas[0].UsedBytes, 8*mib)
	must(t, errors.Join(p.Wake(t.Context()), p.Sleep(allocator.KeepContents), tenant.Close(), p.Close()))
	r.closeClean()
}

func TestErrorsNameSleepWakeAndGrowth(t *testing.T) {
	r := newRig(t, 64*mib, "")
	p := r.pool(allocator.Pages)
	weights, err := p.Scope("weights").Alloc(40*mib, legacy)
	must(t, err)
	g := r.growable(r.Scope("cache"), gib, 10*mib, legacy)
	says := func(err error, parts ...string) *allocator.OOMError {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(oomOf(t, err).Error(), part) {
				t.Errorf("no %q in:\n%v", part, err)
			}
		}
		return oomOf(t, err)
	}
	_ = says(g.Resize(50*mib), "40.00 MiB more, to grow a buffer to 50.00 MiB", "put a pool to sleep")

	must(t, p.Sleep(allocator.KeepContents))
	e := says(g.Resize(70*mib), "Asleep:    40.00 MiB")
	equal(t, "holders", len(e.Holders), 1)
	equal(t, "holder", e.Holders[0].Bytes, e.Allocated)

	must(t, errors.Join(g.Free(), r.Configure("memory_limit:32MiB")))
	e = says(p.Wake(t.Context()), "to wake pool")
	must(t, errors.Join(r.Configure(e.Fix), p.Wake(t.Context()), weights.Free()))
}
