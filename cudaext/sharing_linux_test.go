//go:build amd64 || arm64

package cudaext_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/seal"
	"github.com/cualloc/cualloc/internal/testenv"
)

// wantSharing creates a page, uses it, and asks the driver what it is.
func wantSharing(t *testing.T, dev cudaext.Device, exportable, rdma bool) {
	t.Helper()
	vm := must(dev.VirtualMemory())
	page, p := must(vm.Create(2*mib)), must(vm.Reserve(2*mib))
	ok(t, errors.Join(vm.Map(p, 2*mib, page), vm.SetAccess(p, 2*mib)))
	gotExportable, gotRDMA, err := seal.Inner(dev).(interface {
		PageSharing(cudaext.Page) (bool, bool, error)
	}).PageSharing(page)
	if gotExportable != exportable || gotRDMA != rdma {
		t.Errorf("exportable is %v and RDMA-capable %v, want %v and %v", gotExportable, gotRDMA, exportable, rdma)
	}
	ok(t, errors.Join(err, vm.Unmap(p, 2*mib), vm.Unreserve(p, 2*mib), vm.Release(page)))
}

func TestPagesGetEachFeatureThatWorks(t *testing.T) {
	for name, c := range map[string]struct {
		goos, export, rdma       string
		wantExportable, wantRDMA bool
	}{
		"both":           {"linux", "1", "1", true, true},
		"neither":        {"linux", "0", "0", false, false},
		"no_RDMA":        {"linux", "1", "0", true, false},
		"WSL":            {"linux", "1", "-1", true, false},
		"export_refused": {"linux", "-1", "1", false, true},
		"both_refused":   {"linux", "-1", "-1", false, false},
		"Windows":        {"windows", "1", "1", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.InChild(t, "MOCKCUDA_EXPORT="+c.export, "MOCKCUDA_RDMA="+c.rdma) {
				return
			}
			mock := mockcuda.Load(t)
			cudaext.PlayHost(t, c.goos, nil)
			dev := open(t, 0)
			live := mock.Live()
			wantSharing(t, dev, c.wantExportable, c.wantRDMA)
			before := mock.Calls("cuMemCreate")
			wantSharing(t, dev, c.wantExportable, c.wantRDMA)
			if created, leaked := mock.Calls("cuMemCreate")-before, mock.Live()-live; created != 1 || leaked != 0 {
				t.Errorf("the second page took %d calls of cuMemCreate, and %d objects leaked", created, leaked)
			}
		})
	}
}

func TestFullCardIsNoRefusalOfSharing(t *testing.T) {
	mockcuda.Load(t)
	dev := open(t, 0)
	all := must(dev.Alloc(dev.Info().TotalBytes - used(t, dev)))
	_, err := must(dev.VirtualMemory()).Create(2 * mib)
	wantErr(t, "Create", err, cudaext.ErrOutOfMemory)
	ok(t, dev.Free(all))
	wantSharing(t, dev, true, true)
}

func TestPassingFailureIsNoRefusalOfSharing(t *testing.T) {
	mock := mockcuda.Load(t)
	for _, call := range []string{"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"} {
		for skip := range 2 {
			mock.Fail(call, skip, int32(cudaext.ErrOutOfMemory))
			wantSharing(t, open(t, 0), true, true)
		}
	}
	dev := open(t, 0)
	vm := must(dev.VirtualMemory())
	mock.AccessNotReady(1 << 30)
	ok(t, vm.Release(must(vm.Create(2*mib))))
	mock.AccessNotReady(0)
	wantSharing(t, dev, true, true)
}

func TestProbeOfSharingRuinsNoCapture(t *testing.T) {
	mock := mockcuda.Load(t)
	dev := open(t, 0)
	graphs, vm := must(dev.Graphs()), must(dev.VirtualMemory())
	s, p := must(dev.CreateStream()), must(dev.Alloc(1))
	// The page itself is refused before it counts as a call in the capture, which leaves the probe's two.
	mock.Fail("cuMemCreate", 2, int32(cudaext.ErrOutOfMemory))
	graph, err := graphs.Capture(s, func() error {
		_, err := vm.Create(2 * mib)
		wantErr(t, "Create", err, cudaext.ErrOutOfMemory)
		return dev.Fill(p, 1, 1, s)
	})
	ok(t, err)
	ok(t, errors.Join(graphs.Destroy(graph), dev.Free(p), dev.DestroyStream(s)))
	wantSharing(t, dev, true, true)
}
