package pinned_test

import (
	"errors"
	"log/slog"
	"math"
	"strings"
	"testing"
	"unsafe"

	"github.com/cualloc/cualloc/allocator/pinned"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func TestBuffersAreClippedAlignedAndTight(t *testing.T) {
	for _, size := range []int64{1, 513, mib, mib + 1, 3*mib + 7, 16*mib + 1} {
		r, dev := simRig(t, "")
		first, buf := r.alloc(1, 0), r.alloc(size, 1)
		b := buf.Bytes()
		equal(t, "length", int64(len(b)), size)
		equal(t, "capacity", int64(cap(b)), size)
		equal(t, "misalignment", uintptr(unsafe.Pointer(&b[0]))%512, 0)
		if extra := r.reserved() - 2*mib; extra > size+size/8 {
			t.Errorf("%d bytes reserved %d", size, extra)
		}
		calls := dev.Count()
		must(t, errors.Join(first.Free(), buf.Free(), r.alloc(size, 2).Free()))
		equal(t, "driver calls of frees and a hit", dev.Count(), calls)
		r.ResetPeaks()
		equal(t, "peak", r.Stats().AllocatedBytes.Peak, 0)
		must(t, r.EmptyCache())
		equal(t, "pinned after emptying", dev.Resources().HostBytes, 0)
	}
}

func TestMisuse(t *testing.T) {
	r, _ := simRig(t, "")
	for _, size := range []int64{-1, math.MaxInt64} {
		_, err := r.Alloc(size)
		wantErr(t, err, pinned.ErrSize)
	}
	empty := r.alloc(0, 0)
	must(t, errors.Join(empty.CopyToDevice(0, 0), empty.CopyFromDevice(0, 0), empty.RecordStream(0), empty.Free(), empty.Free()))

	stale := r.alloc(kib, 1)
	must(t, stale.Free())
	wantErr(t, stale.Free(), pinned.ErrNotLive)
	heir := r.alloc(kib, 2)
	wantErr(t, stale.Free(), pinned.ErrNotLive)
	wantErr(t, stale.CopyFromDevice(r.target, r.stream), pinned.ErrNotLive)
	wantErr(t, stale.RecordStream(r.stream), pinned.ErrNotLive)
	equal(t, "stale bytes are nil", stale.Bytes() == nil, true)
	wantErr(t, heir.CopyToDevice(r.target, cudaext.PerThreadStream), pinned.ErrStream)
	must(t, heir.Free())

	if _, err := pinned.New(nil); err == nil {
		t.Error("a nil device was accepted")
	}
	if _, err := pinned.New(r.dev, pinned.WithoutEnvironment(), pinned.WithLimit(-1)); err == nil {
		t.Error("a negative limit was accepted")
	}
}

func TestLimitWaitsThenReleasesThenFails(t *testing.T) {
	r, dev := simRig(t, "pinned_limit:8MiB")
	r.send(4*mib, 1)
	r.send(4*mib, 2)
	third := r.alloc(4*mib, 3)
	equal(t, "waits: only for the older copy", r.Stats().Driver.Synchronize, 1)
	equal(t, "releases", dev.Count(sim.CallHostFree), 0)
	must(t, third.Free())

	whole := r.alloc(8*mib-4*kib, 4)
	equal(t, "the second copy arrived", r.arrived(4*mib, 2), true)
	e := r.oom(mib)
	equal(t, "error", *e, pinned.OOMError{Size: mib, Limit: 8 * mib, LimitSource: "code", Allocated: 8*mib - 4*kib})
	equal(t, "names the setting", strings.Contains(e.Error(), "pinned_limit is 8.00 MiB (code)"), true)
	must(t, errors.Join(r.alloc(4*kib, 5).Free(), whole.Free()))

	equal(t, "an impossible request keeps the cache", r.oom(9*mib).Idle, 8*mib)
	equal(t, "failures", r.Stats().Failures, 2)
}

func TestHostRefuses(t *testing.T) {
	r, _ := simRig(t, "pinned_limit:off", sim.PinnedLimit(4*mib+8*kib))
	r.send(2*mib, 1)
	buf := r.alloc(4*mib+1, 2) // only without the old segment, and without rounding
	equal(t, "arrived", r.arrived(2*mib, 1), true)
	wantErr(t, r.oom(mib), cudaext.ErrOutOfMemory)
	must(t, buf.Free())
}

func TestReservedSegment(t *testing.T) {
	r, dev := simRig(t, "pinned_reserve_segment_size_mb:8,pinned_limit:12MiB")
	small, large := r.alloc(1, 1), r.alloc(7*mib, 2)
	equal(t, "driver allocations", dev.Count(sim.CallHostAlloc), 1)
	must(t, errors.Join(small.Free(), large.Free(), r.EmptyCache()))
	equal(t, "kept", r.reserved(), 8*mib)
	must(t, r.alloc(12*mib, 3).Free()) // given up rather than fail

	_, err := pinned.New(sim.New(mib, sim.PinnedLimit(mib)), pinned.WithoutEnvironment(), pinned.WithConf("pinned_reserve_segment_size_mb:8"))
	wantErr(t, err, cudaext.ErrOutOfMemory)
}

func TestEnvironmentAndWarnings(t *testing.T) {
	t.Setenv("CUALLOC_CONF", "pinned_limit:3MiB,backend:cudaMallocAsync")
	t.Setenv("PYTORCH_CUDA_ALLOC_CONF", "pinned_reserve_segment_size_mb:64,pinned_use_background_threads:True")
	var log strings.Builder
	a, err := pinned.New(sim.New(mib), pinned.WithLimit(mib), pinned.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	must(t, err)
	equal(t, "reserved", a.Stats().ReservedBytes.Current, 3*mib)
	for part, want := range map[string]bool{"is cut to pinned_limit": true, "threads: has no effect": true, "backend": false} {
		equal(t, "the log has "+part, strings.Contains(log.String(), part), want)
	}
	must(t, a.Close())
}

func TestCloseLeavesLiveBuffersValid(t *testing.T) {
	r, dev := simRig(t, "")
	live := r.alloc(1000, 7)
	r.send(3*mib, 1)
	leak, _ := errors.AsType[*pinned.LeakError](r.Close())
	equal(t, "leak", *leak, pinned.LeakError{Buffers: 1, Bytes: 1024})
	equal(t, "reserved", r.reserved(), 2*mib)
	_, err := r.Alloc(1)
	wantErr(t, err, pinned.ErrClosed)

	must(t, errors.Join(live.CopyToDevice(r.target, r.stream), live.Free()))
	equal(t, "left", dev.Resources(), sim.Resources{Allocations: 1, Streams: 1})
	equal(t, "arrived", r.arrived(1000, 7), true)
}

func TestHitsPassAGoroutineInTheDriver(t *testing.T) {
	for _, call := range []sim.Call{sim.CallHostAlloc, sim.CallHostFree, sim.CallSynchronizeEvent, sim.CallCreateEvent, sim.CallCopy} {
		r, dev := simRig(t, "")
		anchor := r.alloc(1, 0) // keeps a segment for the hits
		hits := 0
		dev.Intercept(func(c sim.Call) error {
			if c == call {
				hits++
				return r.alloc(kib, 1).Free() // deadlocks if the cache is locked
			}
			return nil
		})
		r.send(2*mib, 1)
		must(t, r.EmptyCache())
		dev.Intercept(nil)
		equal(t, "hits inside "+call.String(), hits, 1)
		must(t, anchor.Free())
	}
}

func BenchmarkHit(b *testing.B) {
	r := newRig(b, sim.New(1<<30), "")
	for b.Loop() {
		buf, _ := r.Alloc(4 * kib)
		if err := buf.Free(); err != nil {
			b.Fatal(err)
		}
	}
}
