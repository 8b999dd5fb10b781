//go:build cgo && linux

package capi_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/capi"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// uninstalled returns the functions of cualloc.h, with no hooks behind them.
func uninstalled(t *testing.T) capi.Functions {
	hooks, _ := newHooks(t, alloctest.New(t, sim.New(mib)), nil)
	defer hooks.Close()
	f, err := hooks.Install()
	must(t, err)
	return f
}

func TestCAndGoShareTheDefaultAllocator(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_DEVICES=2", "CUALLOC_DEVICE=") {
		return
	}
	mockcuda.Load(t)
	malloc := bind[func(uintptr, int32, uintptr) uintptr](uninstalled(t).Malloc)
	_, h := newHooks(t, nil, nil) // Go comes first on device 0, and C on device 1
	var p uintptr
	want(t, h.alloc(h.ctx, &p, 512, 0), ok)
	for device, bytes := range []int64{1024, 512} {
		if malloc(512, int32(device), 0) == 0 {
			t.Fatalf("no memory on device %d", device)
		}
		a, err := allocator.Default(device)
		must(t, err)
		if a.Allocated() != bytes {
			t.Errorf("the default allocator of device %d has %d bytes, want %d", device, a.Allocated(), bytes)
		}
	}
}

func TestCGetsNoSimulatedMemoryUnasked(t *testing.T) {
	if !testenv.InChild(t, "CUALLOC_DEVICE=sim") {
		return
	}
	runtime.LockOSThread() // the error is the thread's
	defer runtime.UnlockOSThread()
	_, err := allocator.Default(0)
	must(t, err)
	f := uninstalled(t)
	p := bind[func(uintptr, int32, uintptr) uintptr](f.Malloc)(512, 0, 0)
	if text := bind[func() string](f.LastError)(); p != 0 || !strings.Contains(text, "simulated") {
		t.Errorf("got %#x and %q", p, text)
	}
}

func TestHooksOfAPool(t *testing.T) {
	a := alloctest.New(t, sim.New(64*mib))
	pool, err := a.NewPool("solver", allocator.Pages)
	must(t, err)
	_, h := newHooks(t, pool, nil)
	var p uintptr
	want(t, h.alloc(h.ctx, &p, 512, 0), ok)
	if pool.Stats().ReservedBytes.Current == 0 {
		t.Error("the memory is not the pool's")
	}
	want(t, h.free(h.ctx, p, 512, 0), ok)
	if _, err := capi.New(pool, a.Scope("other")); err == nil {
		t.Error("a pool and a scope were accepted together")
	}
}
