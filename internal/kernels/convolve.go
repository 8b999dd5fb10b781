package kernels

import "github.com/cualloc/cualloc/cudaext"

// Convolution is the shape of PyTorch's conv2d. The input is Batch x Channels x Height x Width, the
// weights Filters x Channels x Rows x Columns, and the output Batch x Filters x [Window.Output].
type Convolution struct {
	Batch, Channels, Filters int64
	Window
}

// convolution is a Convolution that was checked, with the elements of its arrays.
type convolution struct {
	batch, channels, filters int64
	slide
	input, weights, output int64
	unfoldLimit            int64 // the twins' maxUnfolded, which tests lower
}

func (c Convolution) checked() (convolution, error) {
	if err := c.Check(); err != nil {
		return convolution{}, err
	}
	if min(c.Batch, c.Channels, c.Filters) < 1 {
		return convolution{}, invalid("a convolution needs an image, a channel and a filter")
	}
	w := c.slide()
	return convolution{
		c.Batch, c.Channels, c.Filters, w,
		w.points(elements(c.Batch, c.Channels)), w.taps(elements(c.Filters, c.Channels)), w.places(elements(c.Batch, c.Filters)),
		maxUnfolded,
	}, nil
}

// launch describes any of the three kernels, which each compute one of the arrays from the other two.
func (c convolution) launch(kernel string, blocks int64, out, a, b array, twin func(out, a, b []float32)) launch {
	return launch{
		kernel: kernel, blocks: blocks,
		args:  []any{out.ptr, a.ptr, b.ptr, c.batch, c.channels, c.filters, c.slide},
		reads: []array{a, b}, writes: []array{out},
		twin: func(in, out [][]float32) { twin(out[0], in[0], in[1]) },
	}
}

// Convolve sets each output to the sum of a filter's weights times the inputs under them. The padding is zeros.
func (r *Runner) Convolve(s cudaext.Stream, out, in, weights cudaext.Ptr, shape Convolution) error {
	c, err := shape.checked()
	if err != nil {
		return err
	}
	return r.run(s, c.launch("convolve", threadEach(c.output),
		array{out, c.output}, array{in, c.input}, array{weights, c.weights}, c.forward))
}

// ConvolveInputGrad sets out to the gradient of the input, given that of the output.
func (r *Runner) ConvolveInputGrad(s cudaext.Stream, out, grad, weights cudaext.Ptr, shape Convolution) error {
	c, err := shape.checked()
	if err != nil {
		return err
	}
	return r.run(s, c.launch("convolve_input_grad", threadEach(c.input),
		array{out, c.input}, array{grad, c.output}, array{weights, c.weights}, c.inputGrad))
}

// ConvolveWeightGrad sets out to the gradient of the weights, given that of the output.
func (r *Runner) ConvolveWeightGrad(s cudaext.Stream, out, grad, in cudaext.Ptr, shape Convolution) error {
	c, err := shape.checked()
	if err != nil {
		return err
	}
	return r.run(s, c.launch("convolve_weight_grad", c.weights,
		array{out, c.weights}, array{grad, c.output}, array{in, c.input}, c.weightGrad))
}
