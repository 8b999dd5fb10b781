package onnx

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/testenv/onnxmodel"
)

func inParallel(o *ort.SessionOptions) error { return o.SetExecutionMode(ort.ExecutionModeParallel) }

// patient ends a test that would otherwise hang.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// waitingRun starts a run, and returns once that is the n-th call in the queue.
func waitingRun(ctx context.Context, t *testing.T, a *allocator.Allocator, m model, rows int, n int64) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- m.wait(ctx, 1, rows) }()
	for a.Stats().Waiting < n {
		select {
		case err := <-done:
			t.Fatalf("the run did not wait: %v", err)
		case <-time.After(time.Millisecond):
		}
	}
	return done
}

// The need of these models falls between layers and peaks late, and the quota has room for exactly one run.
func TestRunsThatFitAloneAllComplete(t *testing.T) {
	if !onMock(t) {
		return
	}
	const rows = 128
	for _, configure := range []func(*ort.SessionOptions) error{nil, inParallel} {
		a := newAllocator(t, 0)
		tenant := a.Scope("tenant")
		want := onnxmodel.New(1, width, 96, 2, 64, 3, 128, width)
		var models [2]model
		for i := range models {
			models[i] = loadModel(t, a, want, Config{Scope: tenant.Scope(fmt.Sprint(i)), Configure: configure})
		}
		weights := a.Allocated()
		must(t, models[0].try(1, rows))
		must(t, tenant.SetLimit(a.Stats().AllocatedBytes.All.Peak))
		// The engine's threads are noticed at a session's first run.
		must(t, errors.Join(models[0].wait(patient(t), 1, 1), models[1].wait(patient(t), 1, 1)))
		ballast, err := tenant.Alloc(rows*width*4+512, allocator.Stream{})
		must(t, err)
		first := waitingRun(patient(t), t, a, models[0], rows, 1)
		var all sync.WaitGroup
		for g := range 6 {
			all.Go(func() {
				for run := range 10 {
					if err := models[g%2].wait(patient(t), uint64(run), rows-g); err != nil {
						t.Error(err)
					}
				}
			})
		}
		must(t, ballast.Free())
		all.Wait()
		must(t, <-first)
		if a.Allocated() != weights {
			t.Errorf("%d bytes are live, want the weights, %d", a.Allocated(), weights)
		}
	}
}

func TestRunWaitsForRoomAndCountsNoFailure(t *testing.T) {
	if !onMock(t, fmt.Sprint("MOCKCUDA_BYTES=", 64<<20)) {
		return
	}
	for _, c := range []struct {
		quota, ballast int64
		configure      func(*ort.SessionOptions) error
	}{{20 << 20, 10 << 20, nil}, {20 << 20, 10 << 20, inParallel}, {allocator.NoLimit, 50 << 20, nil}} {
		a := newAllocator(t, 0)
		scope := a.Scope("tenant")
		must(t, scope.SetLimit(c.quota))
		m := load(t, a, 4096, Config{Scope: scope, Configure: c.configure})
		ballast, err := scope.Alloc(c.ballast, allocator.Stream{})
		must(t, err)
		before := a.Allocated()
		large := waitingRun(patient(t), t, a, m, 1024, 1)
		small := waitingRun(patient(t), t, a, m, 1, 2) // it fits, but must not overtake
		if a.Allocated() != before {
			t.Errorf("waiting runs hold %d bytes", a.Allocated()-before)
		}
		must(t, errors.Join(ballast.Free(), <-large, <-small, m.Destroy(), a.EmptyCache()))
		if n := a.Stats().Failures; n != 0 {
			t.Errorf("%d failures were counted", n)
		}
	}
}

func TestWaitEnds(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	neighbour := load(t, a, 256, Config{})
	for _, want := range []error{context.Canceled, allocator.ErrClosed} {
		scope := a.Scope("tenant")
		must(t, scope.SetLimit(1<<20))
		m := load(t, a, 256, Config{Scope: scope})
		_, err := scope.Alloc(900<<10, allocator.Stream{})
		must(t, err)
		ctx, cancel := context.WithCancel(patient(t))
		done := waitingRun(ctx, t, a, m, 512, 1)
		must(t, neighbour.wait(ctx, 1, 512))
		if errors.Is(want, context.Canceled) {
			cancel()
		} else {
			must(t, m.Destroy())
		}
		if err := <-done; !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		cancel()
		if err := neighbour.wait(ctx, 1, 1); !errors.Is(err, context.Canceled) {
			t.Errorf("with an ended context a run gives %v", err)
		}
		must(t, errors.Join(m.Destroy(), scope.Close()))
	}
	if err := neighbour.wait(nil, 1, 1); err == nil { //nolint:staticcheck // bad input
		t.Error("a nil context gave no error")
	}
}

func TestRunThatCannotFitBesideItsWeightsDoesNotWait(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	scope := a.Scope("tenant")
	must(t, scope.SetLimit(1<<20))
	m := load(t, a, 4096, Config{Scope: scope}) // 128 KiB of weights
	oom := oomOf(t, m.wait(patient(t), 1, 60), allocator.CauseLimit)
	if s := a.Stats(); oom.Quota.Label != "tenant" || s.Failures != 1 || a.Allocated() != 128<<10 {
		t.Errorf("%d failures, %d bytes live: %v", s.Failures, a.Allocated(), oom)
	}
	must(t, m.wait(patient(t), 1, 50))
	for _, limit := range []int64{128 << 10, 64 << 10} { // which leave not a byte
		must(t, scope.SetLimit(limit))
		_ = oomOf(t, m.wait(patient(t), 1, 1), allocator.CauseLimit)
	}
}

// The cache here could serve the weights a second time, and asking whether the run can fit must not take that.
func TestAskingWhetherARunFitsTakesNothing(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	m, err := newMemory(a, nil, allocator.Stream{})
	must(t, err)
	weight, err := m.allocIdle(4096)
	must(t, err)
	cached, err := a.Alloc(8192, m.stream)
	must(t, errors.Join(err, cached.Free()))
	before := a.Stats().Allocations.All.Added
	_, err = m.waitFor(patient(t), nil)
	must(t, errors.Join(err, m.couldFit([]int64{4096})))
	if n := a.Stats().Allocations.All.Added - before; n != 0 {
		t.Errorf("it allocated %d buffers", n)
	}
	must(t, errors.Join(m.free(weight), m.close()))
}

// Each layer fits the limit, but only once the segment of the one before is released.
func TestRunThatNeedsTheCacheReleasedOnItsWay(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0, allocator.WithConf("expandable_segments:False"), allocator.WithLimit(24<<20))
	m := loadModel(t, a, onnxmodel.New(1, width, 3072, 1, 4096, width), Config{})
	must(t, m.wait(patient(t), 1, 1024))
	if s := a.Stats(); s.Failures != 0 || s.Retries == 0 {
		t.Errorf("%d failures, and the cache was released %d times", s.Failures, s.Retries)
	}
}

func TestAdviceNamesOnlyCallsThatASessionHas(t *testing.T) {
	if !onMock(t) {
		return
	}
	a := newAllocator(t, 0)
	scope := a.Scope("tenant")
	must(t, scope.SetLimit(1<<20))
	m := load(t, a, 256, Config{Scope: scope})
	_, err := scope.Alloc(900<<10, allocator.Stream{})
	must(t, err)
	if text := m.try(1, 512).Error(); strings.Contains(text, "AllocWait") || !strings.Contains(text, "Session.RunContext") {
		t.Errorf("a run says: %s", text)
	}
	_, err = NewSession(a, configOf(onnxmodel.New(1, width, 16384, width), Config{Scope: scope}))
	if advice := strings.ToLower(fmt.Sprint(oomOf(t, err, allocator.CauseLimit).Advice)); strings.Contains(advice, "wait") {
		t.Errorf("loading says: %s", advice)
	}
	must(t, errors.Join(m.Destroy(), scope.Close()))
}
