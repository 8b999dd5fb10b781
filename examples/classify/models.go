package main

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/cualloc/cualloc/tensor"
)

const (
	hidden      = 128
	dropoutRate = 0.1
)

// model scores each class for a batch of images, which has a row for each.
type model func(s *tensor.Scope, images *tensor.Tensor, training bool) *tensor.Tensor

// models are the choices of --model.
var models = map[string]func(b *builder, imageShape []int, classes int) (model, error){
	"perceptron":    perceptron,
	"convolutional": convolutional,
}

// builder makes a model's parameters, and lists them for the optimizer.
type builder struct {
	scope      *tensor.Scope
	random     *rand.Rand
	parameters []*tensor.Tensor
}

// layer returns weights of this shape and a bias, for so many outputs with so many inputs each.
func (b *builder) layer(inputs, outputs int, shape ...int) (weights, bias *tensor.Tensor) {
	weights = b.scope.Normal(b.random, float32(1/math.Sqrt(float64(inputs))), shape...).RequireGrad()
	bias = b.scope.Full(0, outputs).RequireGrad()
	b.parameters = append(b.parameters, weights, bias)
	return weights, bias
}

// perceptron has one hidden layer.
func perceptron(b *builder, imageShape []int, classes int) (model, error) {
	pixels := 1
	for _, size := range imageShape {
		pixels *= size
	}
	w1, b1 := b.layer(pixels, hidden, pixels, hidden)
	w2, b2 := b.layer(hidden, classes, hidden, classes)
	return func(s *tensor.Scope, x *tensor.Tensor, _ bool) *tensor.Tensor {
		x = s.ReLU(s.Add(s.MatMul(x, w1), b1))
		return s.Add(s.MatMul(x, w2), b2)
	}, nil
}

// convolutional is the perceptron behind two convolutions of 3 by 3, each pooled to half its size.
func convolutional(b *builder, imageShape []int, classes int) (model, error) {
	const filters1, filters2, shrink = 8, 16, 4
	if len(imageShape) < 2 || min(imageShape[0], imageShape[1]) < shrink {
		return nil, fmt.Errorf("the convolutional model needs images of at least %d rows and columns, and these have the shape %v", shrink, imageShape)
	}
	height, width, channels := imageShape[0], imageShape[1], 1
	if len(imageShape) > 2 {
		channels = imageShape[2]
	}
	w1, b1 := b.layer(channels*9, filters1, filters1, channels, 3, 3)
	w2, b2 := b.layer(filters1*9, filters2, filters2, filters1, 3, 3)
	features := filters2 * (height / shrink) * (width / shrink)
	head, err := perceptron(b, []int{features}, classes)
	return func(s *tensor.Scope, x *tensor.Tensor, training bool) *tensor.Tensor {
		// The files have a pixel's channels together, and Conv2D takes a plane for each.
		x = s.Reshape(s.Transpose(s.Reshape(x, -1, height*width, channels), 1, 2), -1, channels, height, width)
		x = s.ReLU(s.MaxPool2D(s.Conv2D(x, w1, b1, 1, 1), 2, 2, 0))
		x = s.ReLU(s.MaxPool2D(s.Conv2D(x, w2, b2, 1, 1), 2, 2, 0))
		if training {
			x = s.Dropout(b.random, x, dropoutRate)
		}
		return head(s, s.Reshape(x, -1, features), training)
	}, err
}
