//go:build cgo && linux

package dlpack

// #include "abi.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/tensor"
)

// Import takes over m as a tensor of s. It must hold writable float32 values on s's device. Unless it
// is an export from s's allocator, the producer must have ordered its work before the root scope's
// stream. The deleter is called when the tensor and its views have ended; see [tensor.Scope.Borrow].
// After an error, m is still the caller's.
func Import(s *tensor.Scope, m Managed) (*tensor.Tensor, error) {
	d, err := m.described()
	if err != nil {
		return nil, err
	}
	t, start := Type{uint8(d.code), uint8(d.bits), uint16(d.lanes)}, d.data+d.byte_offset
	switch {
	case d.device_type != deviceCUDA:
		return nil, fmt.Errorf("dlpack: the device type is %d, not CUDA (%d)", d.device_type, deviceCUDA)
	case t != Float32:
		return nil, fmt.Errorf("dlpack: %w: the type is %+v, not float32", tensor.ErrShape, t)
	case d.ndim < 0 || d.ndim > maxDims || d.ndim > 0 && d.shape == nil:
		return nil, fmt.Errorf("dlpack: %w: %d dimensions, or no shape", tensor.ErrShape, d.ndim)
	case d.data == 0 || start < d.data:
		return nil, fmt.Errorf("dlpack: %w: the tensor is empty, or its byte offset %d is out of range", tensor.ErrShape, d.byte_offset)
	}
	stored, _ := exports.Load(m.Ptr)
	loan, _ := stored.(tensor.Loan) // an export of ours knows its buffer and its order
	loan.Device, loan.Ptr, loan.Indices, loan.Return = int(d.device_id), cudaext.Ptr(start), false, m.Delete
	loan.Shape, loan.Strides = ints(d.shape, d.ndim), ints(d.strides, d.ndim)
	x := s.Borrow(loan)
	if err := x.Err(); err != nil {
		return nil, err
	}
	return x, nil
}

func (m Managed) described() (*C.dl_tensor, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	if m.Form == Unversioned {
		return &(*C.dl_unversioned)(m.Ptr).tensor, nil
	}
	v := (*C.dl_versioned)(m.Ptr)
	switch {
	case v.major != majorVersion:
		return nil, fmt.Errorf("dlpack: %w: version %d.%d, where %d.x is known", errors.ErrUnsupported, v.major, v.minor, majorVersion)
	case v.flags&flagReadOnly != 0:
		return nil, errors.New("dlpack: the tensor is read-only, which package tensor cannot enforce; import a copy")
	}
	return &v.tensor, nil
}

func ints(first *C.int64_t, n C.int32_t) (values []int) {
	if first == nil {
		return nil
	}
	for _, v := range unsafe.Slice(first, n) {
		values = append(values, int(v))
	}
	return values
}
