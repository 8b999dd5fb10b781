package compare

import (
	"fmt"
	"math"
	"slices"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/kernels"
)

func window(height, width, rows, columns, stride, padding int64) kernels.Window {
	return kernels.Window{Height: height, Width: width, Rows: rows, Columns: columns, Stride: stride, Padding: padding}
}

// eachPlace lists what f gives for each place of the window, from the place's top left corner.
func eachPlace(w kernels.Window, f func(top, left int64) []int) (places [][]int) {
	for top := -w.Padding; top+w.Rows <= w.Height+w.Padding; top += w.Stride {
		for left := -w.Padding; left+w.Columns <= w.Width+w.Padding; left += w.Stride {
			places = append(places, f(top, left))
		}
	}
	return places
}

// under lists, for each place of the window, the point of the plane under each of its taps, or -1 for padding.
func under(w kernels.Window) [][]int {
	return eachPlace(w, func(top, left int64) []int {
		points := slices.Repeat([]int{-1}, int(w.Rows*w.Columns))
		for tap := range points {
			if y, x := top+int64(tap)/w.Columns, left+int64(tap)%w.Columns; y >= 0 && y < w.Height && x >= 0 && x < w.Width {
				points[tap] = int(y*w.Width + x)
			}
		}
		return points
	})
}

func convolutionExamples() (all []example) {
	for _, c := range []kernels.Convolution{
		{Batch: 1, Channels: 1, Filters: 1, Window: window(1, 1, 1, 1, 1, 0)},
		{Batch: 2, Channels: 1, Filters: 2, Window: window(19, 23, 3, 3, 1, 1)}, // more places than threads
		{Batch: 3, Channels: 2, Filters: 3, Window: window(8, 11, 3, 2, 2, 0)},
		{Batch: 2, Channels: 3, Filters: 2, Window: window(9, 7, 1, 2, 3, 1)}, // some points are never covered
		{Batch: 1, Channels: 1, Filters: 2, Window: window(2, 1, 4, 3, 2, 4)}, // some places are all padding
	} {
		all = append(all, convolution(c, 0.5)...)
	}
	// Infinity times the padding's zero is NaN.
	return append(all, convolution(kernels.Convolution{Batch: 1, Channels: 1, Filters: 1, Window: window(3, 3, 2, 2, 1, 1)}, float32(inf))...)
}

// convolution returns the three launches. The weights and the gradient start with first.
func convolution(c kernels.Convolution, first float32) []example {
	batch, channels, filters := int(c.Batch), int(c.Channels), int(c.Filters)
	places, points, taps := under(c.Window), int(c.Height*c.Width), int(c.Rows*c.Columns)
	in, weights, grad := noise(1, batch*channels*points, -1, 1), noise(2, filters*channels*taps, -1, 1), noise(3, batch*filters*len(places), -1, 1)
	weights[0], grad[0] = first, first
	out, inGrad, weightGrad := make([]float64, len(grad)), make([]float64, len(in)), make([]float64, len(weights))
	for at := range out {
		n, f := at/len(places)/filters, at/len(places)%filters
		for channel := range channels {
			for tap, point := range places[at%len(places)] {
				weight, x := (f*channels+channel)*taps+tap, 0.0
				if source := (n*channels+channel)*points + point; point >= 0 {
					x = float64(in[source])
					inGrad[source] += float64(grad[at]) * float64(weights[weight])
				}
				out[at] += float64(weights[weight]) * x
				weightGrad[weight] += float64(grad[at]) * x
			}
		}
	}
	type method = func(*kernels.Runner, cudaext.Stream, cudaext.Ptr, cudaext.Ptr, cudaext.Ptr, kernels.Convolution) error
	of := func(name string, launch method, want []float64, a, b []float32, terms int) example {
		return example{
			name: fmt.Sprintf("%s %+v", name, c), arrays: [][]float32{unwritten(len(want)), a, b},
			want: [][]float32{listed(want...)}, slack: 1e-7 * float64(terms),
			launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
				return launch(r, s, p[0], p[1], p[2], c)
			},
		}
	}
	return []example{
		of("Convolve", (*kernels.Runner).Convolve, out, in, weights, channels*taps),
		of("ConvolveInputGrad", (*kernels.Runner).ConvolveInputGrad, inGrad, grad, weights, filters*taps),
		of("ConvolveWeightGrad", (*kernels.Runner).ConvolveWeightGrad, weightGrad, grad, in, batch*len(places)),
	}
}

func poolingExamples() (all []example) {
	const planes = 3
	for _, w := range []kernels.Window{
		window(1, 1, 1, 1, 1, 0), window(35, 33, 2, 2, 2, 0), window(9, 12, 3, 3, 2, 1), window(5, 4, 2, 3, 1, 1), window(7, 9, 2, 1, 3, 0),
	} {
		in := noise(1, planes*int(w.Height*w.Width), -9, -2) // below any zero of the padding
		for i := range in {
			in[i] = float32(int(in[i])) // for ties
		}
		all = append(all, pooling(planes, w, in)...)
	}
	extremes := listed(1, nan, inf, nan, -inf, -inf, -inf, -inf, nan, 2, 3, 4, 1, inf, inf, 2)
	// This one would never end if the padding were visited.
	const vast = math.MaxInt32
	all = append(all, pooling(1, window(2, 2, vast, vast, 1, vast/2), listed(1, 4, 2, 3))...)
	return slices.Concat(all, pooling(4, window(2, 2, 2, 2, 1, 1), extremes), pooling(0, window(2, 2, 2, 2, 1, 0), nil))
}

// within is under without the padding.
func within(w kernels.Window) [][]int {
	return eachPlace(w, func(top, left int64) (points []int) {
		for point := range w.Height * w.Width {
			if y, x := point/w.Width-top, point%w.Width-left; y >= 0 && y < w.Rows && x >= 0 && x < w.Columns {
				points = append(points, int(point))
			}
		}
		return points
	})
}

func pooling(planes int, w kernels.Window, in []float32) []example {
	places, points := within(w), int(w.Height*w.Width)
	results := planes * len(places)
	plane := func(at int) int { return at / len(places) * points }
	where := func(at int) int {
		covered := places[at%len(places)]
		values := widen(table(len(covered), func(i int) float64 { return float64(in[plane(at)+covered[i]]) }))
		best := slices.Max(values)
		return covered[slices.IndexFunc(values, func(x float64) bool { return x == best || math.IsNaN(x) })]
	}
	// Some indices are just outside the plane, where they must have no effect.
	stray := func(at int) int {
		return []int{where(at), where(at), -1, where(at), where(at), where(at), points}[at%7]
	}
	grad, inGrad := noise(2, results, -1, 1), make([]float64, len(in))
	for at, g := range grad {
		if point := stray(at); point >= 0 && point < points {
			inGrad[plane(at)+point] += float64(g)
		}
	}
	largest := make([]float32, results)
	for at := range largest {
		largest[at] = in[plane(at)+where(at)]
	}
	return []example{{
		name: fmt.Sprintf("MaxPool %d x %+v", planes, w), arrays: [][]float32{unwritten(results), unwritten(results), in},
		want: [][]float32{largest, indexTable(results, where)}, slack: exact,
		launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
			return r.MaxPool(s, p[0], p[1], p[2], int64(planes), w)
		},
	}, {
		name: fmt.Sprintf("MaxPoolGrad %d x %+v", planes, w), arrays: [][]float32{unwritten(len(in)), grad, indexTable(results, stray)},
		want: [][]float32{listed(inGrad...)}, slack: 1e-6,
		launch: func(r *kernels.Runner, s cudaext.Stream, p []cudaext.Ptr) error {
			return r.MaxPoolGrad(s, p[0], p[1], p[2], int64(planes), w)
		},
	}}
}
