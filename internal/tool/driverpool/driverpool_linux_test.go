//go:build amd64 || arm64

package driverpool_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/tool/driverpool"
)

func TestSimulatorHasNoPool(t *testing.T) {
	if _, err := driverpool.Of(sim.New(1)); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want errors.ErrUnsupported", err)
	}
}

func TestAllocAndFreeInStreamOrder(t *testing.T) {
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	mockcuda.Load(t)
	dev, err := cudaext.Open(0)
	ok(err)
	defer func() { ok(dev.Close()) }()
	pool, err := driverpool.Of(struct{ cudaext.Device }{dev})
	ok(err)
	ok(pool.KeepIdle()) // the mock refuses any other attribute than each call's
	_, err = pool.PeakReserved()
	ok(err)
	for i := range int64(12) { // more than the device holds, with no wait
		p, err := pool.AllocAsync((2+i/2%2)<<30, 0)
		ok(err)
		ok(errors.Join(dev.Fill(p, 1, 8, 0), pool.FreeAsync(p, 0)))
		if pool.FreeAsync(p, 0) == nil {
			t.Error("a second free succeeded")
		}
	}
	ok(dev.Synchronize())
	if free, total, err := dev.MemInfo(); err != nil || free != total {
		t.Errorf("%d of %d bytes are free (%v)", free, total, err)
	}
}
