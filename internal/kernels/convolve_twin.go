package kernels

// The twins unfold one image at a time into a matrix, with a row for each weight of a filter and a
// column for each place of the window. A convolution and its gradients are then matrix products.

// unfolded returns the rows and columns of that matrix.
func (c convolution) unfolded() (terms, places int64) { return c.taps(c.channels), c.places(1) }

func (c convolution) image(v []float32, n int64) []float32  { return row(v, n, c.input/c.batch) }
func (c convolution) result(v []float32, n int64) []float32 { return row(v, n, c.output/c.batch) }

// eachImage calls f for every image, in any order, with space for its matrix.
func (c convolution) eachImage(f func(n int64, matrix []float32)) {
	terms, places := c.unfolded()
	parallel(c.batch, c.batch*productNanoseconds(c.filters, places, terms), func(from, to int64) {
		matrix := make([]float32, terms*places)
		for n := from; n < to; n++ {
			f(n, matrix)
		}
	})
}

func (c convolution) forward(out, in, weights []float32) {
	terms, places := c.unfolded()
	c.eachImage(func(n int64, matrix []float32) {
		c.unfold(matrix, c.image(in, n))
		matMulTwin(c.result(out, n), weights, matrix, Product{Batch: 1, M: c.filters, N: places, K: terms})
	})
}

func (c convolution) inputGrad(out, grad, weights []float32) {
	terms, places := c.unfolded()
	c.eachImage(func(n int64, matrix []float32) {
		matMulTwin(matrix, weights, c.result(grad, n), Product{Batch: 1, M: terms, N: places, K: c.filters, TransposeA: true})
		c.fold(c.image(out, n), matrix)
	})
}

// weightGrad takes the images in order, so that the sums do not depend on the threads.
func (c convolution) weightGrad(out, grad, in []float32) {
	terms, places := c.unfolded()
	matrix, totals := make([]float32, terms*places), make([]float64, len(out))
	for n := range c.batch {
		c.unfold(matrix, c.image(in, n))
		matMulTwin(out, c.result(grad, n), matrix, Product{Batch: 1, M: c.filters, N: terms, K: places, TransposeB: true})
		for i, x := range out {
			totals[i] += float64(x)
		}
	}
	for i, total := range totals {
		out[i] = float32(total)
	}
}

// unfold leaves the matrix's padding alone, which is zeros and the same for every image.
func (c convolution) unfold(matrix, image []float32) {
	c.eachRun(matrix, image, func(run, pixels []float32) {
		if c.Stride == 1 {
			copy(run, pixels)
			return
		}
		for i := range run {
			run[i] = pixels[int64(i)*c.Stride]
		}
	})
}

// fold sets each pixel to the sum of the elements that unfold would copy it to.
func (c convolution) fold(image, matrix []float32) {
	clear(image)
	stride := int(c.Stride)
	c.eachRun(matrix, image, func(run, pixels []float32) {
		for i, x := range run {
			pixels[i*stride] += x
		}
	})
}

// eachRun calls f with each run of the matrix that comes from one line of the image, and with the
// image from the run's first pixel on.
func (c convolution) eachRun(matrix, image []float32, f func(run, pixels []float32)) {
	terms, places := c.unfolded()
	for term := range terms {
		channel, down, right := term/c.Columns/c.Rows, term/c.Columns%c.Rows-c.Padding, term%c.Columns-c.Padding
		top, bottom := c.onPlane(down, c.Height, c.OutHeight)
		first, end := c.onPlane(right, c.Width, c.OutWidth)
		for i := top; i < bottom && first < end; i++ {
			f(matrix[term*places+i*c.OutWidth:][first:end], image[(channel*c.Height+i*c.Stride+down)*c.Width+first*c.Stride+right:])
		}
	}
}

// onPlane returns the places along an axis for which place * stride + offset is in [0, size).
func (w slide) onPlane(offset, size, places int64) (first, end int64) {
	return divideUp(max(-offset, 0), w.Stride), min(divideUp(max(size-offset, 0), w.Stride), places)
}
