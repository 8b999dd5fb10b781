package tensor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/text"
)

// Operation is an operation with a gradient of your own, for [Scope.Apply].
//
// Both functions compute in the scope that they are given, which builds no graph and closes when they
// return. The tensors that they are given lie in order, so [Tensor.Buffer] can pass them to your own
// kernels; they must not be changed. To fail, return a tensor that carries an error, such as one from [Failed].
type Operation struct {
	// Name appears in errors.
	Name string
	// Forward returns the result, which is floats, and the tensors that Backward will need.
	Forward func(s *Scope, inputs []*Tensor) (result *Tensor, saved []*Tensor)
	// Backward returns the gradient of one input, in that input's shape, given the gradient of the
	// result. It is called once for each input that depends on a parameter.
	Backward func(s *Scope, grad *Tensor, saved []*Tensor, input int) *Tensor
}

// Failed returns a tensor that carries err, for the functions of an [Operation].
func Failed(err error) *Tensor {
	if err == nil {
		err = errors.New("tensor.Failed was given no error")
	}
	return &Tensor{err: err}
}

// Apply runs op on the inputs. Gradients flow to the inputs alone, not to other tensors that op uses.
func (s *Scope) Apply(op Operation, inputs ...*Tensor) *Tensor {
	name := cmp.Or(text.Printable(op.Name), "Apply")
	if err := s.check(inputs...); err != nil {
		return failed(name, err)
	}
	if op.Forward == nil || op.Backward == nil {
		return failed(name, errors.New("the operation needs both Forward and Backward"))
	}
	inner := s.NoGrad("")
	defer inner.end()
	var result *Tensor
	var saved []*Tensor
	err := inner.callWith(name, inputs, func(inputs []*Tensor) { result, saved = op.Forward(inner, inputs) })
	kept := slices.DeleteFunc(slices.Clone(saved), func(t *Tensor) bool { return t == nil })
	if err = cmp.Or(err, s.checkFloats(result), s.check(kept...), s.check(inputs...)); err != nil {
		return failed(name, err)
	}
	shapes := make([][]int, len(inputs))
	for i, t := range inputs {
		shapes[i] = t.shape
	}
	return s.record(name, s.Detach(result), inputs, saved, checkedBackward(name, op.Backward, shapes))
}

// checkedBackward makes the user's function safe for the graph, which trusts its own.
func checkedBackward(name string, f backward, shapes [][]int) backward {
	return func(s *Scope, grad *Tensor, saved []*Tensor, i int) *Tensor {
		var result *Tensor
		err := s.callWith(name, append([]*Tensor{grad}, saved...), func(given []*Tensor) { result = f(s, given[0], given[1:], i) })
		switch err = cmp.Or(err, s.checkFloats(result)); {
		case err != nil:
			return failed(name, err)
		case !slices.Equal(result.shape, shapes[i]):
			return failed(name, fmt.Errorf("%w: the gradient of input %d is %v, and the input %v", ErrShape, i, result.shape, shapes[i]))
		case result.storage.memory == nil || result.storage.share != nil || result.storage.users > 1 || result.scope != s:
			// Gradients are kept, and added to in place, so they cannot stay in memory that others have.
			return s.clone(name, result)
		}
		return result
	}
}

// callWith calls the user's f with tensors of s that have the values of these, in order and with no
// graph, so that f can do no harm by freeing them. Nil entries stay nil.
func (s *Scope) callWith(name string, tensors []*Tensor, f func([]*Tensor)) error {
	given, versions := make([]*Tensor, len(tensors)), map[*storage]int{}
	for i, t := range tensors {
		switch {
		case t == nil:
			continue
		case t.contiguous():
			given[i] = s.Detach(t)
		default:
			given[i] = s.clone(name, t)
		}
		if err := given[i].err; err != nil {
			return err
		}
		versions[given[i].storage] = given[i].storage.version
	}
	if _, err := s.noteCapture(given...); err != nil { // for f's own kernels
		return err
	}
	f(given)
	for memory, version := range versions {
		if memory.version != version {
			return errors.New("the operation changed a tensor that it was given")
		}
	}
	return nil
}
