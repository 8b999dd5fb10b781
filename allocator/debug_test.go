package allocator_test

import (
	"bytes"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

func (r rig) bytesAt(ptr cudaext.Ptr, size int) []byte {
	got := make([]byte, size)
	must(r.t, r.dev.CopyToHost(got, ptr, 0))
	return got
}

func TestOneStrayByteIsCaughtAndNamed(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, size := range []int64{1, 1000, 1024, mib, 2 * mib} {
			for offset, where := range map[int64]string{size: "1 byte past the end", -1: "1 byte before the start", size + 255: "256 bytes past the end"} {
				for _, when := range []string{"free", "scope", "demand"} {
					r := newRig(t, gib, conf+",debug:True")
					s, scope := r.stream(), r.Scope("step")
					scopeAlloc(t, scope, size)
					site := nextLine()
					buf, err := scope.Alloc(size, s)
					must(t, err)
					must(t, r.dev.Fill(buf.Ptr(), 0, size, s.Handle()))
					must(t, r.CheckGuards())

					must(t, r.dev.Fill(buf.Ptr().Add(offset), 0, 1, s.Handle())) // and left queued
					err = map[string]func() error{"free": buf.Free, "scope": scope.Close, "demand": r.CheckGuards}[when]()
					guard, ok := errors.AsType[*allocator.GuardError](err)
					if !ok || guard.Ptr != buf.Ptr() || guard.Len != size || guard.Offset != offset {
						t.Fatalf("%d bytes, at %d, on %s: got %v", size, offset, when, err)
					}
					mentions(t, err.Error(), where, `"step" at `+site)
					equal(t, "errors", strings.Count(err.Error(), "out-of-bounds"), 1)
					equal(t, "live", buf.Live(), when == "demand")
					equal(t, "reported by a later free", scope.Close() != nil, when == "demand")
					r.closeClean()
				}
			}
		}
	})
}

func TestOverrunOfADroppedBufferIsLogged(t *testing.T) {
	r, log := newLoggedRig(t, gib, "debug:True")
	c := r.collected(100)
	must(t, r.dev.Fill(c.Buffer().Ptr(), 0, 101, 0))
	runtime.KeepAlive(c)
	r.closeClean()
	soon(t, "the log", func() bool { return strings.Contains(log.String(), "1 byte past the end") })
}

func TestNewAndFreedMemoryIsPoisoned(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf+",debug:True")
		for range 2 {
			buf := r.alloc(1000, legacy)
			equal(t, "new", bytes.Count(r.bytesAt(buf.Ptr(), 1000), []byte{0xFF}), 1000)
			must(t, r.dev.Fill(buf.Ptr(), 0, 1000, 0))
			must(t, r.FreePtr(buf.Ptr()))
			equal(t, "freed", bytes.Count(r.bytesAt(buf.Ptr(), 1000), []byte{0x7F}), 1000)
		}
	})
}

// fromEnvironment has no rig, whose check compares reserved bytes with the simulator's
// charge of 2 MiB for even the smallest allocation.
func fromEnvironment(t *testing.T, conf, noCaching string) (*allocator.Allocator, *sim.Device) {
	t.Setenv("PYTORCH_CUDA_ALLOC_CONF", "")
	t.Setenv("PYTORCH_ALLOC_CONF", "")
	t.Setenv("CUALLOC_CONF", conf)
	t.Setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", noCaching)
	dev := sim.New(100 * mib)
	a, err := allocator.New(dev, allocator.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	return a, dev
}

func TestDebugModeFromTheEnvironment(t *testing.T) {
	a, _ := fromEnvironment(t, "", "0")
	wantErr(t, a.CheckGuards(), errors.ErrUnsupported)
	for _, noCaching := range []string{"0", "1"} {
		a, dev := fromEnvironment(t, "debug:True", noCaching)
		buf, err := a.Alloc(1000, legacy)
		must(t, err)
		must(t, dev.Fill(buf.Ptr(), 0, 1001, 0))
		_, caught := errors.AsType[*allocator.GuardError](buf.Free())
		equal(t, "caught", caught, true)
		equal(t, "returned to the driver", dev.Used() == 0, noCaching == "1")
		must(t, errors.Join(a.Close(), dev.Err()))
	}
}

func TestNoCachingSendsEveryRequestToTheDriver(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		a, dev := fromEnvironment(t, conf, "1")
		s, err := a.NewStream()
		must(t, err)
		for i, size := range []int64{1, 1, 1000, 3*mib + 1, 8 * mib, 8 * mib} {
			buf, err := a.Alloc(size, legacy)
			must(t, err)
			equal(t, "driver allocations", dev.Count(sim.CallAlloc), int64(i+1))
			equal(t, "reserved", a.Reserved(), (size+255)/256*256)
			must(t, buf.RecordStream(s))
			must(t, dev.Fill(buf.Ptr(), 0, size, s.Handle()))
			must(t, buf.Free())
			equal(t, "left with the driver", dev.Used()+a.Reserved(), 0)
			must(t, errors.Join(a.Check(), dev.Err()))
		}

		scope := a.Scope("step")
		_, err = scope.AllocWait(t.Context(), s, 60*mib, 100)
		must(t, err)
		call := rig{a, t, dev}.queueUp(a, legacy, 60*mib)
		must(t, scope.Close())
		buf := call.served()[0]
		equal(t, "driver's allocations", dev.Resources().Allocations, 1)
		must(t, buf.Free())

		buf, err = a.Alloc(1000, legacy)
		must(t, err)
		wantErr(t, dev.Fill(buf.Ptr(), 0, 1001, 0), cudaext.ErrIllegalAddress) // the size is exact
	})
}

func TestPatternsSurviveDebugModeAndStacks(t *testing.T) {
	steps := testenv.Size(80, 20)
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, mode := range []string{",debug:True", ",record_stacks:all"} {
			runClients(t, conf+mode, 100*mib, 1, 0, 1, steps)
			runClients(t, conf+mode, 100*mib, 2, 10, 1, steps)
			runClients(t, conf+mode, 200*mib, 3, 40, 4, steps/2)
		}
	})
}

// The poison of a freed buffer goes on the legacy stream, since an adopted one may be dead.
func TestPoisonThatWasNotWaitedForKeepsTheBlockPending(t *testing.T) {
	r := newRig(t, 64*mib, "debug:True")
	handle, err := r.dev.CreateStream()
	must(t, err)
	theirs, err := r.AdoptStream(handle)
	must(t, err)
	buf := r.alloc(4096, theirs)
	r.dev.FailNext(sim.CallSynchronizeStream, errInjected)
	wantErr(t, buf.Free(), errInjected)
	r.free(r.alloc(4096, theirs))
	must(t, r.dev.Err())
}
