package allocator_test

import (
	"testing"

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
