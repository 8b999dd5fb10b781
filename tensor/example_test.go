package tensor_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/tensor"
)

// Fit y = 3x by gradient descent.
func Example() {
	a, err := allocator.New(sim.New(1<<30), allocator.WithoutEnvironment())
	if err != nil {
		log.Fatal(err)
	}
	root, err := tensor.New(a, allocator.Stream{})
	if err != nil {
		log.Fatal(err)
	}
	x, y := root.FromSlice([]float32{1, 2, 3}, 3), root.FromSlice([]float32{3, 6, 9}, 3)
	slope := root.Full(0).RequireGrad()
	sgd, err := root.SGD([]*tensor.Tensor{slope}, 0.1, 0)
	if err != nil {
		log.Fatal(err)
	}

	for range 20 {
		step := root.Scope("step")
		miss := step.Sub(step.Mul(slope, x), y)
		if err := errors.Join(step.Mean(step.Mul(miss, miss)).Backward(), sgd.Step(), step.Close()); err != nil {
			log.Fatal(err)
		}
		sgd.ZeroGrad()
	}
	fitted, err := slope.Item()
	fmt.Printf("%.3f %v\n", fitted, errors.Join(err, root.Close(), a.Close()))
	// Output: 3.000 <nil>
}

// Reverse the gradient, as domain-adversarial training does.
func ExampleScope_Apply() {
	a, err := allocator.New(sim.New(1<<30), allocator.WithoutEnvironment())
	if err != nil {
		log.Fatal(err)
	}
	root, err := tensor.New(a, allocator.Stream{})
	if err != nil {
		log.Fatal(err)
	}
	reverse := tensor.Operation{
		Name: "reverse",
		Forward: func(_ *tensor.Scope, inputs []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) {
			return inputs[0], nil
		},
		Backward: func(s *tensor.Scope, grad *tensor.Tensor, _ []*tensor.Tensor, _ int) *tensor.Tensor {
			return s.Scale(grad, -1)
		},
	}
	x := root.FromSlice([]float32{1, 2}, 2).RequireGrad()
	if err := root.Sum(root.Apply(reverse, root.Mul(x, x))).Backward(); err != nil {
		log.Fatal(err)
	}
	grad, err := x.Grad().Floats()
	fmt.Println(grad, errors.Join(err, root.Close(), a.Close()))
	// Output: [-2 -4] <nil>
}
