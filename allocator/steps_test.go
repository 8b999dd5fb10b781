package allocator_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// nextLine returns "file:line " for the line after the call, as a site begins.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d ", file, line+1)
}

func mentions(t tester, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestLeakAmongDroppedBuffersIsNamedInTime(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, startsAt := range []int64{0, 100}[:testenv.Size(2, 1)] {
			r, log := newLoggedRig(t, 3*droppedEachStep+mib, conf+",record_stacks:all")
			loading := r.alloc(80*mib, legacy) // an earlier, higher level must not hide the leak
			r.MarkStep()
			r.free(loading)
			must(t, r.EmptyCache())

			var kept []*allocator.Collected
			var first, last allocator.StepReport
			var site string
			for r.tryDropStep() == nil {
				if last.Step >= startsAt {
					site = nextLine()
					buf, err := r.Alloc(mib, legacy)
					must(t, err)
					c, err := buf.Collected()
					must(t, err)
					kept = append(kept, c)
				}
				if last = r.MarkStep(); first.Growth == nil {
					first = last
				}
			}
			if first.Growth == nil {
				t.Fatalf("out of memory after %d steps with no report", last.Step)
			}
			g, left := first.Growth, last.Step-first.Step
			equal(t, "bytes a step", g.BytesPerStep, mib)
			equal(t, "growing holders", len(g.Holders), 1)
			mentions(t, g.Holders[0].Site, site)
			if left < 35 || g.StepsLeft < left-4 || g.StepsLeft > left+4 {
				t.Errorf("at step %d it gave %d more steps, and there were %d", first.Step, g.StepsLeft, left)
			}
			equal(t, "warnings", strings.Count(log.String(), "\n")-strings.Count(log.String(), "comes in pages"), 1)
			mentions(t, log.String(), site)
			runtime.KeepAlive(kept)
		}
	})
}

func TestLoopsWithNoLeakRaiseNoAlarm(t *testing.T) {
	onlyOurCollections(t)
	eachPolicy(t, func(t *testing.T, conf string) {
		random := rand.New(rand.NewPCG(1, 2))
		var carried []allocator.Buffer
		for name, c := range map[string]struct {
			capacity int64
			steps    int
			step     func(r rig)
		}{
			"steady": {gib, 2000, func(r rig) { r.free(r.alloc(30*mib, legacy), r.alloc(100, legacy)) }},
			"varying shapes, live at the mark": {gib, 5000, func(r rig) {
				r.free(carried...)
				carried = nil
				for range 3 + random.IntN(2) {
					carried = append(carried, r.alloc(mib+random.Int64N(40*mib), legacy))
				}
			}},
			"dropped on a large card": {80 * gib, testenv.Size(500, 100), rig.dropStep},
			"dropped on a tight card": {droppedEachStep + 13*mib, testenv.Size(100, 20), rig.dropStep},
		} {
			r, log := newLoggedRig(t, c.capacity, conf+",record_stacks:all")
			for range c.steps {
				c.step(r)
				report := r.MarkStep()
				if report.Growth != nil || carried == nil && (report.Outlier || report.Step > 1 && report.Used != report.Typical) {
					t.Fatalf("%s: %+v", name, report)
				}
			}
			carried = nil
			equal(t, "log", log.String(), "")
			if n := r.Stats().Collections; c.capacity > gib && n > int64(c.steps/16+5) {
				t.Errorf("%s: %d collections", name, n)
			}
		}
	})
}

func TestRareLongBatchIsAnOutlier(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf)
		r.alloc(100*mib, legacy)
		for step := int64(1); step <= 300; step++ {
			size := (40 + step%5*2) * mib
			if step%50 == 0 {
				size = 400 * mib
			}
			r.free(r.alloc(size, legacy))
			r.ResetPeaks() // is no business of the steps'
			report := r.MarkStep()
			if report.Outlier != (step%50 == 0) || report.Growth != nil || step > 1 && report.Used != size {
				t.Fatalf("%+v after %d bytes", report, size)
			}
		}
	})
}

func TestGrowthIsNamedByLabelAndEnds(t *testing.T) {
	r := newRig(t, gib, "")
	history := r.Scope("history")
	var report allocator.StepReport
	for range 12 {
		scopeAlloc(t, history, 512)
		report = r.MarkStep()
	}
	equal(t, "holder", report.Growth.Holders[0], allocator.Holder{Label: "history", Buffers: 12, Bytes: 12 * 512})
	must(t, history.Close())
	equal(t, "growth after the free", r.MarkStep().Growth, nil)
}

func TestStepsBesideMemoryOffTheDevice(t *testing.T) {
	r := newRig(t, 256*mib, "host_overflow:1GiB", sim.BookkeepingOnly())
	model := r.pool(allocator.Pages)
	weights, err := model.Alloc(128*mib, legacy)
	must(t, err)
	r.MarkStep()
	var onHost allocator.Buffer
	for _, c := range []struct {
		name        string
		first, last func()
		used        int64
	}{
		{"a pool falls asleep", nil, func() { must(t, model.Sleep(allocator.DiscardContents)) }, 32 * mib},
		{"it sleeps", nil, nil, 32 * mib},
		{"it wakes", func() { must(t, model.Wake(t.Context())) }, nil, 32 * mib},
		{"it wakes after the peak", func() { must(t, model.Sleep(allocator.DiscardContents)) }, func() { must(t, model.Wake(t.Context())) }, 32 * mib},
		{"a buffer overflows", func() { onHost = r.alloc(300*mib, legacy) }, nil, 332 * mib},
		{"it stays", nil, nil, 32 * mib},
		{"it goes after the peak", nil, func() { r.free(onHost) }, 32 * mib},
		{"a sleeping buffer goes", func() { must(t, model.Sleep(allocator.DiscardContents)) }, func() { r.free(weights) }, 32 * mib},
	} {
		if c.first != nil {
			c.first()
		}
		r.free(r.alloc(32*mib, legacy))
		if c.last != nil {
			c.last()
		}
		equal(t, "used in a step in which "+c.name, r.MarkStep().Used, c.used)
	}
}
