package allocator_test

import (
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/testenv"
)

func (r rig) collected(size int64) *allocator.Collected {
	c, err := r.alloc(size, legacy).Collected()
	must(r.t, err)
	return c
}

const droppedEachStep = 33 * mib

// dropStep allocates a step's buffers and frees none.
func (r rig) dropStep() { must(r.t, r.tryDropStep()) }

func (r rig) tryDropStep() error {
	for _, size := range []int64{20 * mib, 12 * mib, mib / 2, mib / 2} {
		buf, err := r.Alloc(size, legacy)
		if err != nil {
			return err
		}
		c, err := buf.Collected()
		must(r.t, err)
		defer runtime.KeepAlive(c)
	}
	return nil
}

// onlyOurCollections stops the Go collector from running by itself.
func onlyOurCollections(t *testing.T) {
	old := debug.SetGCPercent(-1)
	t.Cleanup(func() { debug.SetGCPercent(old) })
}

func TestDroppingLoopRunsOnASmallCard(t *testing.T) {
	onlyOurCollections(t)
	steps := testenv.Size(10_000, 60)
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 3*droppedEachStep+mib, conf)
		for range steps {
			r.dropStep()
			if report := r.MarkStep(); report.Growth != nil || report.Outlier {
				t.Fatalf("false alarm: %+v", report)
			}
		}
		if s := r.Stats(); s.Failures != 0 || s.Collections > int64(steps)*2/3 {
			t.Errorf("%d failures and %d collections", s.Failures, s.Collections)
		}
		r.closeClean()
	})
}

func TestManyGoroutinesDropBuffers(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 64*12*mib, conf)
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for i := range 200 {
					if c := r.collected(12 * mib); i%4 == 0 {
						must(t, c.Free())
					}
				}
			})
		}
		wg.Wait()
		r.closeClean()
	})
}

func TestFruitlessCollectionsAreRationed(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf)
		held := r.alloc(60*mib, legacy)
		_ = r.oom(60*mib, legacy)
		equal(t, "collections with no collected buffer", r.Stats().Collections, 0)

		kept, err := held.Collected()
		must(t, err)
		const failures = 400
		for range failures {
			_ = r.oom(60*mib, legacy)
		}
		if n := r.Stats().Collections; n == 0 || n > failures/4 {
			t.Errorf("%d collections for %d failures", n, failures)
		}
		equal(t, "reachable buffer live", kept.Buffer().Live(), true)
		soon(t, "the end of the pause", func() bool {
			_, err := r.Alloc(60*mib, legacy)
			return err == nil
		})
	})
}

func TestCollectedBufferIsFreedOnce(t *testing.T) {
	for _, conf := range []string{"", "debug:True"} {
		r := newRig(t, 100*mib, conf)
		c := r.collected(mib)
		_, err := c.Buffer().Collected()
		wantErr(t, err, allocator.ErrForeign)
		part, err := c.Buffer().Slice(0, 8)
		must(t, err)
		_, err = part.Collected()
		wantErr(t, err, allocator.ErrNotLive)
		must(t, c.Free())
		wantErr(t, c.Free(), allocator.ErrNotLive)

		scope := r.Scope("step")
		c, err = scopeAlloc(t, scope, mib).Collected()
		must(t, err)
		must(t, scope.Close())
		successor := r.alloc(mib, legacy)
		equal(t, "address reused", successor.Ptr(), c.Buffer().Ptr())

		dropped := r.alloc(mib, legacy) // unlike what Collected.Buffer gives, it keeps nothing
		_, err = dropped.Collected()
		must(t, err)
		runtime.GC()
		soon(t, "the cleanup", func() bool { return !dropped.Live() })
		r.free(successor)
		r.closeClean()
	}
}

func TestCloseReportsOnlyReachableCollectedBuffers(t *testing.T) {
	r := newRig(t, 100*mib, "")
	kept := r.collected(mib)
	r.dropStep()
	leak, ok := errors.AsType[*allocator.LeakError](r.Close())
	if !ok || leak.Buffers != 1 {
		t.Fatalf("got %v", leak)
	}
	runtime.KeepAlive(kept)
	runtime.GC()
	soon(t, "the last cleanup releasing the rest", func() bool { return r.dev.Used() == 0 })
}
