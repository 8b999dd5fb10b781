//go:build amd64 || arm64

package cudaext_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/kernels/cuda"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/conformance"
)

// launchProbe queues a kernel that writes 8 bytes at p.
func launchProbe(dev cudaext.Device) func(p cudaext.Ptr, s cudaext.Stream) error {
	k := must(dev.Kernels())
	f, one := must(k.Function(must(k.Load(cuda.PTX)), "probe")), [3]uint32{1, 1, 1}
	return func(p cudaext.Ptr, s cudaext.Stream) error {
		return k.Launch(f, cudaext.Grid{Blocks: one, Threads: one}, s, p, int32(0), int64(0), float32(0), [2]int32{})
	}
}

func TestPeerConformance(t *testing.T) {
	for setting, want := range map[string]error{"1": nil, "0": conformance.ErrSkipped} {
		t.Run(setting, func(t *testing.T) {
			if !testenv.InChild(t, "MOCKCUDA_DEVICES=2", "MOCKCUDA_PEER_ACCESS="+setting) {
				return
			}
			mockcuda.Load(t)
			dev := open(t, 0)
			for _, check := range conformance.PeerChecks(struct{ cudaext.Device }{open(t, 1)}) {
				if check.Name == "peer/stream-is-refused" { // it needs no access
					ok(t, check.Run(dev))
				} else {
					wantErr(t, check.Name, check.Run(dev), want)
				}
			}
		})
	}
}

func TestAnotherDevicesMemoryNeedsAccess(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_DEVICES=2") {
		return
	}
	mock := mockcuda.Load(t)
	owner, user := open(t, 0), open(t, 1)
	vm, launch := must(owner.VirtualMemory()), launchProbe(user)
	p, own := must(owner.Alloc(mib)), must(user.Alloc(mib))
	base, page := must(vm.Reserve(2*mib)), must(vm.Create(2*mib))
	ok(t, errors.Join(vm.Map(base, 2*mib, page), vm.SetAccess(base, 2*mib)))
	want := func(when string, allocation, mapping bool) {
		t.Helper()
		for target, allowed := range map[cudaext.Ptr]bool{p: allocation, base: mapping} {
			copied, ran := user.Copy(own, target, 8, 0), errors.Join(launch(target, 0), user.Synchronize())
			if (copied == nil) != allowed || (ran == nil) != allowed {
				t.Errorf("%s: a copy gave %v and a kernel %v, where access is %v", when, copied, ran, allowed)
			}
			mock.Fault(0)
		}
	}
	want("at first", false, false)
	ok(t, user.AllowPeer(owner))
	want("after the other direction", false, false)
	ok(t, owner.AllowPeer(user))
	want("after AllowPeer", true, false)
	ok(t, vm.SetPeerAccess(base, 2*mib, user))
	want("after SetPeerAccess", true, true)
	ok(t, errors.Join(vm.Unmap(base, 2*mib), vm.Map(base, 2*mib, page), vm.SetAccess(base, 2*mib)))
	want("after mapping again", true, false)

	pinned := must(must(owner.HostMemory()).Alloc(8))
	ok(t, errors.Join(must(user.HostMemory()).CopyToDevice(own, pinned, 0), user.Synchronize()))

	wantErr(t, "a nil peer", owner.AllowPeer(nil), cudaext.ErrInvalidValue)
	wantErr(t, "a simulated peer", owner.AllowPeer(sim.New(mib)), errors.ErrUnsupported)
	wantErr(t, "a simulator's peer", sim.New(mib).AllowPeer(owner), errors.ErrUnsupported)
	ok(t, user.Close())
	wantErr(t, "a closed peer", owner.AllowPeer(user), cudaext.ErrInvalidContext)
}

func TestCaptureBindsOtherDevices(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_DEVICES=2") {
		return
	}
	mockcuda.Load(t)
	dev, other := open(t, 0), open(t, 1)
	s, e := must(dev.CreateStream()), must(other.CreateEvent())
	query := func() error { _, err := other.QueryEvent(e); return err }
	_, err := must(dev.Graphs()).Capture(s, func() error { return must(other.Graphs()).Relaxed(query) })
	ok(t, err)
	_, err = must(dev.Graphs()).Capture(s, query)
	wantErr(t, "a query on another device", err, errInvalidated)
}
