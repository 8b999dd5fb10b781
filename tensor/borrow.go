package tensor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/bridge"
)

// Borrow returns a tensor of floats on another library's memory. Unless the loan has a Buffer of
// the root scope's allocator, the lender must have ordered its work before the root's stream.
// If the result carries an error, the loan is still the caller's.
//
// When the tensor and its views have ended, it waits for the work on them and returns the loan.
// That ruins no capture. If a CUDA graph has captured such work, the loan is returned
// soon after the graph is destroyed, or when the root scope closes.
func (s *Scope) Borrow(loan Loan) *Tensor {
	if err := s.check(); err != nil {
		return failed("Borrow", err)
	}
	l, err := borrowedLayout(loan.Shape, loan.Strides)
	switch here := s.device.Info().Ordinal; {
	case err != nil:
	case loan.Device != here:
		err = fmt.Errorf("the memory is on device %d, and the scope on device %d", loan.Device, here)
	case loan.Indices:
		err = fmt.Errorf("%w: indices cannot be borrowed, since their range is unknown", ErrShape)
	case loan.Ptr == 0 || loan.Ptr%elementSize != 0:
		err = fmt.Errorf("%w: the address %v is null, or not aligned to %d", ErrShape, loan.Ptr, elementSize)
	case loan.ordered == nil || *loan.ordered != s.stream:
		err = s.orderAfter(loan.Buffer)
	}
	if err != nil {
		return failed("Borrow", err)
	}
	b := &borrowing{engine: s.engine, ptr: loan.Ptr, giveBack: loan.Return}
	memory := &storage{borrowed: b, users: 1}
	s.newShare(memory, b.settle)
	return s.own(&Tensor{layout: l, engine: s.engine, storage: memory})
}

// orderAfter holds the engine's later work until that on the stream of a lender's buffer is done.
func (e *engine) orderAfter(lent allocator.Buffer) error {
	err := bridge.OrderBefore(lent, e.stream)
	if errors.Is(err, allocator.ErrForeign) {
		return nil // another allocator is a library like any other
	}
	return err
}

// borrowedLayout accepts what transposing and slicing can give. Operations in place count on
// each element having an address of its own.
func borrowedLayout(shape, strides []int) (layout, error) {
	l, err := newLayout(shape)
	if err != nil || strides == nil {
		return l, err
	}
	if len(strides) != len(shape) {
		return layout{}, fmt.Errorf("%w: strides %v for shape %v", ErrShape, strides, shape)
	}
	var axes []int // the stride of any other means nothing
	for i, size := range shape {
		if size > 1 {
			axes, l.strides[i] = append(axes, i), strides[i]
		}
	}
	slices.SortFunc(axes, func(i, j int) int { return cmp.Compare(strides[i], strides[j]) })
	reach := 1
	for _, i := range axes {
		if strides[i] < reach || strides[i] > math.MaxInt>>5/shape[i] {
			return layout{}, fmt.Errorf("%w: strides %v for shape %v are negative, overlap or are too large; make it contiguous first", ErrShape, strides, shape)
		}
		reach += (shape[i] - 1) * strides[i]
	}
	return l, nil
}
