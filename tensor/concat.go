package tensor

import (
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/kernels"
)

// Concat joins tensors along an axis, in a copy. Their other sizes must be equal, and they must
// be all floats or all indices. To stack them on a new axis, Reshape each to have it first.
func (s *Scope) Concat(axis int, parts ...*Tensor) *Tensor {
	if err := s.check(parts...); err != nil {
		return failed("Concat", err)
	}
	axis, starts, err := joined(axis, parts)
	if err != nil {
		return failed("Concat", err)
	}
	shape := parts[0].Shape()
	shape[axis] = starts[len(parts)]
	out := s.fill("Concat", shape, parts, func(out *Tensor) error {
		for i, part := range parts {
			out.indices, out.bound = part.indices, max(out.bound, part.bound)
			place := out.viewAs(out.sliced(axis, starts[i], starts[i+1]))
			err := s.mapInto(place, kernels.Copy, part, nil, 0)
			if place.release(""); err != nil {
				return err
			}
		}
		return nil
	})
	return s.record("Concat", out, parts, nil, func(s *Scope, grad *Tensor, _ []*Tensor, i int) *Tensor {
		return s.Slice(grad, axis, starts[i], starts[i+1])
	})
}

// joined returns the dimension that axis names, and where along it each part starts and the last ends.
func joined(axis int, parts []*Tensor) (dimension int, starts []int, err error) {
	if len(parts) == 0 {
		return 0, nil, fmt.Errorf("%w: there is nothing to join", ErrShape)
	}
	first := parts[0]
	d, err := first.axis(axis)
	if err != nil {
		return 0, nil, err
	}
	starts = make([]int, len(parts)+1)
	for i, t := range parts {
		if t.indices != first.indices || len(t.shape) != len(first.shape) ||
			!slices.Equal(t.shape[:d], first.shape[:d]) || !slices.Equal(t.shape[d+1:], first.shape[d+1:]) {
			return 0, nil, fmt.Errorf("%w: part %d is a %v, which does not join a %v along axis %d", ErrShape, i, t, first, axis)
		}
		starts[i+1] = starts[i] + t.shape[d]
	}
	return d, starts, nil
}
