package tensor_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cualloc/cualloc/tensor"
)

type (
	scope = *tensor.Scope
	value = *tensor.Tensor
)

type operation struct {
	shapes [][]int
	f      func(s scope, x []value) value
}

func one(f func(scope, value) value, shape ...int) operation {
	return operation{[][]int{shape}, func(s scope, x []value) value { return f(s, x[0]) }}
}

func two(f func(scope, value, value) value, a, b []int) operation {
	return operation{[][]int{a, b}, func(s scope, x []value) value { return f(s, x[0], x[1]) }}
}

var operations = map[string]operation{
	"Add":           two(scope.Add, []int{2, 3}, []int{2, 3}),
	"Add broadcast": two(scope.Add, []int{2, 1, 3}, []int{4, 1}),
	"Sub scalar":    two(scope.Sub, []int{5}, nil),
	"Mul broadcast": two(scope.Mul, []int{3, 1}, []int{2, 3, 5}),
	"Div broadcast": two(scope.Div, []int{2, 3}, []int{3}),
	"Exp":           one(scope.Exp, 7),
	"Tanh":          one(scope.Tanh, 7),
	"Sigmoid":       one(scope.Sigmoid, 7),
	"ReLU":          one(scope.ReLU, 7),
	"GELU":          one(scope.GELU, 7),
	"Softmax":       one(scope.Softmax, 2, 3, 5),
	"Log":           one(func(s scope, x value) value { return s.Log(s.Mul(x, x)) }, 7),
	"Scale, Shift":  one(func(s scope, x value) value { return s.Shift(s.Scale(x, -3), 2) }, 3),
	"Sum":           one(func(s scope, x value) value { return s.Sum(x) }, 2, 3),
	"Sum of scalar": one(func(s scope, x value) value { return s.Sum(x) }),
	"Sum apart":     one(func(s scope, x value) value { return s.Sum(x, 0, -1, 2) }, 2, 3, 2, 3),
	"Mean":          one(func(s scope, x value) value { return s.Mean(x, 1) }, 2, 3, 4),
	"Max":           one(func(s scope, x value) value { return s.Max(x, 1) }, 2, 5, 3),
	"views": one(func(s scope, x value) value {
		return s.Reshape(s.Slice(s.Transpose(x, 0, 2), 1, 1, 3), -1, 4)
	}, 2, 3, 4),
	"used twice": one(func(s scope, x value) value {
		y := s.Tanh(x)
		return s.Add(s.Add(y, y), s.Mul(s.Add(x, y), s.Transpose(y, 0, 1)))
	}, 3, 3),
	"MatMul":            two(scope.MatMul, []int{3, 4}, []int{4, 5}),
	"MatMul one matrix": two(scope.MatMul, []int{2, 3, 4}, []int{4, 5}),
	"MatMul batched":    two(scope.MatMul, []int{2, 2, 3, 4}, []int{2, 2, 4, 1}),
	"MatMul of views": two(func(s scope, a, b value) value {
		return s.MatMul(s.Transpose(a, 1, 2), s.Transpose(b, 0, 1))
	}, []int{2, 4, 3}, []int{4, 2, 5}),
	"MatMul of transposes": two(func(s scope, a, b value) value {
		return s.MatMul(s.Transpose(a, 1, 2), s.Transpose(b, 0, 1))
	}, []int{2, 4, 3}, []int{5, 4}),
	"CrossEntropy": one(func(s scope, x value) value { return s.CrossEntropy(x, s.Indices([]int32{0, 4, 2, 2}, 2, 2)) }, 2, 2, 5),
	"Embedding":    one(func(s scope, x value) value { return s.Embedding(x, s.Indices([]int32{3, 0, 3}, 1, 3)) }, 4, 3),
	"Stencil":      one(func(s scope, x value) value { return s.Stencil(x, [3][3]float32{{1, 2, 3}, {-4, 5, 6}, {7, 0, -2}}) }, 2, 3, 4),
	"Sqrt":         one(func(s scope, x value) value { return s.Sqrt(s.Shift(x, 2)) }, 7),
	"Concat":       two(func(s scope, a, b value) value { return s.Concat(-2, a, s.Transpose(b, 0, 2), s.Tanh(a), a) }, []int{2, 1, 3}, []int{3, 2, 2}),
	"Conv2D":       {[][]int{{2, 2, 4, 3}, {3, 2, 2, 3}, {3}}, func(s scope, x []value) value { return s.Conv2D(x[0], x[1], x[2], 2, 1) }},
	"Conv2D of views": two(func(s scope, x, w value) value {
		return s.Conv2D(s.Transpose(x, 1, 3), s.Transpose(w, 0, 1), nil, 1, 0)
	}, []int{1, 3, 4, 2}, []int{2, 3, 2, 2}),
	"MaxPool2D":  one(func(s scope, x value) value { return s.MaxPool2D(s.Transpose(x, 2, 3), 3, 2, 1) }, 2, 1, 4, 5),
	"Dropout":    one(func(s scope, x value) value { return s.Dropout(rand.New(rand.NewPCG(1, 2)), s.Transpose(x, 0, 1), 0.4) }, 3, 4),
	"no Dropout": one(func(s scope, x value) value { return s.Dropout(nil, x, 0) }, 3),
	"Apply":      two(func(s scope, a, b value) value { return s.Apply(hypot, s.Transpose(a, 0, 1), b) }, []int{2, 3}, []int{3, 2}),
	"LayerNorm":  {[][]int{{2, 2, 5}, {5}, {5}}, func(s scope, x []value) value { return s.LayerNorm(x[0], x[1], x[2]) }},
}

// spread returns values that are apart from each other and from 0, so that no finite
// difference straddles a kink.
func spread(random *rand.Rand, shape []int) []float32 {
	n := 1
	for _, size := range shape {
		n *= size
	}
	values := make([]float32, n)
	for i, rank := range random.Perm(n) {
		values[i] = (0.5 + float32(rank)/float32(n)) * float32(1-rank%2*2)
	}
	return values
}

func TestGradientsAgreeWithFiniteDifferences(t *testing.T) {
	for name, op := range operations {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var inputs [][]float32
			for _, shape := range op.shapes {
				inputs = append(inputs, spread(r.random, shape))
			}
			// wanted picks the inputs that are parameters.
			loss := func(s scope, wanted func(int) bool) (value, []value) {
				var x []value
				for i, shape := range op.shapes {
					if x = append(x, s.FromSlice(inputs[i], shape...)); wanted(i) {
						x[i].RequireGrad()
					}
				}
				y := op.f(s, x)
				return s.Sum(s.Mul(y, s.FromSlice(spread(rand.New(rand.NewPCG(3, 4)), y.Shape()), y.Shape()...))), x
			}
			at := func(i, k int, delta float32) float32 {
				s, before := r.NoGrad(""), inputs[i][k]
				defer func() { inputs[i][k] = before; must(t, s.Close()) }()
				inputs[i][k] += delta
				l, _ := loss(s, func(int) bool { return false })
				return r.item(l)
			}
			for i := range inputs {
				const h = 1.0 / 128
				want := slices.Clone(inputs[i])
				for k := range want {
					want[k] = (at(i, k, h) - at(i, k, -h)) / (2 * h)
				}
				for _, alone := range []bool{false, true} {
					s := r.Scope.Scope("")
					l, x := loss(s, func(other int) bool { return other == i || !alone })
					must(t, l.Backward())
					if !slices.Equal(x[i].Grad().Shape(), op.shapes[i]) {
						t.Fatalf("the gradient is a %v", x[i].Grad())
					}
					near(t, fmt.Sprint("gradient of input ", i), r.floats(x[i].Grad()), want, 2e-3)
					must(t, s.Close())
				}
			}
			if n := r.buffers(); n != 0 {
				t.Errorf("%d buffers outlive their scopes", n)
			}
		})
	}
}
