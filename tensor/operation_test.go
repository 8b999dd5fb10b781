package tensor_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/tensor"
)

// hypot is sqrt(a*a + b*b).
var hypot = tensor.Operation{
	Name: "hypot",
	Forward: func(s scope, x []value) (value, []value) {
		length := s.Sqrt(s.Add(s.Mul(x[0], x[0]), s.Mul(x[1], x[1])))
		return length, []value{x[0], x[1], length, nil}
	},
	Backward: func(s scope, grad value, saved []value, input int) value {
		return s.Mul(grad, s.Div(saved[input], saved[2]))
	},
}

type gradient = func(s scope, grad value, saved []value, input int) value

// identity returns its input, and has any gradient.
func identity(backward gradient) tensor.Operation {
	return tensor.Operation{Name: "mine", Forward: func(_ scope, x []value) (value, []value) { return x[0], x }, Backward: backward}
}

func TestOwnGradientIsUsedAndOnlyWhatIsSavedIsKept(t *testing.T) {
	r := newRig(t)
	w := r.FromSlice([]float32{3, 5}, 2).RequireGrad()
	length := r.Apply(hypot, w, r.FromSlice([]float32{4, 12}, 2))
	if r.buffers() != 3 {
		t.Errorf("%d buffers for two inputs and a result", r.buffers())
	}
	near(t, "the result", r.floats(length), []float32{5, 13}, 0)
	reversed := identity(func(s scope, grad value, saved []value, _ int) value {
		_, err := grad.Buffer() // Sum's gradient is one value, repeated
		result := s.Scale(grad, -13)
		must(t, errors.Join(err, grad.Free(), saved[0].Free()))
		return result
	})
	must(t, r.Sum(r.Apply(reversed, length)).Backward())
	near(t, "the gradient", r.floats(w.Grad()), []float32{-13 * 0.6, -5}, 1e-6)
}

func TestGradientsNeverStayInTheUsersMemory(t *testing.T) {
	r := newRig(t)
	buf, err := r.memory.Alloc(8, r.stream)
	must(t, err)
	w, own := r.Full(1, 2).RequireGrad(), r.View(buf, 2)
	must(t, own.CopyFrom(r.Full(3)))
	op := identity(func(s scope, _ value, _ []value, _ int) value { return s.View(buf, 2) })
	for range 2 {
		must(t, r.Sum(r.Apply(op, w)).Backward())
	}
	near(t, "the buffer", r.floats(own), []float32{3, 3}, 0)
	must(t, buf.Free())
	near(t, "the gradient", r.floats(w.Grad()), []float32{6, 6}, 0)
}

func TestFaultyOperationsGiveErrorsAndLeakNothing(t *testing.T) {
	r := newRig(t)
	w, foreign := r.Full(1, 2).RequireGrad(), newRig(t).Full(1, 2)
	for want, f := range map[string]gradient{
		"mine: the tensor is nil":      func(scope, value, []value, int) value { return nil },
		"mine: no luck":                func(scope, value, []value, int) value { return tensor.Failed(errors.New("no luck")) },
		"another root":                 func(scope, value, []value, int) value { return foreign },
		"where floats are needed":      func(s scope, _ value, _ []value, _ int) value { return s.Indices([]int32{0, 0}, 2) },
		"scope was closed":             func(s scope, x value, _ []value, _ int) value { must(t, s.Close()); return x },
		"changed a tensor":             func(s scope, x value, _ []value, _ int) value { must(t, x.CopyFrom(s.Full(0))); return x },
		"panic":                        func(s scope, _ value, _ []value, _ int) value { s.Full(1); panic("on purpose") },
		"gradient of input 0 is":       func(s scope, _ value, _ []value, _ int) value { return s.Full(1, 3) },
		"input of the Mul has changed": func(s scope, x value, _ []value, _ int) value { must(t, w.CopyFrom(s.Full(1))); return x },
	} {
		for _, inForward := range []bool{false, true} {
			s, op := r.Scope.Scope(""), identity(f)
			if inForward {
				op = identity(func(_ scope, grad value, _ []value, _ int) value { return grad })
				op.Forward = func(s scope, x []value) (value, []value) { return f(s, x[0], nil, 0), nil }
			}
			if inForward && strings.HasPrefix(want, "gradient of") {
				continue // a result may have any shape
			}
			err := func() (err error) {
				defer func() {
					if recover() == "on purpose" {
						err = errors.New("panic")
					}
				}()
				return s.Sum(s.Apply(op, s.Mul(w, w))).Backward()
			}()
			if must(t, s.Close()); err == nil || !strings.Contains(err.Error(), want) || r.buffers() != 1 {
				t.Errorf("in Forward %v: got %v and %d buffers, want %q and 1", inForward, err, r.buffers(), want)
			}
		}
	}
}

func TestNoPassStartsWithinAPass(t *testing.T) {
	r := newRig(t)
	shared := r.Exp(r.Full(1).RequireGrad())
	other := r.Sum(shared)
	nested := identity(func(scope, value, []value, int) value { return tensor.Failed(other.Backward()) })
	if err := r.Apply(nested, shared).Backward(); err == nil || !strings.Contains(err.Error(), "within a pass") {
		t.Errorf("got %v", err)
	}
}
