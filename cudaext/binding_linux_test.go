//go:build amd64 || arm64

package cudaext_test

import (
	"errors"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/optional"
	"github.com/cualloc/cualloc/internal/tool/conformance"
)

const mib = 1 << 20

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func open(t testing.TB, ordinal int) cudaext.Device {
	t.Helper()
	dev, err := cudaext.Open(ordinal)
	ok(t, err)
	t.Cleanup(func() { ok(t, dev.Close()) })
	return dev
}

func used(t *testing.T, dev cudaext.Device) int64 {
	t.Helper()
	free, total, err := dev.MemInfo()
	ok(t, err)
	return total - free
}

func TestConformance(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	for _, check := range conformance.Checks() {
		t.Run(check.Name, func(t *testing.T) {
			before := mock.Live()
			ok(t, check.Run(dev))
			if leaked := mock.Live() - before; leaked != 0 || used(t, dev) != 0 {
				t.Errorf("leaked %d objects and %d bytes", leaked, used(t, dev))
			}
		})
	}
}

func TestSizesKeepAll64Bits(t *testing.T) {
	mockcuda.Load(t)
	dev := open(t, 0)
	const size = 5 << 30
	p := must(dev.Alloc(size))
	if got := used(t, dev); got != size {
		t.Errorf("%d bytes used, want %d", got, size)
	}
	ok(t, dev.Fill(p.Add(size-1), 1, 1, 0))
	_, err := dev.Alloc(size)
	wantErr(t, "a second 5 GiB of 8", err, cudaext.ErrOutOfMemory)
}

func TestFailureNamesTheCall(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	mock.Fail("cuMemAlloc", 1, int32(cudaext.ErrOutOfMemory))
	must(dev.Alloc(1))
	p, err := dev.Alloc(1)
	if p != 0 || err == nil || err.Error() != "cuMemAlloc_v2: CUDA_ERROR_OUT_OF_MEMORY (2)" {
		t.Errorf("got %v, %v", p, err)
	}
	must(dev.Alloc(1))
}

func TestFailedOpenHoldsNothing(t *testing.T) {
	mock := mockcuda.Load(t)
	before := mock.Live()
	for name := range strings.FieldsSeq(`cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetUuid
		cuDeviceTotalMem cuDevicePrimaryCtxRetain`) {
		mock.Fail(name, 0, int32(cudaext.ErrUnknown))
		_, err := cudaext.Open(0)
		wantErr(t, name, err, cudaext.ErrUnknown)
		if mock.Live() != before {
			t.Errorf("a failure of %s left a context", name)
		}
	}
}

func TestFreeKeepsMemoryIfItsWaitFails(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	p := must(dev.Alloc(mib))
	ok(t, dev.Fill(p, 1, mib, 0))
	mock.Fail("cuCtxSynchronize", 0, int32(cudaext.ErrUnknown))
	wantErr(t, "Free", dev.Free(p), cudaext.ErrUnknown)
	ok(t, dev.Free(p))
}

func TestQueryTellsPendingFromFailed(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	e := must(dev.CreateEvent())
	ok(t, dev.Fill(must(dev.Alloc(1)), 1, 1, 0))
	ok(t, dev.RecordEvent(e, 0))
	if done, err := dev.QueryEvent(e); done || err != nil {
		t.Errorf("pending: got %v, %v", done, err)
	}
	mock.Fault(int32(cudaext.ErrIllegalAddress))
	done, err := dev.QueryEvent(e)
	if result, _ := errors.AsType[cudaext.Result](err); done || !result.Sticky() {
		t.Errorf("after a fault: got %v, %v", done, err)
	}
}

func TestCreatedStreamsDoNotWaitForTheLegacyStream(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	ok(t, dev.Fill(must(dev.Alloc(1)), 1, 1, 0))
	ok(t, dev.SynchronizeStream(must(dev.CreateStream())))
	if n := mock.Pending(); n != 1 {
		t.Errorf("%d pieces of work are pending, want the fill", n)
	}
}

func TestRecordAndQueryDoNotAllocate(t *testing.T) {
	mockcuda.Load(t)
	dev := open(t, 0)
	e, s := must(dev.CreateEvent()), must(dev.CreateStream())
	ok(t, dev.Fill(must(dev.Alloc(1)), 1, 1, s))
	calls := optional.Of(dev)
	got := testing.AllocsPerRun(200, func() {
		defer calls.Unrelax(calls.Relax())
		must(calls.CaptureID(s))
		ok(t, dev.RecordEvent(e, s))
		must(dev.QueryEvent(e))
	})
	// Under the race detector sync.Pool drops a share of what it is given.
	build, _ := debug.ReadBuildInfo()
	if race := slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}); got != 0 && !race {
		t.Errorf("%v allocations, want none", got)
	}
}

func BenchmarkQueryEvent(b *testing.B) {
	mockcuda.Load(b)
	dev := open(b, 0)
	e := must(dev.CreateEvent())
	query := func(b *testing.B) error {
		b.ReportAllocs()
		for b.Loop() {
			must(dev.QueryEvent(e))
		}
		return nil
	}
	b.Run("push", func(b *testing.B) { ok(b, query(b)) })
	b.Run("current", func(b *testing.B) { ok(b, dev.Do(func() error { return query(b) })) })
}
