package tensor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/kernels"
)

// View returns a tensor of floats on the start of buf, which stays the caller's to free.
// Once that is done, using the tensor is an [ErrFreed], and while its pool sleeps an
// [allocator.ErrAsleep]. The buffer must come from the root scope's allocator.
//
// The view sees the work queued so far on the buffer's own stream, and that stream sees what
// is later written through the view. After further work of your own there, take a new view.
// If that stream is adopted and is not the root's, View waits for the whole device, and each
// write through the view waits on the host too.
func (s *Scope) View(buf allocator.Buffer, shape ...int) *Tensor {
	l, err := newLayout(shape)
	switch err = cmp.Or(s.check(), err); {
	case err != nil:
	case !buf.Live():
		err = fmt.Errorf("%w: the buffer was freed or cut short", ErrFreed)
	case buf.Len() < int64(l.count())*elementSize || buf.Ptr()%elementSize != 0:
		err = fmt.Errorf("%w: %v are too few for %v, or not aligned to %d", ErrShape, buf, shape, elementSize)
	default:
		err = bridge.OrderBefore(buf, s.stream)
	}
	if err != nil {
		return failed("View", err)
	}
	return s.own(&Tensor{layout: l, engine: s.engine, storage: &storage{buffer: buf, users: 1}})
}

// Detach returns a view of x through which no gradient flows, and which keeps no graph.
func (s *Scope) Detach(x *Tensor) *Tensor {
	if err := s.check(x); err != nil {
		return failed("Detach", err)
	}
	return s.own(x.viewAs(x.layout))
}

// Reshape returns the elements of x in another shape, of which one size may be -1 to be
// worked out. It is a view if they lie in row-major order, and otherwise a copy.
func (s *Scope) Reshape(x *Tensor, shape ...int) *Tensor {
	if err := s.check(x); err != nil {
		return failed("Reshape", err)
	}
	sizes := slices.Clone(shape)
	if i := slices.Index(sizes, -1); i >= 0 {
		sizes[i] = 1
		sizes[i] = x.count() / max(product(sizes), 1)
	}
	l, err := newLayout(sizes)
	if err != nil || l.count() != x.count() {
		return failed("Reshape", fmt.Errorf("%w: %v cannot become %v", ErrShape, x.shape, shape))
	}
	var out *Tensor
	if x.contiguous() {
		l.offset = x.offset
		out = s.own(x.viewAs(l))
	} else if out = s.clone("Reshape", x); out.err == nil {
		out.layout = l
	}
	before := x.shape
	return s.record("Reshape", out, []*Tensor{x}, nil, func(s *Scope, grad *Tensor, _ []*Tensor, _ int) *Tensor {
		return s.Reshape(grad, before...)
	})
}

// Transpose returns a view of x with two axes swapped. Here and everywhere, a negative
// axis counts from the end.
func (s *Scope) Transpose(x *Tensor, axis1, axis2 int) *Tensor {
	if err := s.check(x); err != nil {
		return failed("Transpose", err)
	}
	i, err1 := x.axis(axis1)
	j, err2 := x.axis(axis2)
	if err := cmp.Or(err1, err2); err != nil {
		return failed("Transpose", err)
	}
	return s.record("Transpose", s.own(x.viewAs(x.transposed(i, j))), []*Tensor{x}, nil,
		func(s *Scope, grad *Tensor, _ []*Tensor, _ int) *Tensor { return s.Transpose(grad, i, j) })
}

// Slice returns a view of the positions [from, to) along an axis.
func (s *Scope) Slice(x *Tensor, axis, from, to int) *Tensor {
	if err := s.check(x); err != nil {
		return failed("Slice", err)
	}
	axis, err := x.axis(axis)
	if err == nil && (from < 0 || from >= to || to > x.shape[axis]) {
		err = fmt.Errorf("%w: [%d, %d) is empty or outside axis %d of %v", ErrShape, from, to, axis, x.shape)
	}
	if err != nil {
		return failed("Slice", err)
	}
	before := x.shape
	return s.record("Slice", s.own(x.viewAs(x.sliced(axis, from, to))), []*Tensor{x}, nil,
		func(s *Scope, grad *Tensor, _ []*Tensor, _ int) *Tensor {
			return s.fill("Slice", before, nil, func(out *Tensor) error {
				part := out.viewAs(out.sliced(axis, from, to))
				defer part.release("")
				return cmp.Or(s.mapInto(out, kernels.Fill, nil, nil, 0), s.mapInto(part, kernels.Copy, grad, nil, 0))
			})
		})
}
