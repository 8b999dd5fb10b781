package tensor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/kernels"
)

// CopyFrom overwrites the floats of t, which may be a view or a parameter, with those of
// src, which broadcasts to it and may overlap it. No gradient flows through the copy.
func (t *Tensor) CopyFrom(src *Tensor) error {
	if err := t.Err(); err != nil {
		return errorIn("CopyFrom", err)
	}
	s := t.engine.scratch("")
	defer s.end()
	if err := errors.Join(s.checkFloats(t, src), t.checkWritable()); err != nil {
		return errorIn("CopyFrom", err)
	}
	if shape, err := broadcast(t.shape, src.shape); err != nil || !slices.Equal(shape, t.shape) {
		return errorIn("CopyFrom", fmt.Errorf("%w: %v does not broadcast to %v", ErrShape, src.shape, t.shape))
	}
	// By address, since two calls of View can give the same memory.
	if t.ptr() < src.limit() && src.ptr() < t.limit() {
		if src = s.clone("CopyFrom", src); src.err != nil {
			return src.err
		}
	}
	return errorIn("CopyFrom", t.overwrite(func() error { return s.mapInto(t, kernels.Copy, src, nil, 0) }))
}

// checkWritable refuses a tensor whose gradient would no longer suit its values.
func (t *Tensor) checkWritable() error {
	if t.node != nil && !t.node.parameter {
		return errors.New("the tensor is computed from parameters; Detach it first")
	}
	return nil
}

// limit returns the address after the last element.
func (t *Tensor) limit() cudaext.Ptr {
	reach := 1
	for i, size := range t.shape {
		reach += (size - 1) * t.strides[i]
	}
	return t.ptr().Add(int64(reach) * elementSize)
}
