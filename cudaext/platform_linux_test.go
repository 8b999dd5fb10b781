//go:build amd64 || arm64

package cudaext_test

import (
	"fmt"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

const gib = 1 << 30

func mockBytes(name string, bytes int64) string {
	return fmt.Sprintf("MOCKCUDA_%s_BYTES=%d", name, bytes)
}

func TestOrdinaryCard(t *testing.T) {
	mockcuda.Load(t)
	cudaext.PlayHost(t, "linux", map[string]string{"proc/sys/kernel/osrelease": "6.8.0-45-generic\n"})
	if info := open(t, 0).Info(); info.ComputeCapability != 90 || info.Integrated || info.SpillsToHost {
		t.Errorf("got %+v", info)
	}
}

func TestHostAvailableOnThisMachine(t *testing.T) {
	mockcuda.Load(t)
	dev := open(t, 0)
	if got, err := dev.HostAvailable(); got <= 0 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
	ok(t, dev.Close())
	_, err := dev.HostAvailable()
	wantErr(t, "after Close", err, cudaext.ErrInvalidContext)
}

func TestFailedAttributeIsLeftZero(t *testing.T) {
	if !testenv.InChild(t, mockBytes("PAGE_CACHE", 0)) {
		return
	}
	mock := mockcuda.Load(t)
	cudaext.PlayHost(t, "windows", nil)
	type traits struct {
		capability         int
		integrated, spills bool
	}
	for skip, want := range []traits{{0, true, true}, {0, true, true}, {90, false, true}, {90, true, false}, {90, true, true}} {
		mock.Fail("cuDeviceGetAttribute", skip, int32(cudaext.ErrInvalidValue))
		info := open(t, 0).Info()
		if got := (traits{info.ComputeCapability, info.Integrated, info.SpillsToHost}); got != want {
			t.Errorf("with query %d failing: got %+v, want %+v", skip, got, want)
		}
	}
}

func TestIntegratedDeviceGivesMoreThanItReports(t *testing.T) {
	if !testenv.InChild(t, mockBytes("PAGE_CACHE", 7*gib)) {
		return
	}
	mockcuda.Load(t)
	dev := open(t, 0)
	if !dev.Info().Integrated || used(t, dev) != 7*gib {
		t.Errorf("got %+v with %d bytes used", dev.Info(), used(t, dev))
	}
	must(dev.Alloc(4 * gib))
	must(must(dev.VirtualMemory()).Create(4 * gib))
	_, err := dev.Alloc(1)
	wantErr(t, "past the capacity", err, cudaext.ErrOutOfMemory)
	if got := used(t, dev); got != 8*gib {
		t.Errorf("%d bytes used, want all", got)
	}
}

func TestWhichHostsSpill(t *testing.T) {
	for name, c := range map[string]struct {
		goos, tcc string
		files     map[string]string
		want      bool
	}{
		"Windows":       {"windows", "0", nil, true},
		"TCC":           {"windows", "1", nil, false},
		"Linux":         {"linux", "0", nil, false},
		"WSL":           {"linux", "0", map[string]string{"proc/sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2\n"}, true},
		"WSL_own_build": {"linux", "0", map[string]string{"proc/sys/kernel/osrelease": "6.6.0\n", "dev/dxg": ""}, true},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.InChild(t, "MOCKCUDA_TCC="+c.tcc) {
				return
			}
			mockcuda.Load(t)
			cudaext.PlayHost(t, c.goos, c.files)
			if got := open(t, 0).Info().SpillsToHost; got != c.want {
				t.Errorf("SpillsToHost is %v", got)
			}
		})
	}
}

func TestSpillingDriverGivesMoreThanItHas(t *testing.T) {
	if !testenv.InChild(t, mockBytes("SPILL", 4*gib)) {
		return
	}
	mockcuda.Load(t)
	dev := open(t, 0)
	must(dev.Alloc(10 * gib))
	must(must(dev.VirtualMemory()).Create(2 * gib))
	_, err := dev.Alloc(1)
	wantErr(t, "past the host's share", err, cudaext.ErrOutOfMemory)
	if got := used(t, dev); got != 8*gib {
		t.Errorf("%d bytes used, want all", got)
	}
}

func TestSetAccessNotReadyCanBeRepeated(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_ACCESS_NOT_READY=2", "MOCKCUDA_EXPORT=0", "MOCKCUDA_RDMA=0") {
		return
	}
	mockcuda.Load(t)
	dev := open(t, 0)
	vm := must(dev.VirtualMemory())
	p := must(vm.Reserve(2 * mib))
	ok(t, vm.Map(p, 2*mib, must(vm.Create(2*mib))))
	for range 2 {
		wantErr(t, "SetAccess", vm.SetAccess(p, 2*mib), cudaext.ErrNotReady)
	}
	ok(t, vm.SetAccess(p, 2*mib))
	ok(t, dev.CopyToDevice(p, []byte{1}, 0))
}

func TestAddressesRunOutAndComeBack(t *testing.T) {
	if !testenv.InChild(t, mockBytes("ADDRESS", gib)) {
		return
	}
	mockcuda.Load(t)
	vm := must(open(t, 0).VirtualMemory())
	p := must(vm.Reserve(gib))
	_, err := vm.Reserve(2 * mib)
	wantErr(t, "Reserve", err, cudaext.ErrOutOfMemory)
	ok(t, vm.Unreserve(p, gib))
	must(vm.Reserve(gib))
}

func TestOldCardAndDriverOpenButRefuseNewPTX(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_COMPUTE_CAPABILITY=61", "MOCKCUDA_VERSION=11040") {
		return
	}
	mockcuda.Load(t)
	dev := open(t, 0)
	if info := dev.Info(); info.ComputeCapability != 61 || info.DriverVersion != 11040 {
		t.Errorf("got %+v", info)
	}
	for ptx, want := range map[string]error{
		".version 7.4\n.target sm_61\n": nil,
		".version 7.5\n.target sm_50\n": cudaext.Result(222),
		".version 7.4\n.target sm_70\n": cudaext.Result(218),
	} {
		_, err := must(dev.Kernels()).Load(ptx)
		wantErr(t, ptx, err, want)
	}
}
