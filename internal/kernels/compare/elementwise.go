package compare

import (
	"fmt"
	"math"
	"slices"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/kernels"
)

const scalar = -1.75

type strides = [kernels.MaxDims]int64

func geluTanh(x float64) float64 { return math.Tanh(math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x)) }

func geluSlope(x float64) float64 {
	t := geluTanh(x)
	return (1+t)/2 + x/2*(1-t*t)*math.Sqrt(2/math.Pi)*(1+3*0.044715*x*x)
}

var mapReferences = []struct {
	name  string
	op    kernels.MapOp
	slack float64
	f     func(a, b float64) float64
}{
	{"Fill", kernels.Fill, 0, func(_, _ float64) float64 { return scalar }},
	{"Copy", kernels.Copy, 0, func(a, _ float64) float64 { return a }},
	{"Scale", kernels.Scale, 0, func(a, _ float64) float64 { return a * scalar }},
	{"Shift", kernels.Shift, 0, func(a, _ float64) float64 { return a + scalar }},
	{"Exp", kernels.Exp, 1e-44, func(a, _ float64) float64 { return math.Exp(a) }},
	{"Log", kernels.Log, 0, func(a, _ float64) float64 { return math.Log(a) }},
	{"Sqrt", kernels.Sqrt, 0, func(a, _ float64) float64 { return math.Sqrt(a) }},
	{"Tanh", kernels.Tanh, 0, func(a, _ float64) float64 { return math.Tanh(a) }},
	{"Sigmoid", kernels.Sigmoid, 1e-37, func(a, _ float64) float64 { return 1 / (1 + math.Exp(-a)) }},
	{"ReLU", kernels.ReLU, 0, func(a, _ float64) float64 { return math.Max(a, 0) }},
	{"GELU", kernels.GELU, 1e-9, func(a, _ float64) float64 { return a / 2 * (1 + geluTanh(a)) }},
	{"Add", kernels.Add, 0, func(a, b float64) float64 { return a + b }},
	{"Sub", kernels.Sub, 0, func(a, b float64) float64 { return a - b }},
	{"Mul", kernels.Mul, 0, func(a, b float64) float64 { return a * b }},
	{"Div", kernels.Div, 0, func(a, b float64) float64 { return a / b }},
	{"AddScaled", kernels.AddScaled, 1e-6, func(a, b float64) float64 { return a + scalar*b }},
	{"SqrtGrad", kernels.SqrtGrad, 0, func(a, b float64) float64 { return a / (2 * b) }},
	{"TanhGrad", kernels.TanhGrad, 1e-6, func(a, b float64) float64 { return a * (1 - b*b) }},
	{"SigmoidGrad", kernels.SigmoidGrad, 0, func(a, b float64) float64 { return a * b * (1 - b) }},
	{"ReLUGrad", kernels.ReLUGrad, 0, func(a, b float64) float64 { return when(!(b <= 0), a) }},
	{"GELUGrad", kernels.GELUGrad, 2e-6, func(a, b float64) float64 { return a * geluSlope(b) }},
}

// mapExamples gives every operation ordinary numbers, and extreme ones on each side.
func mapExamples() (all []example) {
	extremes := listed(0, 1e-30, -1e-6, 0.009, 0.011, 1, -1, 20, -20, 88, 89, -87, -100, -104, 800, -800, 1e25, -1e25, inf, -inf, nan)
	plain := slices.Repeat(listed(0.5), len(extremes))
	a, b := slices.Concat(noise(1, 1031, -6, 6), extremes, plain), slices.Concat(noise(2, 1031, -6, 6), plain, extremes)
	for _, m := range mapReferences {
		all = append(all, example{
			name: "Map " + m.name, arrays: [][]float32{unwritten(len(a)), a, b}, slack: m.slack,
			want: [][]float32{table(len(a), func(i int) float64 { return m.f(float64(a[i]), float64(b[i])) })},
			launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
				unit := strides{1}
				return r.Map(s, m.op, []int64{int64(len(a))}, operand(p[0], unit), operand(p[1], unit), operand(p[2], unit), scalar)
			},
		})
	}
	// As float32 these are subnormal, or NaN of both kinds.
	indices := indexTable(6, func(i int) int { return []int{0, 1, -1, math.MinInt32, 0x7f800001, 0x7fc00001}[i] })
	return append(all, example{
		name: "Map Copy of indices", arrays: [][]float32{unwritten(6), indices}, slack: exact,
		want: [][]float32{{indices[0], indices[3], indices[1], indices[4], indices[2], indices[5]}},
		launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
			return r.Map(s, kernels.Copy, []int64{3, 2}, operand(p[0], strides{2, 1}), operand(p[1], strides{1, 3}), kernels.Operand{}, 0)
		},
	})
}

func operand(p cudaext.Ptr, s strides) kernels.Operand { return kernels.Operand{Ptr: p, Strides: s} }

// view is the shape of a subtraction.
type view struct {
	dims      []int64
	out, a, b strides
	inPlace   bool // out is a
}

func viewExamples() (all []example) {
	for _, v := range []view{
		{},
		{dims: []int64{1, 1}, out: strides{5, 9}},
		{dims: []int64{3, 0}, out: strides{1, 1}},
		{dims: []int64{7, 5, 3}, out: strides{15, 3, 1}, a: strides{15, 3, 1}, b: strides{0, 3, 1}},
		{dims: []int64{37, 29}, out: strides{29, 1}, a: strides{1, 37}, b: strides{1, 0}},
		{dims: []int64{2, 1100}, out: strides{1, 3}, a: strides{1100, 1}, b: strides{1, 2}},
		{dims: []int64{5, 1, 9}, out: strides{11, 4, 1}, a: strides{11, 4, 1}, b: strides{9, 0, 1}, inPlace: true},
		{dims: []int64{3, 600}, out: strides{1, 3}, a: strides{1, 3}, inPlace: true},
		{dims: []int64{2, 3, 5, 2, 3, 7}, out: strides{630, 210, 42, 21, 7, 1}, a: strides{1, 2, 6, 30, 60, 180}, b: strides{3, 0, 7, 0, 1, 0}},
	} {
		all = append(all, v.example())
	}
	return all
}

// offsets lists where the elements of a view lie, in order.
func (v view) offsets(s strides) []int {
	all := []int{0}
	for d, size := range v.dims {
		var next []int
		for _, at := range all {
			for i := range size {
				next = append(next, at+int(i*s[d]))
			}
		}
		all = next
	}
	return all
}

func (v view) example() example {
	const length = 3400 // more than any view reaches
	out, a, b := noise(1, length, -1, 1), noise(2, length, -1, 1), noise(3, length, -1, 1)
	source := 1
	if v.inPlace {
		a, source = out, 0
	}
	want, inA, inB := slices.Clone(out), v.offsets(v.a), v.offsets(v.b)
	for i, at := range v.offsets(v.out) {
		want[at] = a[inA[i]] - b[inB[i]]
	}
	return example{
		name: fmt.Sprintf("Map %+v", v), arrays: [][]float32{out, a, b}, want: [][]float32{want}, slack: exact,
		launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
			return r.Map(s, kernels.Sub, v.dims, operand(p[0], v.out), operand(p[source], v.a), operand(p[2], v.b), 0)
		},
	}
}

func stencilExamples() (all []example) {
	weights := [3][3]float32{{1, -2, 3}, {0.5, -4, 7}, {-1.5, 6, 0.25}}
	for _, shape := range [][3]int{{1, 1, 1}, {2, 1, 5}, {2, 5, 1}, {3, 2, 2}, {3, 19, 23}, {2, 0, 3}} {
		planes, height, width := shape[0], shape[1], shape[2]
		in := noise(1, planes*height*width, -1, 1)
		want := table(len(in), func(at int) float64 {
			return total(9, func(w int) float64 {
				plane, y, x := at/width/height, at/width%height+w/3-1, at%width+w%3-1
				if y < 0 || y >= height || x < 0 || x >= width {
					return 0
				}
				return float64(weights[w/3][w%3]) * float64(in[(plane*height+y)*width+x])
			})
		})
		all = append(all, example{
			name: fmt.Sprint("Stencil ", shape), arrays: [][]float32{unwritten(len(in)), in}, want: [][]float32{want}, slack: 4e-6,
			launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
				return r.Stencil(s, p[0], p[1], int64(planes), int64(height), int64(width), weights)
			},
		})
	}
	return all
}

func adamExamples() (all []example) {
	step := kernels.AdamStep{Rate: 0.1, Beta1: 0.9, Beta2: 0.99, Epsilon: 0.01, Correction1: 0.271, Correction2: 0.029701}
	beta1, beta2 := float64(step.Beta1), float64(step.Beta2)
	for _, n := range []int{0, 1, 1031} {
		param, m, v, grad := noise(1, n, -1, 1), noise(2, n, -1, 1), noise(3, n, 0, 0.1), noise(4, n, -1, 1)
		first := func(i int) float64 { return beta1*float64(m[i]) + (1-beta1)*float64(grad[i]) }
		second := func(i int) float64 { return beta2*float64(v[i]) + (1-beta2)*float64(grad[i])*float64(grad[i]) }
		updated := func(i int) float64 {
			spread := math.Sqrt(second(i)/float64(step.Correction2)) + float64(step.Epsilon)
			return float64(param[i]) - float64(step.Rate)*first(i)/float64(step.Correction1)/spread
		}
		all = append(all, example{
			name: fmt.Sprint("Adam ", n), arrays: [][]float32{param, m, v, grad}, slack: 1e-6,
			want: [][]float32{table(n, updated), table(n, first), table(n, second)},
			launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
				return r.Adam(s, p[0], p[3], p[1], p[2], int64(n), step)
			},
		})
	}
	return all
}

// splitMix returns the first n numbers of SplitMix64, as fractions of 1.
func splitMix(state uint64, n int) (fractions []float64) {
	for range n {
		state += 0x9e3779b97f4a7c15
		z := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		fractions = append(fractions, float64(z^z>>31)/(1<<64))
	}
	return fractions
}

func dropoutExamples() (all []example) {
	const seed = 0xfedcba9876543210
	in := slices.Concat(noise(1, 1031, 1, 2), slices.Repeat(listed(inf, nan), 8))
	draws := splitMix(seed, len(in))
	for _, rate := range []float64{0, 0.125, 0.75, 1} {
		all = append(all, example{
			name: fmt.Sprint("Dropout ", rate), arrays: [][]float32{unwritten(len(in)), in},
			want: [][]float32{table(len(in), func(i int) float64 { return float64(in[i]) * when(draws[i] >= rate, 1/(1-rate)) })},
			launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
				return r.Dropout(s, p[0], p[1], int64(len(in)), float32(rate), seed)
			},
		})
	}
	return all
}
