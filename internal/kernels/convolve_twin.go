package kernels

// The twins unfold one image at a time into a matrix, with a row for each weight of a filter and a
// column for each place of the window. A convolution and its gradients are then matrix products.
// That matrix can be thousands of times the size of the image, so it is made a band of columns at a time.

// maxUnfolded is the most elements in a band, unless a single column has more.
const maxUnfolded = 1 << 22

// band is some columns of an image's matrix, and the same columns of its result.
type band struct {
	from, width    int64
	matrix, result []float32
}

// unfolded returns the rows and columns of the matrix.
func (c convolution) unfolded() (terms, places int64) { return c.taps(c.channels), c.places(1) }

func (c convolution) image(v []float32, n int64) []float32 { return row(v, n, c.input/c.batch) }

// newBand returns space for the widest band.
func (c convolution) newBand() band {
	terms, places := c.unfolded()
	width := min(max(c.unfoldLimit/terms, 1), places)
	return band{0, width, make([]float32, terms*width), make([]float32, c.filters*width)}
}

// eachBand calls f for the bands of an image in order, all in the same space.
func (c convolution) eachBand(space band, f func(band)) {
	terms, places := c.unfolded()
	for from := int64(0); from < places; from += space.width {
		width := min(space.width, places-from)
		f(band{from, width, space.matrix[:terms*width], space.result[:c.filters*width]})
	}
}

// eachImage calls f for every image, in any order, with space for its bands.
func (c convolution) eachImage(f func(n int64, space band)) {
	terms, places := c.unfolded()
	parallel(c.batch, c.batch*productNanoseconds(c.filters, places, terms), func(from, to int64) {
		space := c.newBand()
		for n := from; n < to; n++ {
			f(n, space)
		}
	})
}

// load copies the band's result from image n of an output, and store copies it there.
func (c convolution) load(b band, output []float32, n int64) {
	for f := range c.filters {
		copy(row(b.result, f, b.width), row(output, n*c.filters+f, c.places(1))[b.from:])
	}
}

func (c convolution) store(b band, output []float32, n int64) {
	for f := range c.filters {
		copy(row(output, n*c.filters+f, c.places(1))[b.from:], row(b.result, f, b.width))
	}
}

func (c convolution) forward(out, in, weights []float32) {
	terms, _ := c.unfolded()
	c.eachImage(func(n int64, space band) {
		c.eachBand(space, func(b band) {
			c.unfold(b, c.image(in, n))
			matMulTwin(b.result, weights, b.matrix, Product{Batch: 1, M: c.filters, N: b.width, K: terms})
			c.store(b, out, n)
		})
	})
}

func (c convolution) inputGrad(out, grad, weights []float32) {
	terms, _ := c.unfolded()
	c.eachImage(func(n int64, space band) {
		clear(c.image(out, n))
		c.eachBand(space, func(b band) {
			c.load(b, grad, n)
			matMulTwin(b.matrix, weights, b.result, Product{Batch: 1, M: terms, N: b.width, K: c.filters, TransposeA: true})
			c.fold(c.image(out, n), b)
		})
	})
}

// weightGrad takes the images in order, so that the sums do not depend on the threads.
func (c convolution) weightGrad(out, grad, in []float32) {
	terms, _ := c.unfolded()
	space, totals := c.newBand(), make([]float64, len(out))
	for n := range c.batch {
		c.eachBand(space, func(b band) {
			c.unfold(b, c.image(in, n))
			c.load(b, grad, n)
			matMulTwin(out, b.result, b.matrix, Product{Batch: 1, M: c.filters, N: terms, K: b.width, TransposeB: true})
			for i, x := range out {
				totals[i] += float64(x)
			}
		})
	}
	for i, total := range totals {
		out[i] = float32(total)
	}
}

// unfold fills the band's matrix. The padding of a whole one is the same for every image, and stays zeros.
func (c convolution) unfold(b band, image []float32) {
	if b.width < c.places(1) {
		clear(b.matrix)
	}
	c.eachRun(b, image, func(run, pixels []float32) {
		if c.Stride == 1 {
			copy(run, pixels)
			return
		}
		for i := range run {
			run[i] = pixels[int64(i)*c.Stride]
		}
	})
}

// fold adds to each pixel the elements that unfold would copy it to.
func (c convolution) fold(image []float32, b band) {
	stride := int(c.Stride)
	c.eachRun(b, image, func(run, pixels []float32) {
		for i, x := range run {
			pixels[i*stride] += x
		}
	})
}

// eachRun calls f with each run of the band's matrix that comes from one line of the image, and with the
// image from the run's first pixel on.
func (c convolution) eachRun(b band, image []float32, f func(run, pixels []float32)) {
	terms, _ := c.unfolded()
	firstLine, endLine := b.from/c.OutWidth, divideUp(b.from+b.width, c.OutWidth)
	for term := range terms {
		channel, down, right := term/c.Columns/c.Rows, term/c.Columns%c.Rows-c.Padding, term%c.Columns-c.Padding
		top, bottom := c.onPlane(down, c.Height, endLine)
		left, beyond := c.onPlane(right, c.Width, c.OutWidth)
		for i := max(top, firstLine); i < bottom; i++ {
			line := i*c.OutWidth - b.from // where it starts in the band
			if first, end := max(left, -line), min(beyond, b.width-line); first < end {
				f(row(b.matrix, term, b.width)[line+first:line+end], image[(channel*c.Height+i*c.Stride+down)*c.Width+first*c.Stride+right:])
			}
		}
	}
}

// onPlane returns the places along an axis for which place * stride + offset is in [0, size).
func (w slide) onPlane(offset, size, places int64) (first, end int64) {
	return divideUp(max(-offset, 0), w.Stride), min(divideUp(max(size-offset, 0), w.Stride), places)
}
