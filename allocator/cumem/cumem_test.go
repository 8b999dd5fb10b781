package cumem_test

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/allocator/cumem"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

const mib = 1 << 20

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got %v, want %v", err, target)
	}
}

// newAllocator fails the test on a leak, and on any race between streams.
func newAllocator(t *testing.T, conf string) (*allocator.Allocator, *sim.Device) {
	dev := sim.New(64 * mib)
	return alloctest.New(t, dev, allocator.WithConf(conf), allocator.WithLogger(slog.New(slog.DiscardHandler))), dev
}

// Each goroutine leaves work queued on what it frees, on a stream that it then destroys. Buffers of
// the allocator's own come between, so that pages move.
func TestFreedMemoryIsSafeOnAnyStream(t *testing.T) {
	for _, conf := range []string{"", "expandable_segments:False", "expandable_segments:True", "debug:True", "no_caching:True", "memory_limit:24MiB,host_overflow:64MiB"} {
		t.Run(conf, func(t *testing.T) {
			a, dev := newAllocator(t, conf)
			var group sync.WaitGroup
			for i := range byte(2) {
				group.Go(func() {
					memory, own, random := cumem.New(a), must(a.NewStream()), rand.New(rand.NewPCG(1, uint64(i)))
					for range 12 {
						size := []int64{64, 2 * mib, 11 * mib}[random.IntN(3)]
						buf := must(a.Alloc(size, own))
						want(t, errors.Join(dev.Fill(buf.Ptr(), 0xee, 64, own.Handle()), buf.Free()), nil)

						s, p, got := must(dev.CreateStream()), must(memory.MemAlloc(size)), make([]byte, 64)
						want(t, errors.Join(dev.Fill(p, i, 64, s), dev.CopyToHost(got, p, s), dev.Fill(p, 0xff, 64, s)), nil)
						if bytes.Count(got, []byte{i}) != len(got) {
							t.Errorf("goroutine %d read %x", i, got)
						}
						if random.IntN(2) == 0 {
							want(t, memory.MemFree(p), nil)
						} else {
							want(t, memory.MemFreeAsync(p, s), nil)
						}
						want(t, dev.DestroyStream(s), nil)
					}
				})
			}
			group.Wait()
		})
	}
}

func TestMemFreeWaitsAndAllUsersShareTheCache(t *testing.T) {
	a, dev := newAllocator(t, "")
	first, second := cumem.New(a), cumem.New(a)
	p := must(first.MemAlloc(4))
	want(t, dev.Fill(p, 1, 4, must(dev.CreateStream())), nil)
	dev.FailNext(sim.CallSynchronize, cudaext.ErrUnknown)
	want(t, first.MemFree(p), cudaext.ErrUnknown)
	want(t, first.MemFree(p), nil)
	if again := must(second.MemAlloc(4)); again != p {
		t.Fatalf("got %v, want %v from the cache", again, p)
	}
	want(t, errors.Join(dev.Fill(p, 2, 4, 0), second.MemFreeAsync(p, 0)), nil)
}

func TestMisuse(t *testing.T) {
	a, _ := newAllocator(t, "")
	memory := cumem.New(a)
	p := must(memory.MemAlloc(1024))
	_, err := memory.MemAlloc(0)
	want(t, err, cudaext.ErrInvalidValue)
	_, err = memory.MemAlloc(128 * mib)
	want(t, err, cudaext.ErrOutOfMemory)
	want(t, memory.MemFree(p+512), cudaext.ErrInvalidValue)
	want(t, memory.MemFreeAsync(p, cudaext.PerThreadStream), allocator.ErrStream)
	want(t, errors.Join(memory.MemFree(p), memory.MemFree(0), memory.MemFreeAsync(0, 0)), nil)
	want(t, memory.MemFree(p), cudaext.ErrInvalidValue)
	want(t, memory.MemFreeAsync(p, 0), cudaext.ErrInvalidValue)

	none := cumem.New((*allocator.Allocator)(nil))
	if _, err := none.MemAlloc(1); err == nil || none.MemFree(p) == nil {
		t.Error("a nil allocator was accepted")
	}
}

func TestAScopeLimitsTheMemoryAndNeverFreesIt(t *testing.T) {
	a, _ := newAllocator(t, "")
	scope := a.Scope("library")
	want(t, scope.SetLimit(mib), nil)
	memory := cumem.New(scope)
	p := must(memory.MemAlloc(mib))
	_, err := memory.MemAlloc(1)
	want(t, err, cudaext.ErrOutOfMemory)
	want(t, scope.Close(), nil)
	_, err = memory.MemAlloc(1)
	want(t, err, allocator.ErrClosed)
	want(t, memory.MemFree(p), nil)
}
