package adopt

import (
	"cmp"
	"os"
	"testing"

	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/devices"
)

func TestRoundTrip(t *testing.T) {
	dev, err := devices.Open(cmp.Or(os.Getenv("TEST_DEVICE"), "sim"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dev.Close() })
	a := alloctest.New(t, dev) // fails the test on a leak, or on a hazard in the simulator
	stream, err := a.NewStream()
	if err != nil {
		t.Fatal(err)
	}
	got, err := RoundTrip(a, stream, []byte("there and back"))
	if err != nil || string(got) != "there and back" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestWithScratch(t *testing.T) {
	dev, err := devices.Open(cmp.Or(os.Getenv("TEST_DEVICE"), "sim"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dev.Close() })
	a := alloctest.New(t, dev)
	for range 2 { // the second stream gets the memory that the first has work on
		stream, err := a.NewStream()
		if err != nil {
			t.Fatal(err)
		}
		if err := WithScratch(a, 64, func(p cudaext.Ptr) error { return dev.Fill(p, 0, 64, stream.Handle()) }); err != nil {
			t.Fatal(err)
		}
	}
	if calls := a.Stats().Driver.Alloc; calls != 1 {
		t.Errorf("%d calls of cuMemAlloc", calls)
	}
}
