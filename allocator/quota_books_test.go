package allocator_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func (r rig) limited(label string, limit int64) *allocator.Scope {
	s := r.Scope(label)
	must(r.t, s.SetLimit(limit))
	return s
}

func TestRefusalsAreCountedByLabelAndOutliveTheScope(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	alice, bob := r.limited("alice", mib), r.limited("bob", mib)
	for range 3 {
		_, err := bob.Scope("request").Alloc(2*mib, legacy)
		equal(t, "refused", err != nil, true)
	}
	must(t, errors.Join(alice.Close(), bob.Close()))
	if got, want := r.Reading().RefusalsByLabel, map[string]int64{"alice": 0, "bob": 3}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRefusalNamesHoldersAfterTheyHaveChanged(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	tenant := r.limited("tenant", 16*mib)
	request := tenant.Scope("request")
	var bufs [4]allocator.Buffer
	for i := range bufs {
		var err error
		bufs[i], err = request.Alloc(int64(i+1)*mib, legacy)
		must(t, err)
	}
	kv, err := request.NewGrowable(gib, legacy)
	must(t, err)
	must(t, errors.Join(bufs[0].Free(), bufs[1].SetLabel("bias"), request.Escape(bufs[2]), tenant.Escape(bufs[2]),
		kv.Resize(7*mib), kv.Buffer().SetLabel("kv"), kv.Resize(5*mib)))
	_, err = request.Alloc(8*mib, legacy)
	oom, _ := errors.AsType[*allocator.OOMError](err)
	var got string
	for _, h := range oom.Holders {
		got += fmt.Sprintf("%s %d %d; ", h.Label, h.Buffers, h.Bytes/mib)
	}
	equal(t, "holders", got, "kv 1 6; tenant/request 1 4; bias 1 2; ")
	r.check()
}

func TestStepsLeftKnowsTheHoldersQuota(t *testing.T) {
	r := newRig(t, 24*gib, "", sim.BookkeepingOnly())
	alice, bob := r.limited("alice", 100*mib), r.limited("bob", 4*mib)
	_, err := bob.Alloc(4*mib, legacy) // full, but it does not grow
	must(t, err)
	var report allocator.StepReport
	for range 15 {
		request := alice.Scope("request")
		_, kept := alice.Alloc(4*mib, legacy)
		_, scratch := request.Alloc(20*mib, legacy)
		must(t, errors.Join(kept, scratch, request.Close()))
		report = r.MarkStep()
	}
	equal(t, "steps left", report.Growth.StepsLeft, (100-60-20)/4)
}

// In debug mode a closed scope's buffers are freed one by one, each after a wait.
func TestQuotaSetWhileAnInnerScopeClosesInDebugMode(t *testing.T) {
	r := newRig(t, 64*mib, "debug:True")
	outer := r.Scope("outer")
	inner := outer.Scope("inner")
	for range 40 {
		_, err := inner.Alloc(512, legacy)
		must(t, err)
	}
	checks := make(chan error, 100)
	var started int
	r.dev.Intercept(func(call sim.Call) error {
		if call == sim.CallSynchronize {
			must(t, outer.SetLimit(mib))
			started++
			go func() { checks <- r.Check() }()
		}
		return nil
	})
	must(t, inner.Close())
	for range started {
		must(t, <-checks)
	}
}
