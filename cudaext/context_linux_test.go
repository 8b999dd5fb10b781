//go:build amd64 || arm64

package cudaext_test

import (
	"runtime"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/conformance"
)

// ownContext makes a context as a user would, and leaves it current on no thread.
func ownContext(t *testing.T, mock *mockcuda.Driver, device uintptr) cudaext.Context {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var context cudaext.Context
	if mock.Call("cuInit", 0) != 0 || mock.Call("cuCtxCreate_v2", uintptr(unsafe.Pointer(&context)), 0, device) != 0 ||
		mock.Call("cuCtxPopCurrent_v2", 0) != 0 {
		t.Fatal("cannot make a context")
	}
	t.Cleanup(func() {
		if r := mock.Call("cuCtxDestroy_v2", uintptr(context)); r != 0 {
			t.Errorf("destroying the context: %v", cudaext.Result(r))
		}
	})
	return context
}

func TestThreadsKeepTheirContexts(t *testing.T) {
	mock := mockcuda.Load(t)
	foreign, adopted := ownContext(t, mock, 0), ownContext(t, mock, 0)
	devices := []cudaext.Device{open(t, 0), must(cudaext.Adopt(adopted))}
	// The mock refuses an event in any context but its own.
	events := []cudaext.Event{must(devices[0].CreateEvent()), must(devices[1].CreateEvent())}
	work := func(check func()) {
		for i := range 500 {
			dev := devices[i%2]
			wantErr(t, "RecordEvent", dev.RecordEvent(events[i%2], 0), nil)
			_, err := dev.Alloc(0)
			wantErr(t, "Alloc", err, cudaext.ErrInvalidValue)
			check()
		}
	}
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { work(runtime.Gosched) })
	}
	for _, mine := range []cudaext.Context{0, 0, foreign, foreign, adopted, adopted} {
		group.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			mock.Call("cuCtxSetCurrent", uintptr(mine))
			defer mock.Call("cuCtxSetCurrent", 0)
			work(func() {
				if got, depth := mock.Current(); got != uintptr(mine) || depth != int64(min(mine, 1)) {
					t.Errorf("the thread has context %#x at depth %d, want %#x", got, depth, mine)
				}
			})
		})
	}
	group.Wait()
}

func TestCurrentContextIsNotPushedAgain(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	before := mock.Calls("cuCtxPushCurrent")
	ok(t, dev.Do(dev.Synchronize))
	if n := mock.Calls("cuCtxPushCurrent") - before; n != 1 {
		t.Errorf("%d pushes, want only that of Do", n)
	}
}

func TestDoRestoresTheContext(t *testing.T) {
	mock := mockcuda.Load(t)
	mine, other := ownContext(t, mock, 0), ownContext(t, mock, 0)
	dev := must(cudaext.Adopt(mine))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	mock.Call("cuCtxSetCurrent", uintptr(mine))
	defer mock.Call("cuCtxSetCurrent", 0)
	func() {
		defer func() {
			if recover() != "from f" {
				t.Error("Do swallowed the panic")
			}
		}()
		_ = dev.Do(func() error {
			mock.Call("cuCtxSetCurrent", uintptr(other))
			panic("from f")
		})
	}()
	if got, depth := mock.Current(); got != uintptr(mine) || depth != 1 {
		t.Errorf("the thread has context %#x at depth %d, want %#x at 1", got, depth, mine)
	}
	wantErr(t, "Do(nil)", dev.Do(nil), cudaext.ErrInvalidValue)
}

func TestFailedPushPopsNothing(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	before := mock.Calls("cuCtxPopCurrent")
	for _, name := range []string{"cuCtxGetCurrent", "cuCtxPushCurrent"} {
		mock.Fail(name, 0, int32(cudaext.ErrUnknown))
		err := dev.Synchronize()
		wantErr(t, name, err, cudaext.ErrUnknown)
		if err != nil && !strings.HasPrefix(err.Error(), name) {
			t.Errorf("%q does not name %s", err, name)
		}
	}
	if n := mock.Calls("cuCtxPopCurrent") - before; n != 0 {
		t.Errorf("%d pops, want none", n)
	}
}

func TestCloseReleasesOnceAndAfterCallsInProgress(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	before := mock.Calls("cuDevicePrimaryCtxRelease")
	ok(t, dev.Do(func() error {
		ok(t, dev.Close())
		if mock.Call("cuCtxSynchronize") != 0 {
			t.Error("the context was destroyed under a call")
		}
		return nil
	}))
	ok(t, dev.Close())
	if n := mock.Calls("cuDevicePrimaryCtxRelease") - before; n != 1 {
		t.Errorf("%d releases, want 1", n)
	}
	wantErr(t, "a call after Close", dev.Synchronize(), cudaext.ErrInvalidContext)
	wantErr(t, "Do after Close", dev.Do(func() error { return nil }), cudaext.ErrInvalidContext)
}

func TestOpenTwiceSharesThePrimaryContext(t *testing.T) {
	mockcuda.Load(t)
	first, second := open(t, 0), open(t, 0)
	p := must(first.Alloc(mib))
	ok(t, first.Close())
	ok(t, second.Free(p))
}

func TestAdoptRefusesWhatIsNoContext(t *testing.T) {
	mockcuda.Load(t)
	for _, context := range []cudaext.Context{0, 0x1234} {
		dev, err := cudaext.Adopt(context)
		wantErr(t, "Adopt", err, cudaext.ErrInvalidContext)
		if dev != nil {
			t.Errorf("got a device for %#x", context)
		}
	}
}

func TestSecondDevice(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_DEVICES=2", "MOCKCUDA_VERSION=12040") {
		return
	}
	mock := mockcuda.Load(t)
	first := open(t, 0)
	want := cudaext.Info{
		Name: "Mock GPU 1", Ordinal: 1, UUID: "GPU-10111213-1415-1617-1819-1a1b1c1d1e1f",
		TotalBytes: 8 << 30, DriverVersion: 12040, ComputeCapability: 90,
	}
	for _, second := range []cudaext.Device{open(t, 1), must(cudaext.Adopt(ownContext(t, mock, 1)))} {
		if got := second.Info(); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		ok(t, first.Do(func() error {
			for _, check := range conformance.Checks() {
				wantErr(t, check.Name, check.Run(second), nil)
			}
			return nil
		}))
		must(second.Alloc(mib))
		must(must(second.VirtualMemory()).Create(2 * mib))
		ok(t, second.Close())
	}
	if n := used(t, first); n != 0 {
		t.Errorf("the first device was charged %d bytes", n)
	}
}
