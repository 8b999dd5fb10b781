package allocator_test

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// eachBound runs a test with 100 MiB to use, under each policy and each reason for that.
func eachBound(t *testing.T, test func(t *testing.T, r rig, conf string)) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, b := range []struct {
			name, conf string
			capacity   int64
		}{
			{"full device", "", 100 * mib},
			{"memory_limit", "memory_limit:100MiB,", 400 * mib},
			{"fraction", "per_process_memory_fraction:0.25,", 400 * mib},
			{"headroom", "headroom:300MiB,", 400 * mib},
		} {
			t.Run(b.name, func(t *testing.T) { test(t, newRig(t, b.capacity, strings.TrimSuffix(b.conf+conf, ",")), conf) })
		}
	})
}

// withoutBlocking fails, where a test would hang, if f needs a lock that is held.
func withoutBlocking(t *testing.T, what string, f func() error) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		if err != nil {
			t.Errorf("%s: %v", what, err)
		}
	case <-time.After(30 * time.Second):
		t.Errorf("%s is blocked", what)
	}
}

func (r rig) allocAndFree(size int64) error {
	buf, err := r.Alloc(size, legacy)
	return errors.Join(err, buf.Free())
}

func TestRecoveryStepsAreTheSameForALimitAndAFullDevice(t *testing.T) {
	steps := map[string]string{
		"":    "ask the driver, release oversize blocks, release the cache, search the cache again, ask for a smaller segment",
		paged: "map idle or new pages, wait for pending frees and moves, release idle pages",
	}
	steps[pytorch], steps[thrifty] = steps[""], steps[""] // pages are no use to the default here
	eachBound(t, func(t *testing.T, r rig, conf string) {
		held := r.alloc(80*mib, legacy)
		equal(t, "steps", strings.Join(r.oom(40*mib, legacy).Steps, ", "), steps[conf])

		kept, err := held.Collected()
		must(t, err)
		collections := int64(-1)
		r.OnPressure(func(int64) { collections = r.Stats().Collections })
		equal(t, "steps", strings.Join(r.oom(40*mib, legacy).Steps, ", "), steps[conf]+", call the pressure callbacks, run the Go collector")
		equal(t, "collections before the callback", collections, 0)
		runtime.KeepAlive(kept)

		// One for each failure, as in PyTorch, although the second ran the steps three times.
		for _, key := range []string{"num_ooms", "num_alloc_retries", "num_sync_all_streams"} {
			equal(t, key, r.Stats().Map()[key], 2)
		}
	})
}

func TestRecoveryNeedsNoRitual(t *testing.T) {
	for name, prepare := range map[string]func(r rig) (size int64){
		"cached": func(r rig) int64 {
			r.free(r.alloc(60*mib, r.stream()))
			return 80 * mib
		},
		"behind an event": func(r rig) int64 {
			r.free(r.alloc(100*mib, legacy))
			r.alloc(10*mib, legacy)
			buf, other := r.alloc(90*mib, legacy), r.stream()
			must(r.t, r.dev.Fill(buf.Ptr(), 1, 1, other.Handle()))
			must(r.t, buf.RecordStream(other))
			r.free(buf)
			return 90 * mib
		},
		"crumbs": func(r rig) int64 {
			r.alloc(96*mib, legacy)
			return 3 * mib
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachBound(t, func(t *testing.T, r rig, _ string) {
				r.OnPressure(func(int64) { t.Error("a callback ran although the allocator could help itself") })
				r.alloc(prepare(r), legacy)
				s := r.Stats().Map()
				if s["num_ooms"] != 0 || s["num_alloc_retries"] > 1 || s["num_sync_all_streams"] > 1 {
					t.Errorf("recovery was counted more than once:\n%v", r.Stats())
				}
			})
		})
	}
}

func TestPressureCallbacksMayFreeAndAllocate(t *testing.T) {
	eachBound(t, func(t *testing.T, r rig, _ string) {
		cached := r.alloc(80*mib, legacy)
		var sizes []int64
		var remove func()
		remove = r.OnPressure(func(size int64) {
			sizes = append(sizes, size)
			_ = r.oom(60*mib, legacy) // and is not called again for it
			r.free(cached)
			must(t, r.allocAndFree(50*mib))
			must(t, r.EmptyCache())
			remove()
		})
		r.OnPressure(nil)()
		r.alloc(70*mib, legacy)
		_ = r.oom(70*mib, legacy)
		equal(t, "sizes", fmt.Sprint(sizes), fmt.Sprint([]int64{70 * mib}))
	})
}

func TestPressureCallbackMayMakeRoomOutside(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf, sim.Outside(80*mib))
		r.OnPressure(func(int64) { r.dev.SetOutside(0) })
		r.alloc(60*mib, legacy)
	})
}

func TestOversizedRequestLeavesTheProgramsCachesAlone(t *testing.T) {
	r := newRig(t, gib, "")
	r.OnPressure(func(int64) { t.Error("a callback ran for a request that can never fit") })
	equal(t, "cause", r.oom(gib+1, legacy).Cause, allocator.CauseOversized)
}

func TestObserversRunOutsideTheLocks(t *testing.T) {
	eachBound(t, func(t *testing.T, r rig, _ string) {
		held := r.alloc(80*mib, legacy)
		var seen []*allocator.OOMError
		remove := r.OnOOM(func(e *allocator.OOMError) {
			seen = append(seen, e)
			_ = r.oom(60*mib, legacy)
			r.free(held)
			withoutBlocking(t, "a miss", func() error { return errors.Join(r.allocAndFree(90*mib), r.Check()) })
		})
		e := r.oom(60*mib, legacy)
		remove()
		remove()
		_ = r.oom(200*mib, legacy)
		equal(t, "the observer saw that error alone", slices.Equal(seen, []*allocator.OOMError{e}), true)
	})
}

func TestPanickingHooksLeaveNoLockHeld(t *testing.T) {
	eachBound(t, func(t *testing.T, r rig, _ string) {
		r.alloc(80*mib, legacy)
		for _, add := range []func() func(){
			func() func() { return r.OnPressure(func(int64) { panic("hook") }) },
			func() func() { return r.OnOOM(func(*allocator.OOMError) { panic("hook") }) },
		} {
			remove := add()
			for range 2 {
				func() {
					defer func() { equal(t, "the panic", recover(), "hook") }()
					_ = r.oom(60*mib, legacy)
				}()
			}
			withoutBlocking(t, "a later call", func() error {
				remove()
				return errors.Join(r.allocAndFree(10*mib), r.EmptyCache(), r.Check())
			})
		}
	})
}

func TestHitsDoNotWaitBehindRecovery(t *testing.T) {
	eachBound(t, func(t *testing.T, r rig, _ string) {
		r.alloc(512, legacy) // pins the segment that the hits use
		kept, err := r.alloc(60*mib, legacy).Collected()
		must(t, err)
		r.free(r.alloc(20*mib, r.stream()))
		hits := 0
		hit := func(during any) {
			hits++
			withoutBlocking(t, fmt.Sprint("a hit during ", during), func() error { return r.allocAndFree(512) })
		}
		r.OnPressure(func(int64) { hit("a callback") })
		r.OnOOM(func(*allocator.OOMError) { hit("an observer") })
		r.dev.Intercept(func(c sim.Call) error {
			if c != sim.CallRecordEvent && c != sim.CallQueryEvent {
				hit(c)
			}
			return nil
		})
		_ = r.oom(60*mib, legacy)
		r.dev.Intercept(nil)
		runtime.KeepAlive(kept)
		if hits < 4 {
			t.Errorf("only %d hits were tried", hits)
		}
	})
}

// The collector stops the world only briefly, so hits go on during a collection.
func TestHitsDoNotWaitBehindACollection(t *testing.T) {
	r := newRig(t, 100*mib, "")
	r.alloc(512, legacy)
	kept, err := r.alloc(60*mib, legacy).Collected()
	must(t, err)
	cycles := func() uint32 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.NumGC
	}
	type link struct{ next *link }
	var ballast *link // a chain, which is slow to mark
	for range 2_000_000 {
		ballast = &link{ballast}
	}
	overlapped := false
	for try := 0; try < 8 && !overlapped; try++ {
		runtime.GC()
		before, begun, done := cycles(), r.Stats().Collections, make(chan struct{})
		go func() {
			defer close(done)
			_, _ = r.Alloc(60*mib, legacy)
		}()
		for finished := false; !finished && r.Stats().Collections == begun; runtime.Gosched() {
			select {
			case <-done:
				finished = true
			default:
			}
		}
		must(t, r.allocAndFree(512))
		overlapped = r.Stats().Collections > begun && cycles() == before
		<-done
	}
	runtime.KeepAlive(kept)
	runtime.KeepAlive(ballast)
	equal(t, "a hit began and ended within a collection", overlapped, true)
}

func TestFreeAtTheLastMomentIsNoError(t *testing.T) {
	r := newRig(t, 100*mib, pytorch)
	held := r.alloc(80*mib, legacy)
	r.dev.Intercept(func(c sim.Call) error {
		if c == sim.CallMemInfo { // the error is being put together
			r.free(held)
		}
		return nil
	})
	r.alloc(60*mib, legacy)
	r.dev.Intercept(nil)
	equal(t, "failures", r.Stats().Map()["num_ooms"], 0)
}

// The fault strikes each driver call of a failing allocation in turn.
func TestStickyFaultIsReturnedAsItself(t *testing.T) {
	for _, conf := range []string{"", pytorch, paged, "memory_limit:150MiB", "headroom:50MiB", "headroom:50MiB," + paged, "no_caching:True"} {
		struck := map[sim.Call]bool{}
		for at := 1; ; at++ {
			dev := sim.New(200 * mib)
			a, err := allocator.New(dev, allocator.WithConf(conf), allocator.WithoutEnvironment(), allocator.WithLogger(slog.New(slog.DiscardHandler)))
			must(t, err)
			r := rig{a, t, dev} // unchecked: a ruined device cannot answer
			other := r.stream()
			r.alloc(60*mib, legacy)
			idle, pending := r.alloc(40*mib, other), r.alloc(20*mib, legacy)
			must(t, dev.Fill(pending.Ptr(), 1, 1, other.Handle()))
			must(t, pending.RecordStream(other))
			r.free(idle, pending)

			calls, callsAtFault, faulted := 0, int64(0), false
			r.OnPressure(func(int64) { equal(t, "a callback ran after the fault", faulted, false) })
			r.OnOOM(func(*allocator.OOMError) { equal(t, "an observer ran after the fault", faulted, false) })
			retry := []sim.Call{sim.CallAlloc, sim.CallCreate, sim.CallMap, sim.CallSynchronize, sim.CallSynchronizeEvent}
			dev.Intercept(func(c sim.Call) error {
				if calls++; calls != at {
					return nil
				}
				struck[c], faulted, callsAtFault = true, true, dev.Count(retry...)
				return cudaext.ErrIllegalAddress
			})
			if _, err = r.Alloc(70*mib, legacy); err == nil {
				_, err = r.Alloc(100*mib, legacy)
			}
			if !faulted {
				wantErr(t, err, cudaext.ErrOutOfMemory)
				break
			}
			what := fmt.Sprintf("%q, call %d: %v: ", conf, at, err)
			_, isOOM := errors.AsType[*allocator.OOMError](err)
			equal(t, what+"is the fault", errors.Is(err, cudaext.ErrIllegalAddress), true)
			equal(t, what+"is out of memory", isOOM || errors.Is(err, cudaext.ErrOutOfMemory), false)
			equal(t, what+"failures", r.Stats().Map()["num_ooms"], 0)
			equal(t, what+"tries", dev.Count(retry...), callsAtFault)
			must(t, r.Check())
		}
		if !struck[sim.CallMemInfo] || !struck[sim.CallAlloc] && !struck[sim.CallCreate] {
			t.Errorf("%q: the fault struck only %v", conf, struck)
		}
	}
}
