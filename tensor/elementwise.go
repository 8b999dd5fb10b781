package tensor

import (
	"slices"

	"github.com/cualloc/cualloc/internal/kernels"
)

// mapInto runs an elementwise kernel. a and b broadcast to out, and may be nil.
func (e *engine) mapInto(out *Tensor, op kernels.MapOp, a, b *Tensor, scalar float32) error {
	dims := make([]int64, len(out.shape))
	for i, size := range out.shape {
		dims[i] = int64(size)
	}
	operand := func(t *Tensor) (o kernels.Operand) {
		if t != nil {
			o.Ptr = t.ptr()
			for i, stride := range t.broadcastTo(out.shape).strides {
				o.Strides[i] = int64(stride)
			}
		}
		return o
	}
	return e.queue([]*Tensor{out, a, b}, func() error {
		return e.kernels.Map(e.stream.Handle(), op, dims, operand(out), operand(a), operand(b), scalar)
	})
}

// apply computes op(a, b, scalar) and records nothing. b is nil for an operation on one.
func (s *Scope) apply(name string, op kernels.MapOp, scalar float32, inputs ...*Tensor) *Tensor {
	if err := s.checkFloats(inputs...); err != nil {
		return failed(name, err)
	}
	a, shape := inputs[0], inputs[0].shape
	var b *Tensor
	if len(inputs) == 2 {
		var err error
		b = inputs[1]
		if shape, err = broadcast(a.shape, b.shape); err != nil {
			return failed(name, err)
		}
	}
	return s.fill(name, shape, inputs, func(out *Tensor) error { return s.mapInto(out, op, a, b, scalar) })
}

// clone copies a usable tensor of either type into row-major order, and records nothing.
func (s *Scope) clone(op string, t *Tensor) *Tensor {
	return s.fill(op, t.shape, []*Tensor{t}, func(out *Tensor) error {
		out.indices, out.bound = t.indices, t.bound
		return s.mapInto(out, kernels.Copy, t, nil, 0)
	})
}

// binary records an operation whose gradient, before broadcasting is undone, f gives.
func (s *Scope) binary(name string, op kernels.MapOp, a, b *Tensor, save func(out *Tensor) []*Tensor, f backward) *Tensor {
	out := s.apply(name, op, 0, a, b)
	if out.err != nil {
		return out
	}
	shapes := [2][]int{a.shape, b.shape}
	return s.record(name, out, []*Tensor{a, b}, save(out), func(s *Scope, grad *Tensor, saved []*Tensor, i int) *Tensor {
		return s.unbroadcast(f(s, grad, saved, i), shapes[i])
	})
}

// unbroadcast sums t down to a shape that broadcasts to t's.
func (s *Scope) unbroadcast(t *Tensor, shape []int) *Tensor {
	if t.err != nil || slices.Equal(t.shape, shape) {
		return t
	}
	var axes []int
	for i, extra := 0, len(t.shape)-len(shape); i < len(t.shape); i++ {
		if i < extra || shape[i-extra] < t.shape[i] {
			axes = append(axes, i)
		}
	}
	return s.Reshape(s.Sum(t, axes...), shape...)
}

func saveNothing(*Tensor) []*Tensor { return nil }

// passOn is the gradient of an operation whose slope is 1.
func passOn(_ *Scope, grad *Tensor, _ []*Tensor, _ int) *Tensor { return grad }

// Add returns a + b. Like Sub, Mul and Div, it broadcasts by NumPy's rules.
func (s *Scope) Add(a, b *Tensor) *Tensor {
	return s.binary("Add", kernels.Add, a, b, saveNothing, passOn)
}

// Sub returns a - b.
func (s *Scope) Sub(a, b *Tensor) *Tensor {
	return s.binary("Sub", kernels.Sub, a, b, saveNothing, func(s *Scope, grad *Tensor, _ []*Tensor, i int) *Tensor {
		if i == 0 {
			return grad
		}
		return s.Scale(grad, -1)
	})
}

// Mul returns a * b, element by element.
func (s *Scope) Mul(a, b *Tensor) *Tensor {
	save := func(*Tensor) []*Tensor { return []*Tensor{savedFor(a, b), savedFor(b, a)} }
	return s.binary("Mul", kernels.Mul, a, b, save, func(s *Scope, grad *Tensor, saved []*Tensor, i int) *Tensor {
		return s.Mul(grad, saved[i])
	})
}

// Div returns a / b.
func (s *Scope) Div(a, b *Tensor) *Tensor {
	save := func(out *Tensor) []*Tensor { return []*Tensor{b, savedFor(b, out)} }
	return s.binary("Div", kernels.Div, a, b, save, func(s *Scope, grad *Tensor, saved []*Tensor, i int) *Tensor {
		if grad = s.Div(grad, saved[0]); i == 0 {
			return grad
		}
		return s.Scale(s.Mul(grad, saved[1]), -1)
	})
}

// Scale returns x * factor.
func (s *Scope) Scale(x *Tensor, factor float32) *Tensor {
	return s.record("Scale", s.apply("Scale", kernels.Scale, factor, x), []*Tensor{x}, nil,
		func(s *Scope, grad *Tensor, _ []*Tensor, _ int) *Tensor { return s.Scale(grad, factor) })
}

// Shift returns x + offset.
func (s *Scope) Shift(x *Tensor, offset float32) *Tensor {
	return s.record("Shift", s.apply("Shift", kernels.Shift, offset, x), []*Tensor{x}, nil, passOn)
}

// source says which tensor the gradient of a function is computed from.
type source bool

const fromInput, fromOutput source = false, true

func (s *Scope) function(name string, x *Tensor, op, gradOp kernels.MapOp, from source) *Tensor {
	out, saved := s.apply(name, op, 0, x), x
	if from == fromOutput {
		saved = out
	}
	return s.record(name, out, []*Tensor{x}, []*Tensor{saved}, func(s *Scope, grad *Tensor, saved []*Tensor, _ int) *Tensor {
		return s.apply(name, gradOp, 0, grad, saved[0])
	})
}

// Exp returns e to the power of x.
func (s *Scope) Exp(x *Tensor) *Tensor {
	return s.function("Exp", x, kernels.Exp, kernels.Mul, fromOutput)
}

// Log returns the natural logarithm.
func (s *Scope) Log(x *Tensor) *Tensor {
	return s.function("Log", x, kernels.Log, kernels.Div, fromInput)
}

// Sqrt returns the square root. Its gradient at 0 is infinite.
func (s *Scope) Sqrt(x *Tensor) *Tensor {
	return s.function("Sqrt", x, kernels.Sqrt, kernels.SqrtGrad, fromOutput)
}

// Tanh returns the hyperbolic tangent.
func (s *Scope) Tanh(x *Tensor) *Tensor {
	return s.function("Tanh", x, kernels.Tanh, kernels.TanhGrad, fromOutput)
}

// Sigmoid returns 1 / (1 + exp(-x)).
func (s *Scope) Sigmoid(x *Tensor) *Tensor {
	return s.function("Sigmoid", x, kernels.Sigmoid, kernels.SigmoidGrad, fromOutput)
}

// ReLU returns max(x, 0).
func (s *Scope) ReLU(x *Tensor) *Tensor {
	return s.function("ReLU", x, kernels.ReLU, kernels.ReLUGrad, fromOutput)
}

// GELU returns the Gaussian error linear unit, in its tanh approximation.
func (s *Scope) GELU(x *Tensor) *Tensor {
	return s.function("GELU", x, kernels.GELU, kernels.GELUGrad, fromInput)
}
