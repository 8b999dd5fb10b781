package allocator_test

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func TestNewRefusesBadInput(t *testing.T) {
	for want, create := range map[string]func() (*allocator.Allocator, error){
		"nil":          func() (*allocator.Allocator, error) { return allocator.New(nil) },
		"is nil":       func() (*allocator.Allocator, error) { return allocator.New((*sim.Device)(nil)) },
		"not usable":   func() (*allocator.Allocator, error) { return allocator.New(sim.New(-1)) },
		"memory_limit": func() (*allocator.Allocator, error) { return allocator.New(sim.New(gib), allocator.WithLimit(-5)) },
		"max_split_size_mb": func() (*allocator.Allocator, error) {
			return allocator.New(sim.New(gib), allocator.WithConf("max_split_size:64"))
		},
	} {
		if _, err := create(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestSettingsAndTheirSources(t *testing.T) {
	t.Setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64,garbage_collection_threshold:0.5,backend:cudaMallocAsync")
	t.Setenv("CUALLOC_CONF", "memory_limit:100MiB")
	var log bytes.Buffer
	a, err := allocator.New(sim.New(gib), allocator.WithConf("max_split_size_mb:128"), allocator.WithLimit(gib),
		allocator.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	must(t, err)
	for _, want := range []allocator.Setting{
		{"max_split_size_mb", "128", "code"},
		{"garbage_collection_threshold", "0.5", "PYTORCH_CUDA_ALLOC_CONF"},
		{"memory_limit", "100MiB", "CUALLOC_CONF"},
		{"per_process_memory_fraction", "off", "default"},
	} {
		if !slices.Contains(a.Settings(), want) {
			t.Errorf("%v is not in %v", want, a.Settings())
		}
	}
	equal(t, "warned of the backend", strings.Contains(log.String(), "backend"), true)
	equal(t, "max split with the environment off", newRig(t, gib, "").Stats().MaxSplitSize, -1)
}

func TestConfigureAtRunTime(t *testing.T) {
	r := newRig(t, gib, pytorch)
	r.free(r.alloc(200*mib, legacy))
	pin := r.alloc(10*mib, legacy)
	must(t, r.Configure("max_split_size_mb:64,memory_limit:250MiB"))
	// The 190 MiB rest is oversize now, but its segment is in use.
	equal(t, "limit", r.oom(100*mib, legacy).Limit, 250*mib)
	if r.Configure("memory_limit:off,expandable_segments:True") == nil {
		t.Fatal("changed the policy at run time")
	}
	r.oom(100*mib, legacy)
	must(t, r.Configure("memory_limit:off"))
	big := r.alloc(100*mib, legacy)
	must(t, r.Configure("max_split_size_mb:off"))
	r.free(pin, big)
	r.closeClean()
}

func TestThresholdWithoutAFractionAppliesToTheDevice(t *testing.T) {
	r := newRig(t, 200*mib, "garbage_collection_threshold:0.5")
	r.free(r.alloc(60*mib, legacy), r.alloc(62*mib, legacy))
	r.alloc(64*mib, legacy)
	equal(t, "reserved", r.Reserved(), 64*mib)
	equal(t, "retries", r.Stats().Retries, 0)
}

func TestPeaks(t *testing.T) {
	r := newRig(t, gib, "")
	pending := r.alloc(10*mib, legacy)
	must(t, pending.RecordStream(r.stream()))
	r.free(pending)
	r.free(r.alloc(30*mib, legacy))
	peaks := func() [3]int64 {
		s := r.Stats()
		return [3]int64{s.AllocatedBytes.All.Peak / mib, s.ActiveBytes.Large.Peak / mib, s.ReservedBytes.All.Peak / mib}
	}
	equal(t, "peaks", peaks(), [3]int64{30, 40, 40})
	r.ResetPeaks()
	must(t, r.EmptyCache())
	equal(t, "peaks after a reset", peaks(), [3]int64{0, 10, 40})
	r.ResetPeaks()
	equal(t, "peaks after another", peaks(), [3]int64{})
}

func TestCloseLeavesLiveBuffersValid(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf)
		s := r.stream()
		handle, err := r.dev.CreateStream()
		must(t, err)
		adopted, err := r.AdoptStream(handle)
		must(t, err)
		kept := r.alloc(1000, s)
		r.free(r.alloc(100*mib, legacy))

		var leak *allocator.LeakError
		if err := r.Close(); !errors.As(err, &leak) || leak.Buffers != 1 || leak.Bytes != 1024 {
			t.Fatalf("Close returned %v", err)
		}
		equal(t, "reserved", r.Reserved(), 2*mib)
		_, err = r.Alloc(1, legacy)
		wantErr(t, err, allocator.ErrClosed)
		_, err = r.NewStream()
		wantErr(t, err, allocator.ErrClosed)

		must(t, r.dev.Fill(kept.Ptr(), 1, kept.Len(), s.Handle()))
		must(t, kept.RecordStream(legacy))
		r.free(kept)
		must(t, adopted.Retire())
		must(t, r.dev.DestroyStream(handle))
		equal(t, "left after the last free", r.dev.Resources(), sim.Resources{})
		must(t, s.Retire())
		r.closeClean()
	})
}

func TestHitDoesNotWaitBehindTheDriver(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 100*mib, conf)
		r.alloc(512, legacy)
		pending := r.alloc(60*mib, legacy)
		must(t, pending.RecordStream(r.stream()))
		r.free(pending)
		// Any call made under the blocks' lock would deadlock here.
		seen := map[sim.Call]bool{}
		r.dev.Intercept(func(call sim.Call) error {
			if call != sim.CallRecordEvent && call != sim.CallQueryEvent {
				seen[call] = true
				r.free(r.alloc(512, legacy))
			}
			return nil
		})
		r.free(r.alloc(80*mib, legacy))
		must(t, r.EmptyCache())
		equal(t, "the host waited", seen[sim.CallSynchronizeEvent] || seen[sim.CallSynchronize], true)
	})
}

func TestOutOfMemoryHasTheFigures(t *testing.T) {
	r := newRig(t, 128*mib, pytorch, sim.Outside(8*mib))
	r.free(r.alloc(100*mib, legacy))
	r.alloc(2*mib, legacy)
	oom := r.oom(100*mib-1, legacy)
	wantErr(t, oom, cudaext.ErrOutOfMemory)
	equal(t, "cause", oom.Cause, allocator.CauseFragmentation)
	equal(t, "figures",
		[9]int64{oom.Requested, oom.Rounded, oom.Total, oom.Free, oom.Outside, oom.Reserved, oom.Allocated, oom.Idle, oom.Limit},
		[9]int64{100*mib - 1, 100 * mib, 128 * mib, 20 * mib, 8 * mib, 100 * mib, 2 * mib, 98 * mib, -1})
	s := r.Stats()
	equal(t, "hits, misses, retries, failures", [4]int64{s.Hits, s.Misses, s.Retries, s.Failures}, [4]int64{1, 2, 1, 1})
	equal(t, "driver allocations", s.Driver.Alloc, r.dev.Count(sim.CallAlloc))
}
