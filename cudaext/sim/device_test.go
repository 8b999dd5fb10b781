package sim_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/optional"
)

func TestBadConfiguration(t *testing.T) {
	for words, dev := range map[string]*sim.Device{
		"capacity is 0":       sim.New(0),
		"capacity is -1":      sim.New(-1),
		"64 PiB":              sim.New(math.MaxInt64),
		"option is nil":       sim.New(gib, nil),
		"Outside(-1)":         sim.New(gib, sim.Outside(-1)),
		"Outside(1073741825)": sim.New(gib, sim.Outside(gib+1)),
		"Integrated(-1)":      sim.New(gib, sim.Integrated(-1)),
		"AccessNotReady(-1)":  sim.New(gib, sim.AccessNotReady(-1)),
		"AddressSpace(-1)":    sim.New(gib, sim.AddressSpace(-1)),
	} {
		_, _, infoErr := dev.MemInfo()
		for _, err := range []error{
			infoErr, second(dev.Alloc(1)), second(dev.VirtualMemory()), dev.Synchronize(), dev.Err(),
			dev.Do(func() error { return nil }),
		} {
			wantError(t, err, cudaext.ErrInvalidValue, words)
		}
	}
}

func TestCapacity(t *testing.T) {
	r := newRig(t, 5*page+100, sim.Outside(page))
	free := func() int64 {
		free, total, err := r.MemInfo()
		r.ok(err)
		equal(t, "total", total, 5*page+100)
		return free
	}
	r.alloc(1)
	p := r.alloc(page + 1)
	equal(t, "used", r.Used(), 3*page)
	equal(t, "free", free(), page+100)
	for _, size := range []int64{page + 1, math.MaxInt64} {
		wantError(t, second(r.Alloc(size)), cudaext.ErrOutOfMemory, "do not fit")
	}
	wantError(t, second(r.vm.Create(2*page)), cudaext.ErrOutOfMemory, "do not fit")
	equal(t, "refused", r.Refused(), 3)

	r.SetOutside(4 * page)
	equal(t, "free when overcommitted", free(), 0)
	r.SetOutside(0)
	r.ok(r.Free(p))
	equal(t, "free", free(), 4*page+100)
	equal(t, "peak", r.Peak(), 3*page)
	r.ok(r.Err())

	r.SetOutside(-1)
	wantError(t, r.Err(), cudaext.ErrInvalidValue, "SetOutside(-1)")
	equal(t, "free", free(), 4*page+100)
}

func TestSpillToHost(t *testing.T) {
	r := newRig(t, page, sim.SpillToHost())
	equal(t, "SpillsToHost", r.Info().SpillsToHost, true)
	r.alloc(3 * page)
	free, _, err := r.MemInfo()
	r.ok(err)
	equal(t, "free", free, 0)
	equal(t, "used", r.Used(), 3*page)
	wantError(t, second(r.Alloc(math.MaxInt64)), cudaext.ErrOutOfMemory, "do not fit")
}

func TestIntegrated(t *testing.T) {
	wantError(t, second(sim.New(gib).HostAvailable()), errors.ErrUnsupported, "integrated")

	r := newRig(t, 8*page, sim.Integrated(5*page), sim.Outside(page))
	equal(t, "Integrated", r.Info().Integrated, true)
	for _, want := range [][2]int64{{2 * page, 7 * page}, {0, 4 * page}} {
		free, _, err := r.MemInfo()
		r.ok(err)
		available, err := r.HostAvailable()
		r.ok(err)
		equal(t, "free and available", [2]int64{free, available}, want)
		r.alloc(3 * page)
	}
	wantError(t, second(r.Alloc(2*page)), cudaext.ErrOutOfMemory, "do not fit")
}

func TestAccessNotReady(t *testing.T) {
	r := newRig(t, gib, sim.AccessNotReady(2))
	p := r.reserve(page)
	handle, err := r.vm.Create(page)
	r.ok(err)
	r.ok(r.vm.Map(p, page, handle))
	for range 2 {
		wantError(t, r.vm.SetAccess(p, page), cudaext.ErrNotReady, "SetAccess")
	}
	r.ok(r.vm.SetAccess(p, page))
	r.ok(r.Err())
}

func TestVirtualMemoryOptions(t *testing.T) {
	wantError(t, second(sim.New(gib, sim.NoVirtualMemory()).VirtualMemory()), errors.ErrUnsupported, "without virtual memory")

	r := newRig(t, gib, sim.AddressSpace(4*page))
	p := r.reserve(3 * page)
	wantError(t, second(r.vm.Reserve(2*page)), cudaext.ErrOutOfMemory, "address space")
	r.ok(r.vm.Unreserve(p, 3*page))
	r.reserve(4 * page)
	r.ok(r.Err())
}

func TestAddressesAndHandlesAreReused(t *testing.T) {
	r := newRig(t, gib)
	a, b, c, _ := r.alloc(page), r.alloc(page), r.alloc(page), r.alloc(page)
	r.ok(errors.Join(r.Free(a), r.Free(c), r.Free(b)))
	equal(t, "address in merged gaps", r.reserve(2*page), a)
	equal(t, "address in what is left", r.alloc(1), c)

	s, e, h := r.stream(), r.event(), r.create()
	r.ok(errors.Join(r.DestroyStream(s), r.DestroyEvent(e), r.vm.Release(h)))
	equal(t, "stream", r.stream(), s)
	equal(t, "event", r.event(), e)
	equal(t, "page", r.create(), h)
}

func TestMisuse(t *testing.T) {
	const value, handle = cudaext.ErrInvalidValue, cudaext.ErrInvalidHandle
	// Each case gets an allocation, and four reserved pages with the first two mapped.
	type scene struct {
		*rig
		block, base cudaext.Ptr
		page        cudaext.Page
	}
	other := newRig(t, gib)
	for _, c := range []struct {
		result cudaext.Result
		words  string
		call   func(s scene) error
	}{
		{value, "Alloc: the size is 0", func(s scene) error { return second(s.Alloc(0)) }},
		{value, "Alloc: the size is -1", func(s scene) error { return second(s.Alloc(-1)) }},
		{value, "Free: 0x0 is not", func(s scene) error { return s.Free(0) }},
		{value, "not the start", func(s scene) error { return s.Free(s.block + 1) }},
		{value, "live allocation", func(s scene) error { return s.Free(s.base) }},
		{value, "Reserve: the size", func(s scene) error { return second(s.vm.Reserve(page + 1)) }},
		{value, "Create: the size", func(s scene) error { return second(s.vm.Create(0)) }},
		{value, "exactly one reservation", func(s scene) error { return s.vm.Unreserve(s.base, page) }},
		{value, "still mapped", func(s scene) error { return s.vm.Unreserve(s.base, 4*page) }},
		{value, "overlap the mapping", func(s scene) error { return s.vm.Map(s.base+page, page, s.page) }},
		{value, "not a multiple", func(s scene) error { return s.vm.Map(s.base+2*page+4096, page, s.page) }},
		{value, "only whole", func(s scene) error { return s.vm.Map(s.base+2*page, 2*page, s.page) }},
		{value, "inside one reservation", func(s scene) error { return s.vm.Map(s.base+4*page, page, s.page) }},
		{value, "Map: page", func(s scene) error { return s.vm.Map(s.base+2*page, page, other.create()) }},
		{value, "Release: page", func(s scene) error { return s.vm.Release(0) }},
		{value, "no page is mapped", func(s scene) error { return s.vm.SetAccess(s.base, 3*page) }},
		{value, "only part", func(s scene) error { return s.vm.SetAccess(s.base+4096, page) }},
		{value, "exactly one mapping", func(s scene) error { return s.vm.Unmap(s.base, 2*page) }},
		{value, "Unmap: 4096", func(s scene) error { return s.vm.Unmap(s.base, 4096) }},
		{value, "Unmap: 100", func(s scene) error { return s.vm.Unmap(s.block, 100) }},
		{value, "range of -1", func(s scene) error { return s.Fill(s.block, 0, -1, 0) }},
		{handle, "belongs to the driver", func(s scene) error { return s.DestroyStream(0) }},
		{handle, "SynchronizeStream: stream", func(s scene) error { return s.SynchronizeStream(other.stream()) }},
		{handle, "RecordEvent: event", func(s scene) error { return s.RecordEvent(other.event(), 0) }},
		{handle, "QueryEvent: event", func(s scene) error { return second(s.QueryEvent(0)) }},
		{handle, "Launch: stream", func(s scene) error { return s.Launch(cudaext.Stream(s.page), sim.Work{}) }},
	} {
		t.Run(c.words, func(t *testing.T) {
			r := newRig(t, gib)
			s := scene{r, r.alloc(100), r.reserve(4 * page), r.create()}
			r.ok(errors.Join(r.vm.Map(s.base, page, s.page), r.vm.Map(s.base+page, page, s.page)))
			before := r.Resources()
			wantError(t, c.call(s), c.result, c.words)
			wantError(t, r.Err(), c.result, c.words)
			equal(t, "resources", r.Resources(), before)
			r.ok(r.Synchronize())
		})
	}
}

func TestStaleHandles(t *testing.T) {
	r := newRig(t, gib)
	p, s, e, h := r.alloc(1), r.stream(), r.event(), r.create()
	for _, destroy := range []func() error{
		func() error { return r.Free(p) },
		func() error { return r.DestroyStream(s) },
		func() error { return r.DestroyEvent(e) },
		func() error { return r.vm.Release(h) },
	} {
		r.ok(destroy())
		equal(t, "the second call fails", destroy() != nil, true)
	}
	equal(t, "resources", r.Resources(), sim.Resources{})
}

func TestErrIsBounded(t *testing.T) {
	r := newRig(t, gib)
	for range 1000 {
		_ = r.Free(0)
	}
	lines := strings.Split(r.Err().Error(), "\n")
	equal(t, "lines", len(lines), 17)
	equal(t, "last line", lines[16], "sim: and 984 more")
}

func TestEveryCallIsCountedAndCanFail(t *testing.T) {
	r := newRig(t, gib)
	p, s, e, h, spare := r.alloc(8), r.stream(), r.event(), r.create(), r.reserve(page)
	base := r.mapped(h)
	graphs, host, nothing := r.graphs(), r.host(), func() error { return nil }
	g, pinned := r.capture(s, func() {}), r.pinned(8)
	calls := map[sim.Call]func() error{
		sim.CallAlloc:             func() error { return second(r.Alloc(1)) },
		sim.CallFree:              func() error { return r.Free(p) },
		sim.CallMemInfo:           func() error { _, _, err := r.MemInfo(); return err },
		sim.CallSynchronize:       r.Synchronize,
		sim.CallSynchronizeStream: func() error { return r.SynchronizeStream(s) },
		sim.CallSynchronizeEvent:  func() error { return r.SynchronizeEvent(e) },
		sim.CallCreateStream:      func() error { return second(r.CreateStream()) },
		sim.CallDestroyStream:     func() error { return r.DestroyStream(s) },
		sim.CallWaitEvent:         func() error { return r.WaitEvent(s, e) },
		sim.CallCreateEvent:       func() error { return second(r.CreateEvent()) },
		sim.CallDestroyEvent:      func() error { return r.DestroyEvent(e) },
		sim.CallRecordEvent:       func() error { return r.RecordEvent(e, s) },
		sim.CallQueryEvent:        func() error { return second(r.QueryEvent(e)) },
		sim.CallCopy:              func() error { return r.Copy(p, base, 8, s) },
		sim.CallFill:              func() error { return r.Fill(p, 0, 8, s) },
		sim.CallLaunch:            func() error { return r.Launch(s, sim.Work{}) },
		sim.CallReserve:           func() error { return second(r.vm.Reserve(page)) },
		sim.CallUnreserve:         func() error { return r.vm.Unreserve(spare, page) },
		sim.CallCreate:            func() error { return second(r.vm.Create(page)) },
		sim.CallRelease:           func() error { return r.vm.Release(h) },
		sim.CallMap:               func() error { return r.vm.Map(spare, page, h) },
		sim.CallSetAccess:         func() error { return r.vm.SetAccess(base, page) },
		sim.CallUnmap:             func() error { return r.vm.Unmap(base, page) },
		sim.CallSetPeerAccess:     func() error { return r.vm.SetPeerAccess(base, page, r) },
		sim.CallAllowPeer:         func() error { return r.AllowPeer(r) },
		sim.CallHostAlloc:         func() error { return second(host.Alloc(1)) },
		sim.CallHostFree:          func() error { return host.Free(pinned) },
		sim.CallCapture:           func() error { return second(graphs.Capture(s, nothing)) },
		sim.CallLaunchGraph:       func() error { return graphs.Launch(g, s) },
		sim.CallDestroyGraph:      func() error { return graphs.Destroy(g) },
		sim.CallRelaxed:           func() error { return graphs.Relaxed(nothing) },
		sim.CallIsCapturing:       func() error { return second(graphs.IsCapturing(s)) },
		sim.CallStreamID:          func() error { return second(r.StreamID(s)) },
		sim.CallExportMemory:      func() error { return second(optional.Of(r).ExportMemory(p)) },
		sim.CallOpenMemory:        func() error { return second(optional.Of(r).OpenMemory(optional.MemoryHandle{})) },
		sim.CallCloseMemory:       func() error { return optional.Of(r).CloseMemory(p) },
	}
	equal(t, "calls covered", sim.Call(len(calls)).String(), fmt.Sprintf("Call(%d)", len(calls)))
	equal(t, "last name", sim.CallCloseMemory.String(), "CloseMemory")
	before := r.Resources()
	for call, f := range calls {
		own, all := r.Count(call), r.Count()
		r.FailNext(call, cudaext.ErrUnknown)
		wantError(t, f(), cudaext.ErrUnknown, "")
		equal(t, call.String()+" calls", r.Count(call), own+1)
		equal(t, "all calls", r.Count(), all+1)
	}
	equal(t, "resources", r.Resources(), before)
	equal(t, "summed calls", r.Count(sim.CallAlloc, sim.CallFree), 3)
	r.ok(r.Err())

	r.ok(errors.Join(r.Close(), r.Close()))
	for _, f := range calls {
		wantError(t, f(), cudaext.ErrInvalidContext, "closed")
	}
}

func TestFailNextQueues(t *testing.T) {
	r := newRig(t, gib)
	r.FailNext(sim.CallAlloc, nil)
	r.FailNext(sim.CallAlloc, cudaext.ErrUnknown)
	r.alloc(1)
	r.ok(r.Synchronize())
	wantError(t, second(r.Alloc(1)), cudaext.ErrUnknown, "")
	r.alloc(1)
}

func TestInterceptorMayBlockAndCallTheDevice(t *testing.T) {
	r := newRig(t, gib)
	entered, resume, result := make(chan struct{}), make(chan struct{}), make(chan error)
	r.Intercept(func(c sim.Call) error {
		if c != sim.CallAlloc {
			return nil
		}
		close(entered)
		<-resume
		return r.Synchronize()
	})
	go func() { result <- second(r.Alloc(1)) }()
	<-entered
	r.stream()
	close(resume)
	r.ok(<-result)
	r.Intercept(nil)
	r.alloc(1)
}

func TestInjectedStickyError(t *testing.T) {
	r := newRig(t, gib)
	r.FailNext(sim.CallSynchronize, fmt.Errorf("bad kernel: %w", cudaext.ErrIllegalAddress))
	wantError(t, r.Synchronize(), cudaext.ErrIllegalAddress, "bad kernel")
	wantError(t, second(r.Alloc(1)), cudaext.ErrIllegalAddress, "bad kernel")
	r.ok(r.Err())
}

func TestManyGoroutines(t *testing.T) {
	r := newRig(t, gib)
	var wg sync.WaitGroup
	for id := range byte(8) {
		wg.Go(func() {
			for range 50 {
				p, allocErr := r.Alloc(64)
				s, streamErr := r.CreateStream()
				got := []byte{0}
				err := errors.Join(allocErr, streamErr, r.Fill(p, id, 64, s), r.CopyToHost(got, p+63, s), r.DestroyStream(s), r.Free(p))
				if err != nil || got[0] != id {
					t.Errorf("goroutine %d read %d, %v", id, got[0], err)
				}
			}
		})
	}
	wg.Wait()
	r.ok(r.Err())
	equal(t, "resources", r.Resources(), sim.Resources{})
}
func TestOthersGetWhatAFullDeviceFrees(t *testing.T) {
	r := newRig(t, 4*page)
	p := r.alloc(4 * page)
	r.SetOutside(3 * page)
	r.ok(r.Free(p))
	free, _, err := r.MemInfo()
	r.ok(err)
	equal(t, "free", free, page)
}
