package kernels

import (
	"math"

	"github.com/cualloc/cualloc/cudaext"
)

// CheckPooling is Check for a window whose maximum is taken.
func (w Window) CheckPooling() error {
	switch err := w.Check(); {
	case err != nil:
		return err
	case w.Padding > min(w.Rows, w.Columns)/2:
		return invalid("the padding is more than half the window")
	case w.Height*w.Width > math.MaxInt32:
		return invalid("an int32 cannot index a plane of %d x %d", w.Height, w.Width)
	}
	return nil
}

// MaxPool writes the largest value under each place of the window, and the index in its plane of the
// first such value. NaN counts as the largest, and the padding does not count.
func (r *Runner) MaxPool(s cudaext.Stream, out, argmax, in cudaext.Ptr, planes int64, window Window) error {
	if err := window.CheckPooling(); err != nil {
		return err
	}
	w := window.slide()
	return r.run(s, launch{
		kernel: "max_pool", blocks: threadEach(w.places(planes)),
		args:  []any{out, argmax, in, planes, w},
		reads: []array{{in, w.points(planes)}}, writes: []array{{out, w.places(planes)}, {argmax, w.places(planes)}},
		twin: func(in, out [][]float32) {
			points, places := w.points(1), w.places(1)
			parallel(planes, w.places(planes)*min(w.Rows, w.Height)*min(w.Columns, w.Width)*3, func(from, to int64) {
				for p := from; p < to; p++ {
					w.maxPoolPlane(row(out[0], p, places), asIndices(row(out[1], p, places)), row(in[0], p, points))
				}
			})
		},
	})
}

// covered returns the positions along an axis that a window of this length covers at a place.
func (w slide) covered(place, length, size int64) (first, end int64) {
	start := place*w.Stride - w.Padding
	return max(start, 0), min(start+length, size)
}

func (w slide) maxPoolPlane(out []float32, argmax []int32, in []float32) {
	for i := range w.OutHeight {
		top, bottom := w.covered(i, w.Rows, w.Height)
		for j := range w.OutWidth {
			left, right := w.covered(j, w.Columns, w.Width)
			where := top*w.Width + left
			best := in[where]
			for y := top; y < bottom; y++ {
				for at := y*w.Width + left; at < y*w.Width+right; at++ {
					if x := in[at]; !(x <= best) && !math.IsNaN(float64(best)) {
						best, where = x, at
					}
				}
			}
			out[i*w.OutWidth+j], argmax[i*w.OutWidth+j] = best, int32(where)
		}
	}
}

// MaxPoolGrad sets each element of out to the sum of grad over the places whose argmax it is.
// An argmax must be under its window, or outside the plane.
func (r *Runner) MaxPoolGrad(s cudaext.Stream, out, grad, argmax cudaext.Ptr, planes int64, window Window) error {
	if err := window.CheckPooling(); err != nil {
		return err
	}
	w := window.slide()
	return r.run(s, launch{
		kernel: "max_pool_grad", blocks: threadEach(w.points(planes)),
		args:  []any{out, grad, argmax, planes, w},
		reads: []array{{grad, w.places(planes)}, {argmax, w.places(planes)}}, writes: []array{{out, w.points(planes)}},
		twin: func(in, out [][]float32) {
			clear(out[0])
			points, places := w.points(1), w.places(1)
			for p := range planes {
				plane, grad := row(out[0], p, points), row(in[0], p, places)
				for i, where := range asIndices(row(in[1], p, places)) {
					if within(where, points) {
						plane[where] += grad[i]
					}
				}
			}
		},
	})
}
