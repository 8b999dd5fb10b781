//go:build cgo && gorgonia && linux

package gorgonia_test

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"testing"

	"gorgonia.org/cu"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/gorgonia"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/conformance"
)

const size = 4096

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newDevice leaves cu's context current on the test's thread, and on no other.
func newDevice(t *testing.T) cudaext.Device {
	t.Helper()
	runtime.LockOSThread()
	context := must(cu.Device(0).MakeContext(cu.SchedAuto))
	dev := must(gorgonia.NewDevice(context))
	t.Cleanup(func() {
		defer runtime.UnlockOSThread()
		ok(t, dev.Close())
		ok(t, context.Destroy())
	})
	return dev
}

func newMemory(t *testing.T, opts ...allocator.Option) (*gorgonia.Memory, *allocator.Allocator) {
	t.Helper()
	a := must(allocator.New(newDevice(t), append(opts, allocator.WithoutEnvironment())...))
	t.Cleanup(func() {
		ok(t, a.Check())
		ok(t, a.Close())
	})
	return must(gorgonia.NewMemory(a)), a
}

func TestConformance(t *testing.T) {
	dev := newDevice(t)
	for _, check := range conformance.Checks() {
		t.Run(check.Name, func(t *testing.T) { ok(t, check.Run(dev)) })
	}
}

func TestMemoryIsInTheUsersContext(t *testing.T) {
	dev := newDevice(t)
	before := must(cu.CurrentContext())
	p := gorgonia.DevicePtr(must(dev.Alloc(size)))
	ok(t, cu.MemFree(p))
	if after := must(cu.CurrentContext()); after != before {
		t.Errorf("the current context went from %v to %v", before, after)
	}
}

func TestNilIsTheDefaultAllocatorOfThePrimaryContext(t *testing.T) {
	if !testenv.InChild(t) { // the default allocator stays
		return
	}
	newDevice(t)
	if _, err := gorgonia.NewMemory(nil); !errors.Is(err, cudaext.ErrInvalidContext) {
		t.Errorf("in a context of the program's own: got %v", err)
	}
	a := must(allocator.Default(0))
	ok(t, a.Device().Do(func() error {
		m := must(gorgonia.NewMemory(nil))
		p := must(m.MemAlloc(size))
		if a.Allocated() != size {
			t.Errorf("the default allocator has %d bytes", a.Allocated())
		}
		return m.MemFree(p)
	}))
}

func TestStreamsConvertBothWays(t *testing.T) {
	dev := newDevice(t)
	theirs := must(cu.MakeStream(cu.NonBlocking))
	ok(t, dev.SynchronizeStream(gorgonia.Handle(theirs)))
	ours := gorgonia.Stream(must(dev.CreateStream()))
	ok(t, ours.Synchronize())
	if gorgonia.Stream(gorgonia.Handle(theirs)) != theirs || gorgonia.Stream(cudaext.LegacyStream) != cu.NoStream {
		t.Error("a stream changed in conversion")
	}
}

func TestOutOfMemoryMatchesCu(t *testing.T) {
	for name, opts := range map[string][]allocator.Option{"driver": nil, "limit": {allocator.WithLimit(2 << 20)}} {
		t.Run(name, func(t *testing.T) {
			m, a := newMemory(t, opts...)
			huge := 64 * a.Device().Info().TotalBytes
			_, dropIn := m.MemAlloc(huge)
			_, direct := a.Alloc(huge, allocator.Stream{})
			for _, err := range []error{dropIn, direct} {
				_, typed := errors.AsType[*allocator.OOMError](err)
				if !typed || !errors.Is(err, cu.OutOfMemory) || !errors.Is(err, cudaext.ErrOutOfMemory) || errors.Is(err, cu.InvalidValue) {
					t.Errorf("got %v", err)
				}
			}
		})
	}
}

func TestMisuseIsInvalidValue(t *testing.T) {
	m, _ := newMemory(t)
	p := must(m.MemAlloc(size))
	_, zero := m.MemAlloc(0)
	_, negative := m.MemAlloc(-1)
	interior := m.MemFree(p + 512)
	ok(t, m.MemFree(p))
	for what, err := range map[string]error{
		"zero size": zero, "negative size": negative, "interior": interior,
		"twice": m.MemFree(p), "twice, async": m.MemFreeAsync(p, cu.NoStream),
	} {
		if !errors.Is(err, cu.InvalidValue) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	ok(t, m.MemFree(0))
	ok(t, m.MemFreeAsync(0, cu.NoStream))
}

func TestMemFreeWaitsForEveryStreamAndCaches(t *testing.T) {
	mock := mockcuda.Load(t)
	m, a := newMemory(t)
	p := must(m.MemAlloc(size))
	allocations := mock.Calls("cuMemAlloc")
	ok(t, a.Device().Fill(gorgonia.Ptr(p), 1, size, gorgonia.Handle(must(cu.MakeStream(cu.NonBlocking)))))

	mock.Fail("cuCtxSynchronize", 0, int32(cudaext.ErrUnknown))
	if err := m.MemFree(p); !errors.Is(err, cu.Unknown) || a.Allocated() != size {
		t.Errorf("after a failed wait: got %v with %d bytes allocated", err, a.Allocated())
	}
	ok(t, m.MemFree(p))
	if n := mock.Pending(); n != 0 {
		t.Errorf("%d pieces of work are still pending", n)
	}
	if again := must(m.MemAlloc(size)); again != p || mock.Calls("cuMemAlloc") != allocations {
		t.Errorf("got %v, want %v from the cache", again, p)
	}
	ok(t, m.MemFree(p))
}

func TestMemFreeAsyncHoldsMemoryUntilTheStreamPasses(t *testing.T) {
	mock := mockcuda.Load(t)
	m, a := newMemory(t)
	for _, s := range []cu.Stream{must(cu.MakeStream(cu.NonBlocking)), cu.NoStream} {
		p := must(m.MemAlloc(size))
		ok(t, a.Device().Fill(gorgonia.Ptr(p), 1, size, gorgonia.Handle(s)))
		ok(t, m.MemFreeAsync(p, s))
		early := must(m.MemAlloc(size))
		if early == p || mock.Pending() != 1 {
			t.Errorf("got %v after freeing %v, with %d pending; want another block and no wait", early, p, mock.Pending())
		}
		ok(t, a.Device().SynchronizeStream(gorgonia.Handle(s))) // a wait through the Device brings the next poll forward
		late := must(m.MemAlloc(size))
		if late != p {
			t.Errorf("got %v once the stream had passed, want %v", late, p)
		}
		ok(t, errors.Join(m.MemFree(early), m.MemFree(late)))
	}
}

func TestMovedPagesAreSafeOnAnyStream(t *testing.T) {
	const large = 8 << 20 // one page
	for name, firstWaitFails := range map[string]bool{"from a miss": false, "from a hit after a failed wait": true} {
		t.Run(name, func(t *testing.T) {
			mock := mockcuda.Load(t)
			m, a := newMemory(t, allocator.WithConf("expandable_segments:True,page_size:8MiB"))
			dev, lender, user := a.Device(), must(a.NewStream()), must(a.NewStream())
			old := must(a.Alloc(large, lender))
			ok(t, dev.Fill(old.Ptr(), 1, large, lender.Handle()))
			ok(t, old.Free())

			if firstWaitFails {
				mock.Fail("cuStreamSynchronize", 0, int32(cudaext.ErrUnknown))
				if _, err := m.MemAlloc(large); !errors.Is(err, cu.Unknown) || a.Allocated() != 0 {
					t.Errorf("after a failed wait: got %v with %d bytes allocated", err, a.Allocated())
				}
			}
			p := must(m.MemAlloc(large))
			ok(t, dev.Fill(gorgonia.Ptr(p), 2, large, user.Handle()))
			ok(t, dev.SynchronizeStream(user.Handle()))
			ok(t, dev.SynchronizeStream(lender.Handle()))
			got := make([]byte, 1)
			ok(t, dev.CopyToHost(got, gorgonia.Ptr(p), user.Handle()))
			if moved := a.Stats().Pages.Moved; got[0] != 2 || moved != 1 {
				t.Errorf("read %d after %d moves, want 2 after 1", got[0], moved)
			}

			ok(t, m.MemFree(p))
			waits := mock.Calls("cuStreamSynchronize")
			p = must(m.MemAlloc(large))
			if mock.Calls("cuStreamSynchronize") != waits {
				t.Error("MemAlloc waited although no page had moved")
			}
			ok(t, m.MemFree(p))
		})
	}
}

func TestPagesThatBeginInMidRunAreSafeOnAnyStream(t *testing.T) {
	const large = 32 << 20
	mockcuda.Load(t)
	m, a := newMemory(t, allocator.WithLimit(large))
	dev, lender, user := a.Device(), must(a.NewStream()), must(a.NewStream())
	ok(t, m.MemFree(must(m.MemAlloc(large/2))))
	old := must(a.Alloc(large, lender)) // past the limit, so pages begin
	ok(t, dev.Fill(old.Ptr(), 1, large, lender.Handle()))
	ok(t, old.Free())

	p := must(m.MemAlloc(large))
	ok(t, dev.Fill(gorgonia.Ptr(p), 2, large, user.Handle()))
	ok(t, errors.Join(dev.SynchronizeStream(user.Handle()), dev.SynchronizeStream(lender.Handle())))
	got := make([]byte, 1)
	ok(t, dev.CopyToHost(got, gorgonia.Ptr(p), user.Handle()))
	if moved := a.Stats().Pages.Moved; got[0] != 2 || moved == 0 {
		t.Errorf("read %d after %d moves, want 2 after some", got[0], moved)
	}
	ok(t, m.MemFree(p))
}

// capture declares a capture, and runs f inside it.
func capture(t *testing.T, a *allocator.Allocator, f func() error) error {
	t.Helper()
	graphs, s, pool := must(a.Device().Graphs()), must(a.NewStream()), must(a.NewPool("graph", allocator.Segments))
	defer func() { ok(t, pool.Close()) }()
	return pool.Capturing(func() error {
		graph, err := graphs.Capture(s.Handle(), f)
		if err != nil {
			return err
		}
		return graphs.Destroy(graph)
	}, s)
}

func TestNoFreeRuinsAnotherGoroutinesCapture(t *testing.T) {
	mockcuda.Load(t)
	m, a := newMemory(t)
	p := must(m.MemAlloc(size))
	during := func(free func() error) (freeErr, captureErr error) {
		captureErr = capture(t, a, func() error {
			var other sync.WaitGroup
			other.Go(func() { freeErr = free() })
			other.Wait()
			return nil
		})
		return freeErr, captureErr
	}
	freeErr, captureErr := during(func() error { return m.MemFree(p) })
	if !errors.Is(freeErr, allocator.ErrCapture) || captureErr != nil || a.Allocated() != size {
		t.Errorf("MemFree gave %v and the capture %v, with %d bytes allocated", freeErr, captureErr, a.Allocated())
	}
	ok(t, errors.Join(during(func() error { return m.MemFreeAsync(p, cu.NoStream) })))
}

func TestWaitForMovedPagesSparesACapture(t *testing.T) {
	const large = 8 << 20 // one page
	mockcuda.Load(t)
	m, a := newMemory(t, allocator.WithConf("expandable_segments:True"))
	ok(t, must(a.Alloc(large, must(a.NewStream()))).Free())
	moved := must(a.Alloc(large, must(a.NewStream())))
	if a.Stats().Pages.Moved == 0 {
		t.Fatal("no page moved")
	}
	var p cu.DevicePtr
	ok(t, capture(t, a, func() (err error) {
		p, err = m.MemAlloc(size)
		return err
	}))
	ok(t, errors.Join(m.MemFree(p), moved.Free()))
}

func TestDestroyedStreamStillGuardsItsMemory(t *testing.T) {
	mockcuda.Load(t)
	m, a := newMemory(t)
	s := must(cu.MakeStream(cu.NonBlocking))
	handle := gorgonia.Handle(s)
	id := must(a.AdoptStream(handle)).ID()
	p := must(m.MemAlloc(size))
	ok(t, a.Device().Fill(gorgonia.Ptr(p), 1, size, handle))
	ok(t, m.MemFreeAsync(p, s))
	ok(t, m.DestroyStream(&s))

	next := must(cu.MakeStream(cu.NonBlocking))
	if gorgonia.Handle(next) != handle || must(a.AdoptStream(handle)).ID() == id {
		t.Error("want the same handle for a stream that is new to the allocator")
	}
	q := must(m.MemAlloc(size))
	if q == p {
		t.Error("memory was reused under the destroyed stream's work")
	}
	ok(t, m.MemFree(q))
	ok(t, a.Close())
	ok(t, m.DestroyStream(&next))
}

func TestGoroutinesNeedNoContext(t *testing.T) {
	m, a := newMemory(t)
	dev := a.Device()
	var group sync.WaitGroup
	for i := range byte(4) {
		group.Go(func() {
			s := must(dev.CreateStream())
			got := make([]byte, size)
			for range 50 {
				p := must(m.MemAlloc(size))
				err := errors.Join(
					dev.Fill(gorgonia.Ptr(p), i, size, s),
					dev.CopyToHost(got, gorgonia.Ptr(p), s),
					dev.Fill(gorgonia.Ptr(p), 0xff, size, s), // ruins the next owner's bytes if reused early
					m.MemFreeAsync(p, gorgonia.Stream(s)))
				if err != nil || bytes.Count(got, []byte{i}) != size {
					t.Errorf("goroutine %d read %#x: %v", i, got[0], err)
				}
			}
		})
	}
	group.Wait()
}

func TestDestroyStreamCanBeRepeatedAfterAFailure(t *testing.T) {
	mock := mockcuda.Load(t)
	m, _ := newMemory(t)
	stream := must(cu.MakeStream(cu.NonBlocking))
	mock.Fail("cuStreamDestroy", 0, int32(cudaext.ErrInvalidValue))
	if err := m.DestroyStream(&stream); !errors.Is(err, cudaext.ErrInvalidValue) {
		t.Errorf("the first call gave %v", err)
	}
	if stream == (cu.Stream{}) {
		t.Fatal("the handle is lost")
	}
	before := mock.Calls("cuStreamDestroy")
	ok(t, m.DestroyStream(&stream))
	if calls := mock.Calls("cuStreamDestroy") - before; calls != 1 || stream != (cu.Stream{}) {
		t.Errorf("%d calls of cuStreamDestroy, and the stream is %v", calls, stream)
	}
}

func TestFailedPopHidesNoAllocOrFree(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := newDevice(t)
	mock.Fail("cuCtxPopCurrent", 0, int32(cudaext.ErrInvalidValue))
	p, err := dev.Alloc(size)
	mock.Call("cuCtxPopCurrent_v2", 0)
	ok(t, err)

	mock.Fail("cuCtxPopCurrent", 0, int32(cudaext.ErrInvalidValue))
	err = dev.Free(p)
	mock.Call("cuCtxPopCurrent_v2", 0)
	ok(t, err)
}
