package tensor_test

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/tensor"
)

const mib = 1 << 20

type rig struct {
	*tensor.Scope
	t      *testing.T
	memory *allocator.Allocator
	stream allocator.Stream
	random *rand.Rand
}

func newRig(t *testing.T) rig { return newRigOn(t, sim.New(256*mib), "") }

// newRigOn computes on a stream of its own, so that work on the wrong one shows.
func newRigOn(t *testing.T, dev cudaext.Device, conf string) rig {
	t.Helper()
	a := alloctest.New(t, dev, allocator.WithConf(conf), allocator.WithLogger(slog.New(slog.DiscardHandler)))
	stream, err := a.NewStream()
	must(t, err)
	root, err := tensor.New(a, stream)
	must(t, err)
	t.Cleanup(func() { must(t, root.Close()) })
	return rig{root, t, a, stream, rand.New(rand.NewPCG(1, 2))}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r rig) floats(x *tensor.Tensor) []float32 {
	r.t.Helper()
	values, err := x.Floats()
	must(r.t, err)
	return values
}

func (r rig) item(x *tensor.Tensor) float32 {
	r.t.Helper()
	value, err := x.Item()
	must(r.t, err)
	return value
}

func (r rig) buffers() int64 { return r.memory.Stats().Allocations.All.Current }

func near(t *testing.T, what string, got, want []float32, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
	for i := range got {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance*(1+math.Abs(float64(want[i])))) {
			t.Fatalf("%s: value %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}
