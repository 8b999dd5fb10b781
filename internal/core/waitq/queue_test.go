package waitq_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

const mib = 1 << 20

// rig is an allocator with named calls. Sizes are MiB.
type rig struct {
	*allocator.Allocator
	t     *testing.T
	dev   *sim.Device
	scope *allocator.Scope // the one that steps use
	calls []*call
}

type call struct {
	name    string
	cancel  func()
	done    chan struct{}
	buffers []allocator.Buffer
	err     error
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) call(name string) *call {
	return r.calls[slices.IndexFunc(r.calls, func(c *call) bool { return c.name == name })]
}

type step func(*rig)

// wait starts an AllocWait with a deadline of a minute.
func wait(name string, sizes ...int64) step {
	return func(r *rig) {
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
		c, scope := &call{name: name, cancel: cancel, done: make(chan struct{})}, r.scope
		r.calls = append(r.calls, c)
		var bytes []int64
		for _, size := range sizes {
			bytes = append(bytes, size*mib)
		}
		go func() {
			defer close(c.done)
			c.buffers, c.err = scope.AllocWait(ctx, allocator.Stream{}, bytes...)
		}()
	}
}

// alloc is a plain allocation, which does not queue.
func alloc(name string, size int64) step {
	return func(r *rig) {
		c := &call{name: name, done: make(chan struct{}), buffers: make([]allocator.Buffer, 1)}
		c.buffers[0], c.err = r.scope.Alloc(size*mib, allocator.Stream{})
		close(c.done)
		r.calls = append(r.calls, c)
	}
}

func free(name string) step {
	return func(r *rig) {
		for _, buf := range r.call(name).buffers {
			r.must(buf.Free())
		}
	}
}

func inQuota(size int64) step {
	return func(r *rig) {
		r.scope = r.Scope("quota")
		r.must(r.scope.SetLimit(size * mib))
	}
}

func outsideQuota(r *rig)        { r.scope = r.Scope("plain") }
func cancel(name string) step    { return func(r *rig) { r.call(name).cancel() } }
func configure(conf string) step { return func(r *rig) { r.must(r.Configure(conf)) } }
func othersHold(size int64) step { return func(r *rig) { r.dev.SetOutside(size * mib) } }
func pass(d time.Duration) step  { return func(*rig) { time.Sleep(d) } }

func closeWithLeak(r *rig) {
	if _, leaked := errors.AsType[*allocator.LeakError](r.Close()); !leaked {
		r.t.Error("Close reports no leak")
	}
}

func (c *call) state() string {
	select {
	case <-c.done:
	default:
		return "waits"
	}
	for err, state := range map[error]string{
		context.Canceled: "is cancelled", context.DeadlineExceeded: "times out", cudaext.ErrOutOfMemory: "fails",
		allocator.ErrQueueFull: "is turned away", allocator.ErrClosed: "is closed",
	} {
		if errors.Is(c.err, err) {
			return state
		}
	}
	switch {
	case c.err != nil:
		return c.err.Error()
	case c.buffers[0].Live():
		return "holds"
	}
	return "is done"
}

// Each row has a device of 100 MiB. After each step, every call goes as far as it can.
func TestQueue(t *testing.T) {
	full := []step{alloc("x", 60), alloc("y", 40)}
	for _, row := range []struct {
		name          string
		before, calls []step
		want          string // of each call
		allocated     int64
	}{{
		name:  "a call that fits does not wait",
		calls: []step{wait("a", 40, 0, 60)},
		want:  "a holds", allocated: 100,
	}, {
		name: "one that could never fit fails at once", before: full,
		calls: []step{wait("a", 60, 60)},
		want:  "x holds, y holds, a fails", allocated: 100,
	}, {
		name: "a call holds none of its sizes while it waits", before: full,
		calls: []step{wait("a", 40, 40), free("y")},
		want:  "x holds, y is done, a waits", allocated: 60,
	}, {
		name: "one free serves as many as fit, in order", before: full,
		calls: []step{wait("a", 30), wait("b", 30), wait("c", 30), free("x")},
		want:  "x is done, y holds, a holds, b holds, c waits", allocated: 100,
	}, {
		name: "a later call that fits does not overtake", before: full,
		calls: []step{wait("a", 60), free("y"), wait("b", 20)},
		want:  "x holds, y is done, a waits, b waits", allocated: 60,
	}, {
		name: "a plain allocation does", before: full,
		calls: []step{wait("a", 60), free("y"), alloc("b", 20)},
		want:  "x holds, y is done, a waits, b holds", allocated: 80,
	}, {
		name: "when the first leaves, the next takes over", before: full,
		calls: []step{wait("a", 60), wait("b", 20), free("y"), cancel("a")},
		want:  "x holds, y is done, a is cancelled, b holds", allocated: 80,
	}, {
		name: "when a later one leaves, nobody moves up past the first", before: full,
		calls: []step{wait("a", 60), wait("b", 20), wait("c", 20), free("y"), cancel("b")},
		want:  "x holds, y is done, a waits, b is cancelled, c waits", allocated: 60,
	}, {
		name: "a deadline ends the wait", before: full,
		calls: []step{wait("a", 20), pass(time.Minute)},
		want:  "x holds, y holds, a times out", allocated: 100,
	}, {
		name: "max_waiters bounds the line", before: full,
		calls: []step{configure("max_waiters:1"), wait("a", 20), wait("b", 20)},
		want:  "x holds, y holds, a waits, b is turned away", allocated: 100,
	}, {
		name: "Close ends every wait", before: full,
		calls: []step{wait("a", 20), wait("b", 20), closeWithLeak},
		want:  "x holds, y holds, a is closed, b is closed", allocated: 100,
	}, {
		name: "a limit lowered to below the call fails it", before: full,
		calls: []step{wait("a", 60), configure("memory_limit:50MiB")},
		want:  "x holds, y holds, a fails", allocated: 100,
	}, {
		name:   "a raised limit serves it",
		before: []step{configure("memory_limit:60MiB"), alloc("x", 60)},
		calls:  []step{wait("a", 40), configure("memory_limit:100MiB")},
		want:   "x holds, a holds", allocated: 100,
	}, {
		name:   "with nothing live, no free can come",
		before: []step{othersHold(60)},
		calls:  []step{wait("a", 60)},
		want:   "a fails",
	}, {
		name:   "wait_for_others looks again",
		before: []step{configure("wait_for_others:True"), othersHold(60)},
		calls:  []step{wait("a", 60), othersHold(0), pass(time.Second)},
		want:   "a holds", allocated: 60,
	}, {
		name:   "a quota holds up only its own calls",
		before: []step{inQuota(40), alloc("x", 30)},
		calls:  []step{wait("a", 20), wait("b", 10), outsideQuota, wait("c", 20)},
		want:   "x holds, a waits, b waits, c holds", allocated: 50,
	}, {
		name:   "a free in the quota lets them go on",
		before: []step{inQuota(40), alloc("x", 30)},
		calls:  []step{wait("a", 20), wait("b", 20), wait("c", 20), free("x")},
		want:   "x is done, a holds, b holds, c waits", allocated: 40,
	}} {
		for _, policy := range []string{"expandable_segments:False", "expandable_segments:True"} {
			t.Run(row.name+"/"+policy, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					dev := sim.New(100 * mib)
					a, err := allocator.New(dev, allocator.WithoutEnvironment(), allocator.WithConf(policy))
					r := &rig{Allocator: a, t: t, dev: dev}
					r.must(err)
					for _, step := range slices.Concat([]step{outsideQuota}, row.before, row.calls) {
						step(r)
						synctest.Wait()
						r.must(errors.Join(r.Check(), dev.Err()))
					}
					var states []string
					for _, c := range r.calls {
						states = append(states, fmt.Sprint(c.name, " ", c.state()))
					}
					got := strings.Join(states, ", ")
					if got != row.want || r.Allocated() != row.allocated*mib {
						t.Errorf("\n got %s, with %d MiB\nwant %s, with %d MiB", got, r.Allocated()/mib, row.want, row.allocated)
					}
					if waiting := r.Stats().Waiting; waiting != int64(strings.Count(got, "waits")) {
						t.Errorf("%d calls count as waiting, in: %s", waiting, got)
					}
				})
			})
		}
	}
}
