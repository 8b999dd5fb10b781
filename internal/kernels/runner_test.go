package kernels

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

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

func sameBits(a, b []float32) bool { return slices.Equal(asIndices(a), asIndices(b)) }

func TestBadArgumentsAreRefused(t *testing.T) {
	dev := sim.New(4 << 20)
	r, p := must(New(dev)), must(dev.Alloc(1024))
	unit, huge := Operand{p, [MaxDims]int64{1}}, int64(1)<<32
	for name, err := range map[string]error{
		"unknown map":         r.Map(0, mapOps, nil, unit, unit, unit, 0),
		"rank 7":              r.Map(0, Add, make([]int64, 7), unit, unit, unit, 0),
		"negative dimensions": r.Map(0, Add, []int64{-1, -1}, unit, unit, unit, 0),
		"negative stride":     r.Map(0, Add, []int64{2}, unit, Operand{p, [MaxDims]int64{-1}}, unit, 0),
		"stride overflows":    r.Map(0, Add, []int64{5}, unit, Operand{p, [MaxDims]int64{1 << 62}}, unit, 0),
		"broadcast output":    r.Map(0, Add, []int64{2}, Operand{Ptr: p}, unit, unit, 0),
		"missing input":       r.Map(0, Add, []int64{2}, unit, unit, Operand{}, 0),
		"misaligned":          r.Softmax(0, p+2, p, 1, 1),
		"unknown reduction":   r.Reduce(0, ArgMax+1, p, p, Extent{1, 1, 1}),
		"maximum of nothing":  r.Reduce(0, Max, p, p, Extent{1, 0, 1}),
		"index overflows":     r.Reduce(0, ArgMax, p, p, Extent{1, huge, 1}),
		"size wraps to zero":  r.MatMul(0, p, p, p, Product{Batch: 1, M: huge, N: huge, K: huge}),
		"negative rows":       r.CrossEntropy(0, p, p, p, -1, 0),
		"no stride":           r.Convolve(0, p, p, p, Convolution{1, 1, 1, Window{1, 1, 1, 1, 0, 0}}),
		"no images":           r.ConvolveInputGrad(0, p, p, p, Convolution{0, 1, 1, Window{1, 1, 1, 1, 1, 0}}),
		"weights overflow":    r.ConvolveWeightGrad(0, p, p, p, Convolution{1, huge, huge, Window{1, 1, 1, 1, 1, 0}}),
		"window of padding":   r.MaxPool(0, p, p, p, 1, Window{4, 4, 2, 2, 1, 2}),
		"plane too large":     r.MaxPoolGrad(0, p, p, p, 1, Window{1 << 16, 1 << 16, 2, 2, 1, 0}),
		"rate is no number":   r.Dropout(0, p, p, 1, nan, 0),
		"endless spin":        Spinner{r}.Spin(0, maxSpin+1, 0, 0),
		"negative spin":       Spinner{r}.Spin(0, -1, 0, 0),
		"negative count":      r.Adam(0, p, p, p, p, math.MinInt64, AdamStep{}),
	} {
		if !errors.Is(err, cudaext.ErrInvalidValue) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if n := dev.Count(sim.CallLaunch); n != 0 {
		t.Errorf("%d launches", n)
	}
}

func TestWrappedSimulatorAndClose(t *testing.T) {
	dev := sim.New(4 << 20)
	r, p := must(New(struct{ cudaext.Device }{dev})), must(dev.Alloc(4))
	ok(t, r.Map(must(dev.CreateStream()), Fill, nil, Operand{Ptr: p}, Operand{}, Operand{}, 3))
	ok(t, r.Close())
	got := make([]byte, 4)
	ok(t, dev.CopyToHost(got, p, 0)) // on another stream, so only Close has waited
	if value := floats([][]byte{got})[0][0]; value != 3 {
		t.Errorf("got %v, want 3", value)
	}
	ok(t, dev.Err())
	ok(t, r.Close())
	if err := r.Softmax(0, p, p, 1, 1); !errors.Is(err, errClosed) {
		t.Errorf("after Close: got %v", err)
	}
}

func TestCollapse(t *testing.T) {
	whole, bias := Operand{Strides: [MaxDims]int64{12, 7, 4, 1}}, Operand{Strides: [MaxDims]int64{0, 0, 0, 1}}
	got := collapse([]int64{2, 1, 3, 4}, &[3]Operand{whole, whole, bias})
	if want := (walk{2, [MaxDims]int64{4, 6}, [3][MaxDims]int64{{1, 4}, {1, 4}, {1, 0}}}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestExpAndTanhAreAccurate(t *testing.T) {
	for size := 1e-12; size < 110; size *= 1.001 {
		for _, x := range []float64{size, -size} {
			if e, h := exp(x)/math.Exp(x)-1, tanh(x)/math.Tanh(x)-1; !(math.Abs(e) < 1e-9 && math.Abs(h) < 3e-8) {
				t.Fatalf("at %v the relative errors are %v and %v", x, e, h)
			}
		}
	}
}

// The shapes are large enough to be shared among threads.
func TestTwinsDependOnNeitherThreadsNorAddresses(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	const size = 90_000
	twins := []func(out, a, b []float32){func(out, a, b []float32) {
		operands := [3]Operand{{Strides: [MaxDims]int64{301, 1}}, {Strides: [MaxDims]int64{1, 299}}, {Strides: [MaxDims]int64{1, 0}}}
		w := collapse([]int64{299, 301}, &operands)
		mapTwin(GELUGrad, &w, out, a, b, 0)
	}}
	for _, p := range []Product{{1, 131, 203, 71, false, true}, {1, 131, 203, 71, true, false}, {19, 67, 17, 65, true, true}} {
		twins = append(twins, func(out, a, b []float32) { matMulTwin(out, a, b, p) })
	}
	c := must(Convolution{9, 5, 7, Window{31, 33, 3, 3, 1, 1}}.checked())
	twins = append(twins, c.forward, c.inputGrad, func(out, a, b []float32) { c.weightGrad(out[:c.weights], a, b) })
	a, b := randomFloats(size), randomFloats(size+1)
	for i, twin := range twins {
		var first []float32
		for shift := range 4 {
			runtime.GOMAXPROCS(1 + shift)
			moved := func(v []float32) []float32 { return slices.Concat(make([]float32, shift), v)[shift:] }
			out := moved(slices.Repeat([]float32{nan}, size))
			twin(out, moved(a), moved(b))
			if shift == 0 {
				first = out
			}
			if !sameBits(out, first) || math.IsNaN(float64(out[0])) {
				t.Errorf("twin %d differs on %d threads, moved by %d elements", i, 1+shift, shift)
			}
		}
	}
}
