package tensor

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/cualloc/cualloc/cudaext"
)

// Dropout zeroes each value with probability rate, and divides the others by 1 - rate. It does so
// under NoGrad too: to evaluate a model, give a rate of 0, which returns a view of x and needs no random.
//
// It takes one number from random. That and the shape decide which values go, on any device, so
// no mask is kept, and a CUDA graph that captures it drops the same values at every launch.
func (s *Scope) Dropout(random *rand.Rand, x *Tensor, rate float32) *Tensor {
	const op = "Dropout"
	switch err := s.checkFloats(x); {
	case err != nil:
		return failed(op, err)
	case !(rate >= 0 && rate <= 1):
		return failed(op, fmt.Errorf("the rate is %v, and must be from 0 to 1", rate))
	case rate == 0:
		return s.record(op, s.Detach(x), []*Tensor{x}, nil, passOn)
	case random == nil:
		return failed(op, errors.New("the source of random numbers is nil"))
	}
	seed := random.Uint64()
	drop := func(s *Scope, t *Tensor, _ []*Tensor, _ int) *Tensor {
		return s.compute(op, t.shape, []*Tensor{t}, func(out cudaext.Ptr, in []cudaext.Ptr) error {
			return s.kernels.Dropout(s.stream.Handle(), out, in[0], int64(t.count()), rate, seed)
		})
	}
	return s.record(op, drop(s, x, nil, 0), []*Tensor{x}, nil, drop)
}
