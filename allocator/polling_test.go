package allocator_test

import (
	"fmt"
	"maps"
	"testing"
	"testing/synctest"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/simconfig"
)

// uncounted is a device whose work seems to complete by itself, as a GPU's does.
// The events in stuck never do.
type uncounted struct {
	*sim.Device
	recorded, stuck map[cudaext.Event]bool
}

func (uncounted) HostWaits() uint64 { return 0 }

func (d uncounted) RecordEvent(e cudaext.Event, s cudaext.Stream) error {
	d.recorded[e] = true
	return d.Device.RecordEvent(e, s)
}

func (d uncounted) QueryEvent(e cudaext.Event) (bool, error) {
	done, err := d.Device.QueryEvent(e)
	return done && !d.stuck[e], err
}

// newUncountedRig starts with so many streams whose frees stay pending, first in line to be polled.
func newUncountedRig(t tester, conf string, stuck int) rig {
	dev := uncounted{sim.New(64*gib, sim.BookkeepingOnly()), map[cudaext.Event]bool{}, map[cudaext.Event]bool{}}
	r := newRigOn(t, dev.Device, dev, allocator.WithConf(conf))
	r.pendOn(stuck)
	maps.Copy(dev.stuck, dev.recorded)
	return r
}

func (r rig) freeAfter(buf allocator.Buffer, s allocator.Stream) {
	must(r.t, buf.RecordStream(s))
	r.free(buf)
}

// pendOn leaves a small free pending on each of n new streams.
func (r rig) pendOn(n int) []allocator.Stream {
	streams := make([]allocator.Stream, n)
	for i := range streams {
		streams[i] = r.stream()
		r.freeAfter(r.alloc(512, legacy), streams[i])
	}
	return streams
}

func (r rig) hits(n int) {
	for range n {
		must(r.t, r.alloc(4096, legacy).Free())
	}
}

func (r rig) pendingFrees() int64 {
	s := r.Stats()
	return s.Active.All.Current - s.Allocations.All.Current
}

func (r rig) queriesOf(f func()) int64 {
	before := r.dev.Count(sim.CallQueryEvent)
	f()
	return r.dev.Count(sim.CallQueryEvent) - before
}

func TestWarmHitsDoNotAllocateOnAnyPath(t *testing.T) {
	eachPoolPolicy(t, func(t *testing.T, conf string, policy allocator.Policy) {
		for _, way := range []string{"plain", "scope", "pointer", "pool", "history"} {
			for _, beside := range []string{"nothing", "pending frees", "a waiter"} {
				inBubble(t, way+" beside "+beside, func(t *testing.T) {
					// With the peer's rules the simulator's events allocate nothing either.
					r := newRig(t, 256*mib, conf, simconfig.PeerRules)
					alloc, free := r.Alloc, allocator.Buffer.Free
					switch way {
					case "scope":
						alloc = r.Scope("step").Alloc
					case "pointer":
						free = func(buf allocator.Buffer) error { return r.FreePtr(buf.Ptr()) }
					case "pool":
						alloc = r.pool(policy).Alloc
					case "history":
						must(t, r.Configure("history:64"))
					}
					other := r.stream()
					step := func() {
						for _, size := range [...]int64{512, 4096, 2 * mib, 3 * mib} {
							buf, err := alloc(size, legacy)
							must(t, err)
							if beside == "pending frees" {
								must(t, buf.RecordStream(other))
							}
							must(t, free(buf))
						}
						r.dev.Finish()
					}
					if beside == "a waiter" {
						r.alloc(150*mib, other)
						call := r.queueUp(r, other, 150*mib)
						defer synctest.Wait()
						defer call.cancel()
						synctest.Wait()
					}
					for range 10 {
						step()
					}
					misses := r.Stats().Misses
					// One run, since the average over several is rounded down.
					allocations := testing.AllocsPerRun(1, func() {
						for range 200 {
							step()
						}
					})
					equal(t, "misses once warm", r.Stats().Misses-misses, 0)
					equal(t, "Go allocations", allocations, 0)
					equal(t, "a call is waiting", r.Stats().Waiting == 1, beside == "a waiter")
				})
			}
		}
	})
}

func TestQueriesOfAHitDoNotGrowWithPendingStreams(t *testing.T) {
	const hits = 3200
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, streams := range []int{1, 30, 1000} {
			r := newRig(t, gib, conf, sim.BookkeepingOnly())
			r.pendOn(streams)
			if got := r.queriesOf(func() { r.hits(hits) }); got > hits/32 {
				t.Errorf("%d hits beside %d pending streams made %d queries", hits, streams, got)
			}
			idle := r.stream()
			if got := r.queriesOf(func() {
				for range hits {
					must(t, r.dev.SynchronizeStream(idle.Handle()))
					r.hits(1)
				}
			}); got > 2*hits {
				t.Errorf("%d hits, each after a wait, beside %d pending streams made %d queries", hits, streams, got)
			}
			equal(t, "pending frees", r.pendingFrees(), int64(streams))
		}
	})
}

func TestQueriesOfAMissDoNotGrowWithPendingStreams(t *testing.T) {
	const misses = 20
	for _, conf := range []string{"", "expandable_segments:True"} {
		r := newRig(t, 64*gib, conf, sim.BookkeepingOnly())
		r.pendOn(3000)
		before := r.Stats().Misses
		got := r.queriesOf(func() {
			for r.Stats().Misses < before+misses {
				r.alloc(mib, legacy)
			}
		})
		if got > 600*misses {
			t.Errorf("%q: %d misses beside 3000 pending streams made %d queries", conf, misses, got)
		}
	}
}

func TestWaitForEverythingIsNoticedByTheNextHit(t *testing.T) {
	r := newRig(t, gib, "", sim.BookkeepingOnly())
	r.pendOn(1000)
	must(t, r.dev.Synchronize())
	r.hits(1)
	equal(t, "pending frees", r.pendingFrees(), 0)
}

func TestNoStreamsFreesStarve(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, n := range []int{1, 5, 300} {
			r := newUncountedRig(t, conf, 0)
			streams := r.pendOn(n)
			misses, stuck := r.Stats().Misses, int64(n)
			for i := n - 1; i >= 0; i -= 3 {
				must(t, r.dev.SynchronizeStream(streams[i].Handle()))
				stuck--
			}
			r.hits(1024 + 32*n) // a round, which slows as the queues get fewer
			equal(t, "pending frees", r.pendingFrees(), stuck)
			equal(t, "misses", r.Stats().Misses, misses)
		}
	})
}

func TestMissIsNeverForWantOfAPoll(t *testing.T) {
	const size = 64 * mib
	type source interface {
		Alloc(int64, allocator.Stream) (allocator.Buffer, error)
		TryAlloc(int64, allocator.Stream) (allocator.Buffer, bool, error)
	}
	// Each holds buf's memory behind work on owner or user, and returns the stream that can reuse it.
	holds := map[string]func(r rig, buf allocator.Buffer, owner, user allocator.Stream) allocator.Stream{
		"recorded": func(r rig, buf allocator.Buffer, owner, user allocator.Stream) allocator.Stream {
			r.freeAfter(buf, user)
			return owner
		},
		"user retired": func(r rig, buf allocator.Buffer, owner, user allocator.Stream) allocator.Stream {
			r.freeAfter(buf, user)
			must(r.t, user.Retire())
			return owner
		},
		"owner retired": func(r rig, buf allocator.Buffer, owner, user allocator.Stream) allocator.Stream {
			r.free(buf)
			must(r.t, owner.Retire())
			return user
		},
		"owner long retired": func(r rig, buf allocator.Buffer, owner, user allocator.Stream) allocator.Stream {
			must(r.t, owner.Retire())
			r.dev.Finish()
			r.hits(32 * 400)
			r.freeAfter(buf, user)
			return r.stream()
		},
	}
	eachPoolPolicy(t, func(t *testing.T, conf string, policy allocator.Policy) {
		for name, hold := range holds {
			for _, how := range []string{"Alloc", "TryAlloc", "pool"} {
				t.Run(fmt.Sprint(name, ", ", how), func(t *testing.T) {
					r := newUncountedRig(t, conf, 200)
					var from source = r.Allocator
					if how == "pool" {
						from = r.pool(policy)
					}
					owner, user := r.stream(), r.stream()
					buf, err := from.Alloc(size, owner)
					must(t, err)
					next := hold(r, buf, owner, user)
					r.dev.Finish()

					before := r.Stats().Misses
					if how == "TryAlloc" {
						_, _, err = from.TryAlloc(size, next)
					} else {
						_, err = from.Alloc(size, next)
					}
					must(t, err)
					equal(t, "misses", r.Stats().Misses, before)
				})
			}
		}
	})
}

// An operation is a hit and its free.
func BenchmarkScalePendingStreams(b *testing.B) {
	compareScales(b, 1, 1000, func(scale int) func(int) {
		r := newRig(b, gib, "", simconfig.PeerRules)
		r.pendOn(scale)
		return r.hits
	})
}
