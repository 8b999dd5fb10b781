package tensor

import (
	"cmp"
	"fmt"
	"math"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/kernels"
)

// Conv2D slides filters over images, as PyTorch's conv2d does. x is [images, channels, height, width],
// weights is [filters, channels, rows, columns], and bias is [filters] or nil. The filters move by
// stride, over images that have padding zeros on every side. The result is [images, filters, h, w],
// where h is (height + 2*padding - rows)/stride + 1, and w likewise.
func (s *Scope) Conv2D(x, weights, bias *Tensor, stride, padding int) *Tensor {
	const op = "Conv2D"
	c, err := s.convolutionOf(x, weights, stride, padding)
	if err == nil && bias != nil {
		if err = s.checkFloats(bias); err == nil && (len(bias.shape) != 1 || bias.shape[0] != weights.shape[0]) {
			err = fmt.Errorf("%w: the bias %v is not one value for each of %d filters", ErrShape, bias.shape, c.Filters)
		}
	}
	if err != nil {
		return failed(op, err)
	}
	inputs, shapes := []*Tensor{x, weights}, [2][]int{x.shape, weights.shape}
	out := s.compute(op, placesOf(c.Window, x.shape[0], weights.shape[0]), inputs, func(out cudaext.Ptr, in []cudaext.Ptr) error {
		return s.kernels.Convolve(s.stream.Handle(), out, in[0], in[1], c)
	})
	s.record(op, out, inputs, []*Tensor{savedFor(x, weights), savedFor(weights, x)}, func(s *Scope, grad *Tensor, saved []*Tensor, i int) *Tensor {
		return s.compute(op, shapes[i], []*Tensor{grad, saved[i]}, func(out cudaext.Ptr, in []cudaext.Ptr) error {
			if i == 0 {
				return s.kernels.ConvolveInputGrad(s.stream.Handle(), out, in[0], in[1], c)
			}
			return s.kernels.ConvolveWeightGrad(s.stream.Handle(), out, in[0], in[1], c)
		})
	})
	if bias == nil {
		return out
	}
	defer out.release("")
	perPlane := s.Reshape(bias, -1, 1, 1)
	defer perPlane.release("")
	return s.Add(out, perPlane)
}

func (s *Scope) convolutionOf(x, weights *Tensor, stride, padding int) (c kernels.Convolution, err error) {
	if err := cmp.Or(s.checkImages(x), s.checkFloats(weights)); err != nil {
		return c, err
	}
	if len(weights.shape) != 4 || weights.shape[1] != x.shape[1] {
		return c, fmt.Errorf("%w: the weights %v are not [filters, %d, rows, columns]", ErrShape, weights.shape, x.shape[1])
	}
	c = kernels.Convolution{
		Batch: int64(x.shape[0]), Channels: int64(x.shape[1]), Filters: int64(weights.shape[0]),
		Window: windowOver(x, weights.shape[2], weights.shape[3], stride, padding),
	}
	return c, windowError(c.Window, c.Check())
}

// MaxPool2D returns the largest value under a window of size by size, which slides over x as
// the filters of [Scope.Conv2D] do. The padding holds no values, and may be at most half the size.
// The gradient goes to the first of equal values.
func (s *Scope) MaxPool2D(x *Tensor, size, stride, padding int) *Tensor {
	const op = "MaxPool2D"
	if err := s.checkImages(x); err != nil {
		return failed(op, err)
	}
	w := windowOver(x, size, size, stride, padding)
	if err := windowError(w, w.CheckPooling()); err != nil {
		return failed(op, err)
	}
	before, planes := x.shape, int64(x.shape[0]*x.shape[1])
	where, err := s.empty(placesOf(w, x.shape[0], x.shape[1]))
	if err != nil {
		return failed(op, err)
	}
	defer where.release("")
	out := s.compute(op, where.shape, []*Tensor{x, where}, func(out cudaext.Ptr, in []cudaext.Ptr) error {
		return s.kernels.MaxPool(s.stream.Handle(), out, in[1], in[0], planes, w)
	})
	return s.record(op, out, []*Tensor{x}, []*Tensor{where}, func(s *Scope, grad *Tensor, saved []*Tensor, _ int) *Tensor {
		return s.compute(op, before, []*Tensor{grad, saved[0]}, func(out cudaext.Ptr, in []cudaext.Ptr) error {
			return s.kernels.MaxPoolGrad(s.stream.Handle(), out, in[0], in[1], planes, w)
		})
	})
}

func (s *Scope) checkImages(x *Tensor) error {
	err := s.checkFloats(x)
	if err == nil && len(x.shape) != 4 {
		err = fmt.Errorf("%w: %v is not [images, channels, height, width]", ErrShape, x.shape)
	}
	return err
}

func windowOver(x *Tensor, rows, columns, stride, padding int) kernels.Window {
	return kernels.Window{
		Height: int64(x.shape[2]), Width: int64(x.shape[3]), Rows: int64(rows), Columns: int64(columns),
		Stride: int64(stride), Padding: int64(padding),
	}
}

func windowError(w kernels.Window, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: a window of %d x %d over %d x %d, with stride %d and padding %d: %w",
		ErrShape, w.Rows, w.Columns, w.Height, w.Width, w.Stride, w.Padding, cause)
}

// placesOf returns the shape of a result that has a value for each place of the window.
func placesOf(w kernels.Window, images, channels int) []int {
	height, width := w.Output()
	return []int{images, channels, int(min(height, math.MaxInt)), int(min(width, math.MaxInt))}
}
