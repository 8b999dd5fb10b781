package allocator_test

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/seal"
)

// The simulator's captures are in global mode, so any unsafe call on any goroutine ruins them.

func eachStream(t *testing.T, test func(t *testing.T, r rig, s allocator.Stream)) {
	eachMode(t, func(t *testing.T, conf string) {
		for name, open := range map[string]func(rig) allocator.Stream{"created": rig.stream, "adopted": rig.foreign, "another library's": rig.library} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, 256*mib, conf)
				s := open(r)
				test(t, r, s)
				if name != "created" {
					r.destroy(s)
				}
				r.closeClean()
			})
		}
	})
}

// library adopts a stream whose end the device would not see.
func (r rig) library() allocator.Stream {
	handle, err := r.dev.CreateStream()
	must(r.t, err)
	seal.Inner(r.dev).(interface{ Disown(cudaext.Stream) }).Disown(handle)
	s, err := r.AdoptStream(handle)
	must(r.t, err)
	return s
}

func (r rig) filled(buf allocator.Buffer, value byte, s allocator.Stream) allocator.Buffer {
	must(r.t, r.dev.Fill(buf.Ptr(), value, buf.Len(), s.Handle()))
	return buf
}

// captureRaw tells the allocator nothing.
func (r rig) captureRaw(s allocator.Stream, f func()) cudaext.Graph {
	r.t.Helper()
	graph, err := r.graphAPI().Capture(s.Handle(), func() error { f(); return nil })
	must(r.t, err)
	return graph
}

// replaysSpare launches the graph while new buffers hold all the memory that they can get on owner.
func (r rig) replaysSpare(graph cudaext.Graph, s, owner allocator.Stream) {
	r.t.Helper()
	var later []allocator.Buffer
	for _, size := range []int64{4096, 4096, 4096, 3 * mib, 3 * mib} {
		later = append(later, r.filled(r.alloc(size, owner), 0x11, owner))
	}
	r.dev.Finish()
	must(r.t, r.graphAPI().Launch(graph, s.Handle()))
	r.dev.Finish()
	for _, buf := range later {
		must(r.t, wantBytes(r.dev, "a later buffer", buf.Ptr(), 0x11, owner.Handle()))
	}
	r.free(later...)
}

func TestUndeclaredCaptureKeepsItsMemoryUntilTheGraphGoes(t *testing.T) {
	eachStream(t, func(t *testing.T, r rig, s allocator.Stream) {
		step := func() {
			for _, size := range []int64{4096, 3 * mib, 4096} {
				r.free(r.filled(r.alloc(size, s), 0xEE, s))
			}
		}
		step()
		graph := r.captureRaw(s, step)
		must(t, r.EmptyCache())
		r.replaysSpare(graph, s, s)
		equal(t, "some memory is the graph's", r.Stats().GraphBytes > 0, true)

		must(t, r.graphAPI().Destroy(graph))
		equal(t, "the graph's bytes once it has gone", r.Stats().GraphBytes, 0)
		must(t, r.EmptyCache())
		equal(t, "reserved", r.Reserved(), 0)
	})
}

func TestUndeclaredCaptureKeepsAnInputThatItFrees(t *testing.T) {
	eachStream(t, func(t *testing.T, r rig, s allocator.Stream) {
		input, output := r.filled(r.alloc(4096, s), 0x42, s), r.alloc(4096, s)
		graph := r.captureRaw(s, func() {
			scratch := r.alloc(4096, s)
			must(t, r.dev.Copy(scratch.Ptr(), input.Ptr(), 4096, s.Handle()))
			must(t, r.dev.Copy(output.Ptr(), scratch.Ptr(), 4096, s.Handle()))
			r.free(input, scratch)
		})
		r.replaysSpare(graph, s, s)
		must(t, wantBytes(r.dev, "the output", output.Ptr(), 0x42, s.Handle()))
		must(t, errors.Join(r.graphAPI().Destroy(graph), output.Free()))
	})
}

func TestUndeclaredCaptureThatOnlyFrees(t *testing.T) {
	perThread := func(r rig) allocator.Stream {
		s, err := r.ForeignStream(cudaext.PerThreadStream, 100)
		must(r.t, err)
		return s
	}
	eachMode(t, func(t *testing.T, conf string) {
		for name, open := range map[string]func(rig) allocator.Stream{"created": rig.stream, "adopted": rig.foreign, "per-thread": perThread} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, 256*mib, conf)
				s, other := open(r), r.stream()
				for _, owner := range []allocator.Stream{s, other} {
					buf := r.alloc(4096, owner)
					r.dev.Finish()
					graph := r.captureRaw(s, func() {
						if owner != s {
							must(t, buf.RecordStream(s))
						}
						r.free(r.filled(buf, 0xEE, s))
					})
					r.replaysSpare(graph, s, owner)
					must(t, errors.Join(r.graphAPI().Destroy(graph), r.EmptyCache()))
					equal(t, "reserved", r.Reserved(), 0)
				}
			})
		}
	})
}

// The free of a buffer cannot ask about another library's stream, so the next call that names it must make up for that.
func TestAdoptedStreamIsCapturedFromBeforeItsFirstAllocation(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 256*mib, conf)
		s := r.library()
		r.alloc(4096, s)
		early := r.alloc(4096, s)
		graph := r.captureRaw(s, func() {
			r.free(r.filled(early, 0xEE, s))
			r.free(r.alloc(512, s))
		})
		r.replaysSpare(graph, s, s)
	})
}

func TestStreamJoinsACaptureUnnamed(t *testing.T) {
	eachStream(t, func(t *testing.T, r rig, side allocator.Stream) {
		origin, pool := r.stream(), r.pool(allocator.Segments)
		event, err := r.dev.CreateEvent()
		must(t, err)
		order := func(first, then allocator.Stream) {
			must(t, errors.Join(r.dev.RecordEvent(event, first.Handle()), r.dev.WaitEvent(then.Handle(), event)))
		}
		r.free(r.alloc(4096, side))
		outside := r.alloc(4096, legacy)
		r.dev.Finish()
		var graph cudaext.Graph
		must(t, pool.Capturing(func() error {
			graph = r.captureRaw(origin, func() {
				order(origin, side)
				r.free(r.filled(r.alloc(4096, side), 0xEE, side))
				must(t, r.filled(outside, 0xEE, side).RecordStream(side))
				r.free(outside)
				order(side, origin)
			})
			return nil
		}, origin))
		r.replaysSpare(graph, origin, side)
		r.replaysSpare(graph, origin, legacy)
		must(t, errors.Join(r.graphAPI().Destroy(graph), pool.Close(), r.dev.DestroyEvent(event)))
	})
}

func TestCapturingAgainAndAgainReusesMemory(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 80*gib, conf, sim.BookkeepingOnly())
		s := r.stream()
		var reserved int64
		for round := range 200 {
			must(t, r.graphAPI().Destroy(r.captureRaw(s, func() {
				for range 10 {
					r.free(r.busy(r.alloc(30*mib, s), s))
				}
			})))
			if round == 1 {
				reserved = r.Reserved()
			}
		}
		equal(t, "reserved", r.Reserved(), reserved)
		equal(t, "a capture reuses its own buffers", reserved <= 64*mib, true)
		r.closeClean()
	})
}

func TestAnothersCaptureIsSpared(t *testing.T) {
	calls := map[string]func(r rig) (beside func()){
		"a miss": func(r rig) func() { return func() { r.alloc(30*mib, legacy) } },
		"a poll": func(r rig) func() {
			s, buf := r.stream(), r.alloc(512, legacy)
			must(r.t, buf.RecordStream(s))
			r.free(buf)
			return func() {
				for range 300 {
					r.free(r.alloc(512, legacy))
				}
			}
		},
		"a first growable buffer": func(r rig) func() {
			return func() {
				g, err := r.NewGrowable(64*mib, legacy)
				must(r.t, errors.Join(err, g.Resize(5*mib)))
			}
		},
		"many adopted streams": func(r rig) func() {
			return func() {
				for range 100 {
					r.free(r.alloc(512, r.foreign()))
				}
			}
		},
	}
	for name, prepare := range calls {
		t.Run(name, func(t *testing.T) {
			eachPolicy(t, func(t *testing.T, conf string) {
				if conf == thrifty { // which asks for releases, so give it none to make
					conf = "segment_slack:1"
				}
				r := newRig(t, 80*gib, conf, sim.BookkeepingOnly())
				r.alloc(gib, legacy)
				theirs, err := r.dev.CreateStream()
				must(t, err)
				beside := prepare(r)
				_, err = r.graphAPI().Capture(theirs, func() error { beside(); return nil })
				must(t, err)
			})
		})
	}
}

// The capture makes no call of ours, so only the calls beside it can notice it.
func TestCaptureOnOurStreamIsNoticedFromBeside(t *testing.T) {
	for name, beside := range map[string]func(rig){
		"a move of its pages": func(r rig) { r.alloc(200*mib, legacy) },
		"EmptyCache":          func(r rig) { must(r.t, r.EmptyCache()) },
		"release_after_idle": func(r rig) {
			must(r.t, r.Configure("release_after_idle:20ms"))
			time.Sleep(80 * time.Millisecond)
			must(r.t, r.Configure("release_after_idle:off"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachPolicy(t, func(t *testing.T, conf string) {
				r := newRig(t, gib, conf, sim.BookkeepingOnly())
				s := r.stream()
				r.free(r.alloc(200*mib, s))
				r.captureRaw(s, func() { beside(r) })
			})
		})
	}
}

func TestAskingAboutCapturesAllocatesNothing(t *testing.T) {
	r := newRig(t, gib, "")
	for _, s := range []allocator.Stream{legacy, r.stream(), r.foreign()} {
		r.free(r.alloc(512, s))
		equal(t, fmt.Sprint("Go allocations on stream ", s.ID()), testing.AllocsPerRun(100, func() { r.free(r.alloc(512, s)) }), 0)
	}
}

func TestBufferOfACollectedKeepsItsMemory(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 64*mib, conf)
		c, err := r.alloc(40*mib, legacy).Collected()
		must(t, err)
		slice, err := c.Buffer().Slice(512, 512)
		must(t, err)
		r.oom(40*mib, legacy)
		must(t, slice.RecordStream(r.stream()))
		equal(t, "live", slice.Live(), true)
		runtime.KeepAlive(slice)
		r.alloc(40*mib, legacy)
	})
}

func TestSleepKeepsWhatAGraphReads(t *testing.T) {
	for _, freeAsleep := range []bool{false, true} {
		r := newRig(t, gib, "")
		s, pool := r.stream(), r.pool(allocator.Pages)
		weights, err := pool.Alloc(4096, s)
		must(t, err)
		out, err := pool.Alloc(4096, s)
		must(t, err)
		r.filled(weights, 0x42, s)
		var graph cudaext.Graph
		must(t, pool.Capturing(func() error {
			graph = r.captureRaw(s, func() { must(t, r.dev.Copy(out.Ptr(), weights.Ptr(), 4096, s.Handle())) })
			return nil
		}, s))
		if freeAsleep {
			must(t, errors.Join(pool.Sleep(allocator.KeepContents), weights.Free()))
		} else {
			must(t, errors.Join(weights.Free(), pool.Sleep(allocator.KeepContents)))
		}
		must(t, errors.Join(pool.Wake(t.Context()), r.graphAPI().Launch(graph, s.Handle())))
		must(t, wantBytes(r.dev, "the output", out.Ptr(), 0x42, s.Handle()))
	}
}
