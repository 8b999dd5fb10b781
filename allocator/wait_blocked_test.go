package allocator_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// inBubble runs a test on a clock that moves only when every goroutine is blocked.
func inBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// obstacles each keep 120 MiB from a waiter, and return what removes them.
var obstacles = map[string]func(r rig) (remove func()){
	"live buffer": func(r rig) func() {
		buf := r.alloc(120*mib, legacy)
		return func() { r.free(buf) }
	},
	"pinned segment": func(r rig) func() {
		p := r.pool(allocator.Segments)
		r.free(allocIn(r.t, p, 120*mib, legacy))
		bulk, pin := allocIn(r.t, p, 118*mib, legacy), allocIn(r.t, p, 2*mib, legacy) // in this order no guard objects
		r.free(bulk)
		return func() { r.free(pin) }
	},
	"small pins everywhere": func(r rig) func() {
		var halves [2][]allocator.Buffer
		for i := range 120 {
			halves[i%2] = append(halves[i%2], r.alloc(mib, legacy))
		}
		r.free(halves[0]...)
		return func() { r.free(halves[1]...) }
	},
	"pool of a graph": func(r rig) func() {
		p, s := r.pool(allocator.Segments), r.stream()
		r.during(p, func() { r.free(r.alloc(120*mib, s)) }, s)
		return func() { must(r.t, p.Close()) }
	},
}

func TestBlockedWaiterLeavesTheCacheAlone(t *testing.T) {
	costly := []sim.Call{sim.CallAlloc, sim.CallFree, sim.CallCreate, sim.CallRelease, sim.CallUnmap, sim.CallSynchronize, sim.CallSynchronizeEvent}
	eachPolicy(t, func(t *testing.T, conf string) {
		for name, block := range obstacles {
			for what, sizes := range map[string][]int64{"one size": {80 * mib}, "three sizes": {512, 12 * mib, 68 * mib}} {
				inBubble(t, name+", "+what, func(t *testing.T) {
					r := newRig(t, 180*mib, conf, sim.BookkeepingOnly())
					r.alloc(512, legacy) // with nothing live, the waiter would give up
					remove, busy := block(r), r.stream()
					call := r.queueUp(r, r.stream(), sizes...)
					synctest.Wait()

					before := r.dev.Count(costly...)
					for i := range 200 {
						r.free(r.alloc([]int64{4096, 4 * mib}[i%2], busy))
						synctest.Wait()
					}
					if calls := r.dev.Count(costly...) - before; calls > 30 {
						t.Errorf("%d driver calls for 200 allocations that should hit", calls)
					}
					equal(t, "returned while blocked", call.done.Load(), false)

					remove()
					time.Sleep(10 * time.Millisecond) // too short for a periodic retry
					equal(t, "served once there is room", call.done.Load(), true)
					r.free(call.served()...)
				})
			}
		}
	})
}

func (r rig) waitAtMost(timeout time.Duration, sizes ...int64) ([]allocator.Buffer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return r.AllocWait(ctx, legacy, sizes...)
}

func TestWaiterWaitsForOtherProcessesIfAsked(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for name, start := range map[string]func(t *testing.T) rig{
			"from the start": func(t *testing.T) rig { return newRig(t, 100*mib, conf+",wait_for_others:True") },
			"configured later": func(t *testing.T) rig {
				r := newRig(t, 100*mib, conf)
				must(t, r.Configure("wait_for_others:True"))
				return r
			},
		} {
			inBubble(t, name, func(t *testing.T) {
				r := start(t)
				r.dev.SetOutside(70 * mib)
				_, err := r.waitAtMost(time.Minute, 101*mib) // nobody could make room for that
				wantErr(t, err, cudaext.ErrOutOfMemory)
				_, err = r.waitAtMost(time.Minute, 60*mib)
				equal(t, "error", err, context.DeadlineExceeded)

				last := r.alloc(512, legacy)
				call := r.queueUp(r, legacy, 60*mib)
				r.free(last)
				time.Sleep(time.Minute)
				equal(t, "gave up with the last buffer", call.done.Load(), false)
				r.dev.SetOutside(0)
				r.free(call.served()...)
				r.closeClean()
			})
		}
	})
}

func TestWaiterAcceptsSizesThatAllocFitsInOrder(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 1))
			for range testenv.Size(1500, 150) {
				capacity := 2 * mib * (1 + random.Int64N(40))
				plain := newRig(t, capacity, conf, sim.BookkeepingOnly())
				var sizes []int64
				for len(sizes) < 12 {
					size := 1 + random.Int64N([]int64{mib, 4 * mib, 10 * mib, 30 * mib}[random.IntN(4)])
					if _, err := plain.Alloc(size, legacy); err != nil {
						break
					}
					sizes = append(sizes, size)
				}
				bufs, err := newRig(t, capacity, conf, sim.BookkeepingOnly()).waitAtMost(time.Minute, sizes...)
				if err != nil {
					t.Fatalf("%d on a card of %d MiB: %v", sizes, capacity/mib, err)
				}
				for i, buf := range bufs {
					equal(t, "size", buf.Len(), sizes[i])
				}
			}
		})
	})
}
