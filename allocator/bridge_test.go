package allocator_test

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/bridge"
)

func TestPagesAreHeldOffAndThenChosen(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	for range 2 {
		must(t, bridge.ChoosePages(r.Allocator, false))
		r.free(r.alloc(700*mib, r.stream()))
	}
	equal(t, "changed after a refusal", r.Stats().ChangedToPages, false)
	for range 2 {
		must(t, bridge.ChoosePages(r.Allocator, true))
	}
	r.alloc(50*mib, legacy)
	equal(t, "changed", r.Stats().ChangedToPages, true)
	equal(t, "has pages", r.Stats().Pages.Created > 0, true)
	equal(t, "the way back is refused", bridge.ChoosePages(r.Allocator, false) != nil, true)
	r.check()
}

func TestASharedLimitOutlastsAChangeOfSettings(t *testing.T) {
	r := newRig(t, gib, "memory_limit:500MiB", sim.BookkeepingOnly())
	bridge.ShareLimit(r.Allocator, 300*mib)
	must(t, r.Configure("memory_limit:600MiB"))
	r.free(r.alloc(300*mib, legacy))
	r.oom(400*mib, legacy)
	bridge.ShareLimit(r.Allocator, 0)
	r.alloc(600*mib, legacy)
}

func TestAskingTheQueueAllocatesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64*mib, "", sim.BookkeepingOnly())
		tenant := r.Scope("tenant")
		must(t, tenant.SetLimit(8*mib))
		ask := func(from any, wantBehind bool, sizes ...int64) {
			t.Helper()
			before := r.Stats()
			behind, err := bridge.AskQueue(from, legacy, sizes...)
			must(t, err)
			equal(t, "behind", behind, wantBehind)
			equal(t, "the counters", r.Stats(), before)
		}
		held, err := tenant.Alloc(6*mib, legacy)
		must(t, err)
		ask(tenant, false, 4*mib, 4*mib) // they would fit after a free
		var running sync.WaitGroup
		running.Go(func() {
			_, err := tenant.AllocWait(t.Context(), legacy, 4*mib)
			must(t, err)
		})
		synctest.Wait()
		ask(tenant, true)
		ask(r.Allocator, false, 64*mib)
		_, err = bridge.AskQueue(tenant, legacy, 4*mib, 5*mib)
		equal(t, "the quota", oomOf(t, err).Quota.Label, "tenant")
		_, err = bridge.AskQueue(r.Allocator, legacy, 40*mib, 40*mib)
		equal(t, "the cause", oomOf(t, err).Cause, allocator.CauseOversized)
		r.free(held)
		running.Wait()
	})
}
