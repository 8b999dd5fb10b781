//go:build cgo && linux

package dlpack

// #include "abi.h"
import "C"

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"unsafe"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/tensor"
)

var (
	exports sync.Map // the address of each struct, to its tensor.Loan
	given   sync.Map // the set of buffers that a deleter will free
)

// Export gives away a whole buffer of a, as a row-major tensor. Its deleter frees it, and no longer its
// scope or the collector. consumer is the stream that will use it, which Export orders after the work
// queued so far on the buffer's own; if that one is adopted, by a wait for the whole device.
// A slice, or the view of a growable buffer, is refused.
func Export(a *allocator.Allocator, buf allocator.Buffer, form Form, consumer allocator.Stream, t Type, shape ...int) (Managed, error) {
	if a == nil {
		return Managed{}, errors.New("dlpack: the allocator is nil")
	}
	strides, err := rowMajor(shape, t, buf.Len())
	if err = errors.Join(form.check(), err); err != nil {
		return Managed{}, err
	}
	whole, err := a.Lookup(buf.Ptr()) // the same for every handle of a buffer, also a Collected's
	if err != nil || !buf.Live() || whole.Len() != buf.Len() {
		return Managed{}, fmt.Errorf("dlpack: %w: %v is freed, a slice, or another allocator's", allocator.ErrNotLive, buf)
	}
	if err := bridge.OrderBefore(buf, consumer); err != nil {
		return Managed{}, fmt.Errorf("dlpack: %w", err)
	}
	if err := bridge.Keep(buf); err != nil {
		return Managed{}, fmt.Errorf("dlpack: %w", err)
	}
	if _, twice := given.LoadOrStore(whole, nil); twice && buf.Len() > 0 {
		return Managed{}, fmt.Errorf("dlpack: %v is exported already, and the first deleter will free it", buf)
	}
	free := func() error {
		defer given.Delete(whole)
		return whole.Free()
	}
	return export(tensor.Loan{Device: a.Device().Info().Ordinal, Ptr: buf.Ptr(), Shape: shape, Strides: strides, Buffer: whole, Return: free}, t, form), nil
}

// rowMajor returns the strides of a shape that fits in size bytes.
func rowMajor(shape []int, t Type, size int64) ([]int, error) {
	elementBits := int(t.Bits) * int(t.Lanes)
	switch {
	case elementBits == 0 || elementBits%8 != 0:
		return nil, fmt.Errorf("dlpack: %w: an element of %+v is no whole number of bytes", tensor.ErrShape, t)
	case len(shape) > maxDims:
		return nil, fmt.Errorf("dlpack: %w: %d dimensions; the limit is %d", tensor.ErrShape, len(shape), maxDims)
	}
	strides, count := make([]int, len(shape)), 1
	for i, n := range slices.Backward(shape) {
		if n < 0 || n > math.MaxInt/count {
			return nil, fmt.Errorf("dlpack: %w: %v has a negative size, or too many elements", tensor.ErrShape, shape)
		}
		strides[i], count = count, count*max(n, 1)
	}
	if !slices.Contains(shape, 0) && int64(count) > size/int64(elementBits/8) {
		return nil, fmt.Errorf("dlpack: %w: %d bytes are too few for %v elements of %d bytes", tensor.ErrShape, size, shape, elementBits/8)
	}
	return strides, nil
}

// ExportTensor shares t, which may be a view, with a library that will use it on the stream consumer.
// The memory is freed when both t has ended and the deleter has run. See [tensor.Tensor.Lend].
func ExportTensor(t *tensor.Tensor, form Form, consumer allocator.Stream) (Managed, error) {
	if err := form.check(); err != nil {
		return Managed{}, err
	}
	loan, err := t.Lend(consumer)
	if err != nil {
		return Managed{}, err
	}
	if loan.Indices {
		return export(loan, Int32, form), nil
	}
	return export(loan, Float32, form), nil
}

func export(loan tensor.Loan, t Type, form Form) Managed {
	const header = C.sizeof_dl_versioned // the larger of the two
	rank := len(loan.Shape)
	// One spare number, so that a scalar's shape points inside the block.
	block := C.malloc(C.size_t(header + (2*rank+1)*C.sizeof_int64_t))
	clear(unsafe.Slice((*byte)(block), header)) // Go's write barrier reads the pointers that it overwrites
	numbers := unsafe.Slice((*C.int64_t)(unsafe.Add(block, header)), 2*rank+1)
	for i := range rank {
		numbers[i], numbers[rank+i] = C.int64_t(loan.Shape[i]), C.int64_t(loan.Strides[i])
	}
	// The offset goes into the address, since some consumers ignore byte_offset.
	described := C.dl_tensor{
		data: C.uint64_t(loan.Ptr), device_type: deviceCUDA, device_id: C.int32_t(loan.Device), ndim: C.int32_t(rank),
		code: C.uint8_t(t.Code), bits: C.uint8_t(t.Bits), lanes: C.uint16_t(t.Lanes), shape: &numbers[0], strides: &numbers[rank],
	}
	if slices.Contains(loan.Shape, 0) {
		described.data = 0 // as dlpack.h asks
	}
	if form == Versioned {
		*(*C.dl_versioned)(block) = C.dl_versioned{major: majorVersion, deleter: C.cualloc_dlpack_deleter(), tensor: described}
	} else {
		*(*C.dl_unversioned)(block) = C.dl_unversioned{deleter: C.cualloc_dlpack_deleter(), tensor: described}
	}
	exports.Store(block, loan)
	return Managed{block, form}
}

//export cuallocGoDeleteExport
func cuallocGoDeleteExport(block unsafe.Pointer) {
	defer func() { _ = recover() }() // of a logger or a trace's writer; it must not unwind C
	loan, ok := exports.LoadAndDelete(block)
	if !ok {
		slog.Error("cualloc: a DLPack deleter was called twice, or for another's tensor")
		return
	}
	C.free(block)
	if err := loan.(tensor.Loan).Return(); err != nil {
		slog.Error("cualloc: freeing an exported DLPack tensor", "error", err)
	}
}
