//go:build cgo && linux

package capi_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/capi"
	"github.com/cualloc/cualloc/cudaext/sim"
)

const mib = 1 << 20

// The values of enum cualloc_status.
const ok, failed, outOfMemory, badPointer = 0, 1, 2, 3

// handler calls a cualloc_mem_handler as C would.
type handler struct {
	ctx   uintptr
	alloc func(ctx uintptr, ptr *uintptr, size, stream uintptr) int32
	free  func(ctx, ptr, size, stream uintptr) int32
}

func newHooks(t *testing.T, from allocator.Source, scope *allocator.Scope) (*capi.Hooks, handler) {
	t.Helper()
	hooks, err := capi.New(from, scope)
	must(t, err)
	t.Cleanup(hooks.Close)
	fields := (*[3]uintptr)(hooks.MemHandler())
	h := handler{ctx: fields[0]}
	purego.RegisterFunc(&h.alloc, fields[1])
	purego.RegisterFunc(&h.free, fields[2])
	return hooks, h
}

func bind[F any](address unsafe.Pointer) (f F) {
	purego.RegisterFunc(&f, uintptr(address))
	return f
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, got, status int32) {
	t.Helper()
	if got != status {
		t.Fatalf("status %d, want %d", got, status)
	}
}

func TestHandlerOfAScope(t *testing.T) {
	a := alloctest.New(t, sim.New(64*mib))
	solver := a.Scope("solver")
	must(t, solver.SetLimit(3*mib))
	hooks, h := newHooks(t, a, solver)
	_, unlimited := newHooks(t, a, nil)

	var p, q uintptr
	want(t, h.alloc(h.ctx, &p, 2*mib, 0), ok)
	if holders := a.Holders(); len(holders) != 1 || holders[0].Label != "solver" {
		t.Errorf("holders %v, want the scope", holders)
	}
	want(t, h.alloc(h.ctx, &q, 2*mib, 0), outOfMemory)
	want(t, unlimited.alloc(unlimited.ctx, &q, 2*mib, 0), ok)
	want(t, unlimited.free(unlimited.ctx, q, 2*mib, 0), ok)
	want(t, h.free(h.ctx, p, 2*mib, 0), ok)
	want(t, h.free(h.ctx, p, 2*mib, 0), badPointer)

	hooks.Close()
	want(t, h.alloc(h.ctx, &p, 1, 0), failed)
	if _, err := hooks.Install(); !errors.Is(err, allocator.ErrClosed) {
		t.Errorf("Install after Close: %v", err)
	}
}

func TestFreeAfterTheScopeClosedHarmsNobody(t *testing.T) {
	a := alloctest.New(t, sim.New(64*mib))
	solver := a.Scope("solver")
	_, h := newHooks(t, a, solver)
	var p uintptr
	want(t, h.alloc(h.ctx, &p, mib, 0), ok)
	must(t, solver.Close())
	next, err := a.Alloc(mib, allocator.Stream{})
	if must(t, err); uintptr(next.Ptr()) != p {
		t.Fatalf("got %v, want the scope's address, %#x", next, p)
	}
	want(t, h.free(h.ctx, p, mib, 0), badPointer)
	must(t, next.Free())
}

func TestStatusIsThatOfTheOuterCall(t *testing.T) {
	a := alloctest.New(t, sim.New(64*mib))
	_, h := newHooks(t, a, nil)
	var p, q uintptr
	want(t, h.alloc(h.ctx, &p, 40*mib, 0), ok)
	a.OnPressure(func(int64) {
		h.free(h.ctx, p, 0, 0)
		h.free(h.ctx, p, 0, 0) // which fails
	})
	want(t, h.alloc(h.ctx, &q, 40*mib, 0), ok)
	want(t, h.free(h.ctx, q, 0, 0), ok)
}

func TestNewRefuses(t *testing.T) {
	a, other := alloctest.New(t, sim.New(64*mib)), alloctest.New(t, sim.New(64*mib))
	if _, err := capi.New(a, other.Scope("")); !errors.Is(err, allocator.ErrForeign) {
		t.Errorf("another's scope: %v", err)
	}
	if _, err := capi.New((*allocator.Allocator)(nil), nil); err == nil {
		t.Error("a nil allocator was accepted")
	}
}

func TestInstalledFunctionsContainAPanic(t *testing.T) {
	runtime.LockOSThread() // the error is the thread's
	defer runtime.UnlockOSThread()
	a := alloctest.New(t, sim.New(64*mib, sim.Ordinal(3)))
	hooks, _ := newHooks(t, a, nil)
	rival, _ := newHooks(t, a, nil)
	f, err := hooks.Install()
	must(t, err)
	if _, err := rival.Install(); err == nil {
		t.Error("a second allocator was installed for the device")
	}
	malloc := bind[func(uintptr, int32, uintptr) uintptr](f.Malloc)
	status, text := bind[func() int32](f.LastStatus), bind[func() string](f.LastError)

	p := malloc(40*mib, 3, 0)
	a.OnPressure(func(int64) { panic("in a callback") })
	if q := malloc(40*mib, 3, 0); q != 0 || status() != failed || !strings.Contains(text(), "in a callback") {
		t.Errorf("got %#x, status %d and %q", q, status(), text())
	}
	bind[func(uintptr, uintptr)](f.RecordStream)(p, 0)
	want(t, status(), ok)
	bind[func(uintptr, uintptr, int32, uintptr)](f.Free)(p, 0, 3, 0)
	bind[func()](f.EmptyCache)()
	if a.Reserved() != 0 {
		t.Errorf("%d bytes are still reserved", a.Reserved())
	}
	hooks.Close()
	_, err = rival.Install()
	must(t, err)
}

// On the simulator it is Go that asks about the stream, as it is wherever C got no answer.
func TestAGraphKeepsWhatItsCaptureFreed(t *testing.T) {
	dev := sim.New(64 * mib)
	_, h := newHooks(t, alloctest.New(t, dev), nil)
	stream, err := dev.CreateStream()
	must(t, err)
	graphs, err := dev.Graphs()
	must(t, err)
	var before, scratch, later uintptr
	want(t, h.alloc(h.ctx, &before, 512, uintptr(stream)), ok)
	graph, err := graphs.Capture(stream, func() error {
		want(t, h.free(h.ctx, before, 512, uintptr(stream)), ok)
		want(t, h.alloc(h.ctx, &scratch, 512, uintptr(stream)), ok)
		want(t, h.free(h.ctx, scratch, 512, uintptr(stream)), ok)
		return nil
	})
	must(t, err)
	want(t, h.alloc(h.ctx, &later, 512, uintptr(stream)), ok)
	if later == before || later == scratch || scratch == before {
		t.Errorf("%#x, %#x and %#x are not three addresses", before, scratch, later)
	}
	want(t, h.free(h.ctx, later, 512, uintptr(stream)), ok)
	must(t, errors.Join(graphs.Destroy(graph), dev.DestroyStream(stream)))
}
