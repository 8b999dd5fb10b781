package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// The simulator reports any use of a dead handle, and any memory that is reused under queued work.

// foreign returns a new stream of a library's.
func (r rig) foreign() allocator.Stream {
	handle, err := r.dev.CreateStream()
	must(r.t, err)
	s, err := r.AdoptStream(handle)
	must(r.t, err)
	return s
}

func (r rig) destroy(s allocator.Stream) { must(r.t, r.dev.DestroyStream(s.Handle())) }

// busy queues a write of buf on s.
func (r rig) busy(buf allocator.Buffer, s allocator.Stream) allocator.Buffer {
	must(r.t, r.dev.Launch(s.Handle(), sim.Work{Name: "write", Writes: []sim.Range{{Ptr: buf.Ptr(), Size: buf.Len()}}}))
	return buf
}

func eachMode(t *testing.T, test func(t *testing.T, conf string)) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, mode := range []string{"", ",debug:True", ",host_overflow:64MiB"} {
			t.Run(mode, func(t *testing.T) { test(t, conf+mode) })
		}
	})
	t.Run("no_caching", func(t *testing.T) { test(t, "no_caching:True") })
}

func TestDeadStreamHarmsNoOtherCall(t *testing.T) {
	for name, call := range map[string]func(rig){
		"Alloc":      func(r rig) { s := r.stream(); r.free(r.busy(r.alloc(26*mib, s), s)) },
		"pool":       func(r rig) { buf, err := r.pool(allocator.Pages).Alloc(26*mib, legacy); must(r.t, err); r.free(buf) },
		"EmptyCache": func(r rig) { must(r.t, r.EmptyCache()) },
		"Trim":       func(r rig) { must(r.t, r.Trim(0)) },
		"Available":  func(r rig) { r.free(r.busy(r.alloc(r.Available(legacy), legacy), legacy)) },
		"AllocWait": func(r rig) {
			bufs, err := r.AllocWait(context.Background(), legacy, 26*mib)
			must(r.t, err)
			r.free(r.busy(bufs[0], legacy))
		},
		"growable": func(r rig) {
			g, err := r.NewGrowable(gib, legacy)
			must(r.t, err)
			must(r.t, g.Resize(26*mib))
			r.busy(g.Buffer(), legacy)
			must(r.t, g.Free())
		},
		"CheckGuards": func(r rig) {
			if err := r.CheckGuards(); !errors.Is(err, errors.ErrUnsupported) {
				must(r.t, err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachMode(t, func(t *testing.T, conf string) {
				r := newRig(t, 40*mib, conf)
				s := r.foreign()
				kept := r.alloc(512, s)
				g, err := r.NewGrowable(gib, s)
				must(t, err)
				must(t, g.Resize(10*mib))
				r.busy(g.Buffer(), s)
				r.free(r.busy(r.alloc(14*mib, s), s))
				must(t, g.Resize(0))
				r.destroy(s)

				call(r)
				must(t, errors.Join(kept.Free(), g.Free()))
				r.closeClean()
			})
		})
	}
}

func TestReusedHandleIsANewStream(t *testing.T) {
	for name, next := range map[string]func(rig) allocator.Stream{"adopted": rig.foreign, "created": rig.stream} {
		t.Run(name, func(t *testing.T) {
			eachPolicy(t, func(t *testing.T, conf string) {
				r := newRig(t, 64*mib, conf)
				old := r.foreign()
				shared := r.alloc(512, legacy)
				must(t, shared.RecordStream(old))
				r.busy(shared, old)
				r.free(r.busy(r.alloc(40*mib, old), old))
				r.destroy(old)

				s := next(r)
				equal(t, "handle", s.Handle(), old.Handle())
				_, err := r.Alloc(512, old)
				wantErr(t, err, allocator.ErrStream)
				r.free(shared)
				must(t, old.Retire())
				equal(t, "events on the new stream for the old", r.dev.Count(sim.CallRecordEvent), 0)
				r.free(r.busy(r.alloc(512, legacy), legacy), r.busy(r.alloc(40*mib, s), s))
			})
		})
	}
}

func TestForeignStream(t *testing.T) {
	r := newRig(t, gib, "")
	find := func(handle cudaext.Stream) allocator.Stream {
		id, err := r.dev.StreamID(handle)
		must(t, err)
		calls := r.dev.Count()
		s, err := r.ForeignStream(handle, id)
		must(t, err)
		equal(t, "driver calls", r.dev.Count(), calls)
		return s
	}
	adopted, own := r.foreign(), r.stream()
	for range 2 {
		equal(t, "an adopted stream", find(adopted.Handle()), adopted)
		equal(t, "a created stream", find(own.Handle()), own)
		equal(t, "the legacy stream", find(cudaext.LegacyStream), legacy)
	}
	must(t, adopted.Retire())
	again := find(adopted.Handle())
	r.free(r.alloc(512, again))
	r.destroy(again)
	handle, err := r.dev.CreateStream()
	must(t, err)
	equal(t, "handle", handle, again.Handle())
	equal(t, "the same Stream for another id", find(handle) == again, false)

	r.dev.FailNext(sim.CallStreamID, cudaext.ErrNotSupported)
	_, err = r.ForeignStream(handle, 0)
	wantErr(t, err, errors.ErrUnsupported)
	r.dev.FailNext(sim.CallStreamID, cudaext.ErrNotSupported)
	s, err := r.AdoptStream(handle)
	must(t, err)
	equal(t, "by its handle, on an old driver", s, find(handle))
}

func TestPerThreadStreamsHaveACacheEach(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf)
		var threads [2]allocator.Stream
		for i := range threads {
			var err error
			threads[i], err = r.ForeignStream(cudaext.PerThreadStream, uint64(100+i))
			must(t, err)
			equal(t, "handle", threads[i].Handle(), cudaext.PerThreadStream)
		}
		r.alloc(512, threads[0]) // so that its segment stays
		first := r.alloc(512, threads[0])
		r.free(first)
		equal(t, "reused on another thread", r.alloc(512, threads[1]).Ptr() == first.Ptr(), false)
		equal(t, "reused on its own", r.alloc(512, threads[0]).Ptr(), first.Ptr())

		s := r.stream()
		buf := r.alloc(512, s)
		must(t, buf.RecordStream(threads[0]))
		r.free(r.busy(buf, threads[0]))
		r.busy(r.alloc(512, s), s)
		wantErr(t, r.pool(allocator.Segments).Capturing(func() error { return nil }, threads[0]), allocator.ErrCapture)
	})
}

func TestAdoptingLeavesACaptureIntact(t *testing.T) {
	r := newRig(t, gib, "")
	s := r.foreign()
	graphs, err := r.dev.Graphs()
	must(t, err)
	_, err = graphs.Capture(s.Handle(), func() error {
		again, err := r.AdoptStream(s.Handle())
		equal(t, "the stream", again, s)
		return err
	})
	must(t, err)
}

// shortLived has n streams each use memory of the allocator, a pool and a growable buffer, and die.
// Unless reuse is set, each handle is then taken by a stream that the allocator never sees.
func shortLived(r rig, pool *allocator.Pool, n int, reuse bool) {
	for range n {
		s := r.foreign()
		buf, err := pool.Alloc(512, s)
		must(r.t, err)
		g, err := r.NewGrowable(2*mib, s)
		must(r.t, err)
		must(r.t, g.Resize(512))
		r.busy(g.Buffer(), s)
		r.free(r.busy(r.alloc(512, s), s), r.busy(buf, s))
		must(r.t, g.Free())
		if r.destroy(s); !reuse {
			_, err := r.dev.CreateStream()
			must(r.t, err)
		}
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestDeadStreamsDoNotPileUp(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, reuse := range []bool{true, false} {
			t.Run(fmt.Sprint("reused handles ", reuse), func(t *testing.T) {
				const first = 1000
				more := testenv.Size(9000, 1000)
				r := newRig(t, gib, conf, sim.BookkeepingOnly()) // the bound is a share of the card
				pool := r.pool(allocator.Segments)
				shortLived(r, pool, first, reuse)
				peak, calls, bytes := r.dev.Peak(), r.dev.Count(), liveHeap()
				shortLived(r, pool, more, reuse)
				calls, bytes = (r.dev.Count()-calls)*first/int64(more)-calls, liveHeap()-bytes
				t.Logf("peak %d MiB, then %d; driver calls per 1000 streams %+d; Go heap %+d KiB", peak/mib, r.dev.Peak()/mib, calls, bytes>>10)
				equal(t, "the peak is that of a few dozen streams", r.dev.Peak() <= 3*40*2*mib, true)
				equal(t, "later streams cost more calls", calls > first/10, false)
				// A Stream with its caches is some 2 KiB, and the simulator keeps less for a handle.
				equal(t, "streams stay on the Go heap", bytes > 512*int64(more), false)
			})
		}
	})
}

// Only a wait for the whole device frees their caches, and a roomy card is no reason for one.
func TestDeadStreamsKeepASmallShareOfALargeCard(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		peak := func(alloc func(rig, allocator.Stream) allocator.Buffer) int64 {
			r := newRig(t, 80*gib, conf, sim.BookkeepingOnly())
			for i := range 1000 {
				if i == 100 && conf != thrifty {
					equal(t, "waits so far", r.dev.Count(sim.CallSynchronize), 0)
				}
				s := r.foreign()
				r.free(r.busy(alloc(r, s), s))
				must(t, r.Check()) // which outlasts any wait that a served AllocWait has left behind
			}
			return r.dev.Peak()
		}
		plain := peak(func(r rig, s allocator.Stream) allocator.Buffer { return r.alloc(32*mib, s) })
		equal(t, "at most a tenth of the card", plain <= 8*gib, true)
		equal(t, "the peak under AllocWait", peak(func(r rig, s allocator.Stream) allocator.Buffer {
			bufs, err := r.AllocWait(t.Context(), s, 32*mib)
			must(t, err)
			return bufs[0]
		}), plain)
	})
}

func TestStreamsThatOnlyReadLeaveNothing(t *testing.T) {
	r := newRig(t, gib, "")
	for range 100 {
		s, buf := r.foreign(), r.alloc(512, legacy)
		must(t, buf.RecordStream(s))
		r.free(buf)
		r.destroy(s)
		r.dev.Finish()
	}
	r.free(r.alloc(512, legacy))
	must(t, r.EmptyCache())
	equal(t, "waits for the device", r.dev.Count(sim.CallSynchronize), 0)
}

// A sweep cannot tell the living from the dead, so it must leave a living stream its order.
func TestSweepSparesLiveBuffers(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf, sim.BookkeepingOnly())
		s := r.foreign()
		r.alloc(512, s) // so that its segment stays
		kept, idle := r.alloc(512, s), r.alloc(30*mib, s)
		r.free(r.busy(idle, s))
		shortLived(r, r.pool(allocator.Segments), 40, false)
		taken := r.busy(r.alloc(30*mib, legacy), legacy)
		equal(t, "another stream has the idle memory, unless slack released it", taken.Ptr() == idle.Ptr() || conf == thrifty, true)
		r.free(r.busy(kept, s))
		for range 80 {
			r.busy(r.alloc(mib, legacy), legacy)
		}
		again, err := r.AdoptStream(s.Handle())
		must(t, err)
		equal(t, "the stream", again, s)
		equal(t, "its cache", r.alloc(512, s).Ptr(), kept.Ptr())
	})
}

// capturedEvents answers as the driver does for an event that was recorded within a capture.
type capturedEvents struct {
	cudaext.Device
	captured *atomic.Bool
	answer   error
}

func (d capturedEvents) QueryEvent(e cudaext.Event) (bool, error) {
	if d.captured.Load() {
		return false, d.answer
	}
	return d.Device.QueryEvent(e)
}

func (d capturedEvents) SynchronizeEvent(e cudaext.Event) error {
	_, err := d.QueryEvent(e)
	return errors.Join(err, d.Device.SynchronizeEvent(e))
}

func TestEventLostInAnUndeclaredCapture(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for i := range 4 {
			emptyFirst, answer := i%2 == 0, []error{cudaext.Result(907), cudaext.ErrInvalidValue}[i/2]
			dev := capturedEvents{sim.New(64 * mib), new(atomic.Bool), answer}
			r := newRigOn(t, dev.Device.(*sim.Device), dev, allocator.WithConf(conf))
			s, buf := r.foreign(), r.alloc(40*mib, legacy)
			must(t, buf.RecordStream(s))
			r.free(r.busy(buf, s))
			if dev.captured.Store(true); emptyFirst {
				must(t, r.EmptyCache())
			}
			r.busy(r.alloc(40*mib, legacy), legacy)
		}
	})
}

func BenchmarkForeignStream(b *testing.B) {
	r := newRig(b, gib, "")
	handle := r.foreign().Handle()
	id, err := r.dev.StreamID(handle)
	must(b, err)
	for b.Loop() {
		_, _ = r.ForeignStream(handle, id)
	}
}

// The time for each stream must not depend on how many came before.
func BenchmarkShortLivedStreams(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				r := newRig(b, 80*gib, "", sim.BookkeepingOnly())
				shortLived(r, r.pool(allocator.Segments), n, false)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/stream")
		})
	}
}
