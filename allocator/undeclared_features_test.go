package allocator_test

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/pinned"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/tensor"
)

func TestUndeclaredCaptureWithEachSource(t *testing.T) {
	steps := map[string]func(rig, allocator.Stream) (step func(), done func() error){
		"a quota": func(r rig, s allocator.Stream) (func(), func() error) {
			tenant := r.Scope("tenant")
			must(r.t, tenant.SetLimit(8*mib))
			return func() {
				request := tenant.Scope("request")
				bufs, err := request.AllocWait(r.t.(*testing.T).Context(), s, 4096, 3*mib)
				must(r.t, err)
				r.filled(bufs[0], 0xEE, s)
				r.filled(bufs[1], 0xEE, s)
				must(r.t, request.Close())
			}, tenant.Close
		},
		"a pool": func(r rig, s allocator.Stream) (func(), func() error) {
			pool := r.pool(allocator.Pages)
			return func() {
				buf, _, err := pool.TryAlloc(4096, s)
				must(r.t, errors.Join(err, r.FreePtr(r.filled(buf, 0xEE, s).Ptr())))
			}, pool.Close
		},
		"the collector": func(r rig, s allocator.Stream) (func(), func() error) {
			return func() {
				c, err := r.alloc(4096, s).Collected()
				must(r.t, err)
				r.filled(c.Buffer(), 0xEE, s)
				for r.Allocated() > 0 {
					runtime.GC()
				}
				must(r.t, r.EmptyCache()) // or without caching, the collector's release could meet the capture's start
			}, func() error { return nil }
		},
		"a growable buffer": func(r rig, s allocator.Stream) (func(), func() error) {
			var made []*allocator.Growable
			for range 2 {
				g, err := r.NewGrowable(64*mib, s)
				must(r.t, errors.Join(err, g.Resize(3*mib)))
				made = append(made, g)
			}
			return func() {
				r.free(r.alloc(512, s))
				r.filled(made[0].Buffer(), 0xEE, s)
				must(r.t, made[0].Free())
				made = made[1:]
			}, func() error { return nil }
		},
		"tensors": func(r rig, s allocator.Stream) (func(), func() error) {
			root, err := tensor.New(r.Allocator, s)
			must(r.t, err)
			x := root.FromSlice(make([]float32, 1024), 1024)
			return func() {
					step := root.Scope("step")
					must(r.t, errors.Join(step.Add(step.Add(x, x), x).Err(), step.Close()))
				}, func() error {
					defer runtime.KeepAlive(x) // which the graph reads, and the collector would free
					return root.Close()
				}
		},
	}
	for name, prepare := range steps {
		t.Run(name, func(t *testing.T) {
			eachStream(t, func(t *testing.T, r rig, s allocator.Stream) {
				step, done := prepare(r, s)
				step()
				graph := r.captureRaw(s, step)
				must(t, r.EmptyCache())
				equal(t, "the snapshot has segments", len(r.Snapshot().Segments) > 0, true)
				r.replaysSpare(graph, s, s)
				r.replaysSpare(graph, s, legacy)
				must(t, errors.Join(r.graphAPI().Destroy(graph), done()))
			})
		})
	}
}

func TestEmptiedGrowableGrowsAgainAfterACapture(t *testing.T) {
	eachStream(t, func(t *testing.T, r rig, s allocator.Stream) {
		g, err := r.NewGrowable(64*mib, s)
		must(t, errors.Join(err, g.Resize(3*mib), g.Resize(0)))
		graph := r.captureRaw(s, func() { r.free(r.filled(r.alloc(4096, s), 0xEE, s)) })
		must(t, g.Resize(5*mib))
		r.filled(g.Buffer(), 0x42, s)
		r.replaysSpare(graph, s, s)
		must(t, wantBytes(r.dev, "the growable buffer", g.Buffer().Ptr(), 0x42, s.Handle()))
		must(t, errors.Join(r.graphAPI().Destroy(graph), g.Free()))
	})
}

func TestUndeclaredCaptureAfterAFreeInAPoolThatSleeps(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 256*mib, conf)
		s, pool := r.foreign(), r.pool(allocator.Pages)
		weights, err := pool.Alloc(4096, s)
		must(t, err)
		scratch, err := pool.Alloc(4096, s)
		must(t, err)
		large, err := pool.Alloc(30*mib, s)
		must(t, err)
		r.filled(weights, 0x42, s)
		must(t, errors.Join(scratch.Free(), large.Free(), pool.Sleep(allocator.KeepContents)))
		graph := r.captureRaw(s, func() { r.free(r.filled(r.alloc(4096, s), 0xEE, s)) })
		r.check()
		must(t, pool.Wake(t.Context()))
		r.check()
		must(t, wantBytes(r.dev, "the weights", weights.Ptr(), 0x42, s.Handle()))
		must(t, errors.Join(r.graphAPI().Destroy(graph), weights.Free(), pool.Close()))
		r.destroy(s)
		r.closeClean()
	})
}

func TestRuinedUndeclaredCaptureKeepsNothing(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		dev := sim.New(gib) // which reports the misuse, so the usual rig will not do
		a, err := allocator.New(dev, allocator.WithoutEnvironment(), allocator.WithConf(conf))
		must(t, err)
		r := rig{a, t, dev}
		for i, s := range []allocator.Stream{r.stream(), r.foreign(), r.stream(), r.foreign()} {
			_, err := r.graphAPI().Capture(s.Handle(), func() error {
				if i < 2 {
					r.free(r.alloc(4096, s))
				}
				_ = dev.SynchronizeStream(s.Handle())
				for range 3 {
					buf, _ := r.Alloc(3*mib, s) // the driver may refuse a release now
					r.free(buf)
				}
				return nil
			})
			equal(t, "the capture failed", err != nil, true)
			must(t, errors.Join(r.EmptyCache(), r.Check()))
			equal(t, "reserved", r.Reserved(), 0)
		}
	})
}

func TestUndeclaredGraphOutlivesItsStreamAndTheAllocator(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 256*mib, conf)
		s := r.stream()
		graph := r.captureRaw(s, func() {
			r.free(r.filled(r.alloc(4096, s), 0xEE, s))
			wantErr(t, s.Retire(), allocator.ErrCapture)
		})
		must(t, s.Retire())
		r.replaysSpare(graph, legacy, legacy)
		equal(t, "Close reports the graph", r.Close() != nil, true)
		must(t, r.graphAPI().Launch(graph, 0))
		r.dev.Finish()
		must(t, r.graphAPI().Destroy(graph))
		r.closeClean()
	})
}

func TestUndeclaredCapturesOnSeveralGoroutines(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		if conf == thrifty { // its releases cannot know of a capture that begins in the same instant
			conf = "segment_slack:1"
		}
		r := newRig(t, gib, conf)
		r.alloc(256*mib, legacy)
		var running sync.WaitGroup
		for range 4 {
			s := r.stream()
			running.Go(func() {
				for range 20 {
					graph := r.captureRaw(s, func() {
						r.free(r.filled(r.alloc(4096, s), 0xEE, s))
						runtime.Gosched()
					})
					later := r.filled(r.alloc(4096, s), 0x11, s)
					must(t, r.graphAPI().Launch(graph, s.Handle()))
					must(t, r.graphAPI().Relaxed(func() error { return wantBytes(r.dev, "a later buffer", later.Ptr(), 0x11, s.Handle()) }))
					must(t, errors.Join(r.graphAPI().Destroy(graph), later.Free()))
				}
			})
		}
		running.Wait()
		equal(t, "the graphs' bytes", r.Stats().GraphBytes, 0)
	})
}

// The per-thread stream is the simulator's one blocking stream.
func TestCaptureOfABlockingStreamIsSpared(t *testing.T) {
	for name, beside := range map[string]func(rig, allocator.Buffer){
		"release_after_idle": func(r rig, _ allocator.Buffer) {
			must(r.t, r.Configure("release_after_idle:20ms"))
			time.Sleep(80 * time.Millisecond)
			must(r.t, r.Configure("release_after_idle:off"))
		},
		"a hand-off from the default stream": func(r rig, buf allocator.Buffer) {
			wantErr(r.t, bridge.OrderBefore(buf, r.stream()), allocator.ErrCapture)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, gib, "", sim.BookkeepingOnly())
			buf := r.alloc(512, legacy)
			r.free(r.alloc(200*mib, legacy))
			_, err := r.graphAPI().Capture(cudaext.PerThreadStream, func() error { beside(r, buf); return nil })
			must(t, err)
		})
	}
}

func TestHandOffRuinsNoCapture(t *testing.T) {
	setUp := func(t *testing.T) (r rig, own, other allocator.Stream, upload func() error) {
		r = newRig(t, gib, "")
		own, other = r.stream(), r.stream()
		buf := r.alloc(512, own)
		host, err := pinned.New(r.dev)
		must(t, err)
		source, err := host.Alloc(512)
		must(t, err)
		return r, own, other, func() error { return source.CopyToBuffer(buf, other) }
	}
	t.Run("between two captures", func(t *testing.T) {
		r, own, other, upload := setUp(t)
		r.captureRaw(own, func() {
			r.captureRaw(other, func() { wantErr(t, upload(), allocator.ErrCapture) })
		})
	})
	t.Run("from a declared stream that has not joined", func(t *testing.T) {
		r, own, other, upload := setUp(t)
		must(t, r.pool(allocator.Segments).Capturing(func() error {
			r.captureRaw(other, func() { must(t, upload()) })
			return nil
		}, own, other))
	})
	t.Run("to a declared stream before its capture", func(t *testing.T) {
		r, _, other, upload := setUp(t)
		must(t, r.pool(allocator.Segments).Capturing(upload, other))
	})
	t.Run("a loan to a captured stream", func(t *testing.T) {
		r, own, other, _ := setUp(t)
		root, err := tensor.New(r.Allocator, own)
		must(t, err)
		x := root.FromSlice([]float32{1}, 1)
		r.captureRaw(other, func() {
			_, err := x.Lend(other)
			must(t, err)
		})
	})
}
