package tensor_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/testenv"
)

// likePyTorch has the cases of testdata/operations.py.
var likePyTorch = map[string]operation{
	"Sqrt":   one(func(s scope, x value) value { return s.Sqrt(s.Shift(x, 1.5)) }, 7),
	"Concat": two(func(s scope, a, b value) value { return s.Concat(-2, a, b, a) }, []int{2, 1, 3}, []int{2, 2, 3}),
	"Conv2D": {[][]int{{2, 2, 4, 3}, {3, 2, 3, 3}, {3}}, func(s scope, x []value) value { return s.Conv2D(x[0], x[1], x[2], 1, 1) }},
	"Conv2D with a stride": two(func(s scope, x, w value) value {
		return s.Conv2D(x, w, nil, 2, 2)
	}, []int{1, 2, 6, 5}, []int{2, 2, 3, 2}),
	"MaxPool2D": one(func(s scope, x value) value { return s.MaxPool2D(x, 2, 2, 0) }, 1, 2, 5, 4),
	"MaxPool2D with overlaps and ties": one(func(s scope, x value) value {
		return s.MaxPool2D(s.Shift(s.Sub(x, s.Detach(x)), -1), 3, 2, 1)
	}, 2, 1, 4, 5),
	"Dropout": one(func(s scope, x value) value { return s.Dropout(rand.New(rand.NewPCG(1, 2)), x, 0.3) }, 8),
	"Apply":   two(func(s scope, a, b value) value { return s.Apply(hypot, a, b) }, []int{5}, []int{5}),
	"LSTM":    {[][]int{{4, 2, 3}, {8, 3}, {8, 2}}, lstm},
}

func lstm(s scope, x []value) value {
	weights, h, c := s.Transpose(s.Concat(1, x[1], x[2]), 0, 1), s.Full(0, 1, 2, 2), s.Full(0, 1, 2, 2)
	var outputs []value
	for i := range x[0].Shape()[0] {
		gates := s.MatMul(s.Concat(-1, s.Slice(x[0], 0, i, i+1), h), weights)
		gate := func(k int) value { return s.Slice(gates, -1, 2*k, 2*k+2) }
		c = s.Add(s.Mul(s.Sigmoid(gate(1)), c), s.Mul(s.Sigmoid(gate(0)), s.Tanh(gate(2))))
		h = s.Mul(s.Sigmoid(gate(3)), s.Tanh(c))
		outputs = append(outputs, h)
	}
	return s.Concat(0, outputs...)
}

func (r rig) wave(index int, shape []int) value {
	values := spread(r.random, shape)
	for k := range values {
		values[k] = float32(math.Sin(1.7*float64(k)*float64(k) + float64(index)))
	}
	return r.FromSlice(values, shape...)
}

func operationsAgreeWith(t *testing.T, text []byte, dev cudaext.Device) {
	var numbers map[string][][]float32
	must(t, json.Unmarshal(text, &numbers))
	r := newRigOn(t, dev, "")
	for name, op := range likePyTorch {
		var x []value
		for i, shape := range op.shapes {
			x = append(x, r.wave(i+1, shape).RequireGrad())
		}
		y, want := op.f(r.Scope, x), numbers[name]
		if len(want) != 2+len(x) || !slices.EqualFunc(y.Shape(), want[0], func(a int, b float32) bool { return float32(a) == b }) {
			t.Fatalf("%s: got a %v, and PyTorch %v", name, y, want)
		}
		near(t, name, r.floats(y), want[1], 1e-5)
		must(t, r.Sum(r.Mul(y, r.wave(9, y.Shape()))).Backward())
		for i := range x {
			near(t, fmt.Sprintf("%s: gradient of input %d", name, i), r.floats(x[i].Grad()), want[2+i], 1e-5)
		}
	}
}

func keptOperations(t *testing.T) []byte {
	text, err := os.ReadFile("testdata/operations.json")
	must(t, err)
	return text
}

func TestOperationsAgreeWithPyTorch(t *testing.T) {
	operationsAgreeWith(t, keptOperations(t), simulator())
}

func TestOperationsAgreeWithLivePyTorch(t *testing.T) {
	python := testenv.Variable(t, "CUALLOC_TORCH_PYTHON", "a Python with PyTorch")
	text, err := exec.CommandContext(t.Context(), python, "testdata/operations.py").Output()
	must(t, err)
	operationsAgreeWith(t, text, simulator())
}
