package tensor

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cualloc/cualloc/internal/kernels"
)

// Optimizer updates parameters from their gradients. All its state is allocated when it
// is made, so a step never runs out of memory halfway.
type Optimizer struct {
	// LearningRate may be changed between steps.
	LearningRate float32

	scope   *Scope
	moments []string // their names in a checkpoint, which are PyTorch's
	slots   []slot
	update  func(o *Optimizer, p *slot, grad *Tensor) error
}

type slot struct {
	parameter *Tensor
	moments   []*Tensor
	steps     int64
}

// SGD returns stochastic gradient descent, with momentum as in PyTorch unless that is 0.
// Its state belongs to s.
func (s *Scope) SGD(parameters []*Tensor, learningRate, momentum float32) (*Optimizer, error) {
	var moments []string
	if momentum != 0 {
		moments = []string{"momentum_buffer"}
	}
	return s.newOptimizer("SGD", parameters, learningRate, moments, func(o *Optimizer, p *slot, grad *Tensor) error {
		for _, velocity := range p.moments {
			if err := s.mapInto(velocity, kernels.AddScaled, grad, velocity, momentum); err != nil {
				return err
			}
			grad = velocity
		}
		return s.mapInto(p.parameter, kernels.AddScaled, p.parameter, grad, -o.LearningRate)
	})
}

// Adam returns Adam with PyTorch's defaults: betas of 0.9 and 0.999, and an epsilon of
// 1e-8. Its state belongs to s.
func (s *Scope) Adam(parameters []*Tensor, learningRate float32) (*Optimizer, error) {
	const beta1, beta2, epsilon = 0.9, 0.999, 1e-8
	return s.newOptimizer("Adam", parameters, learningRate, []string{"exp_avg", "exp_avg_sq"}, func(o *Optimizer, p *slot, grad *Tensor) error {
		step := float64(p.steps + 1)
		return s.queue([]*Tensor{p.parameter, grad, p.moments[0], p.moments[1]}, func() error {
			return s.kernels.Adam(s.stream.Handle(), p.parameter.ptr(), grad.ptr(), p.moments[0].ptr(), p.moments[1].ptr(),
				int64(grad.count()), kernels.AdamStep{
					Rate: o.LearningRate, Beta1: beta1, Beta2: beta2, Epsilon: epsilon,
					Correction1: float32(1 - math.Pow(beta1, step)), Correction2: float32(1 - math.Pow(beta2, step)),
				})
		})
	})
}

func (s *Scope) newOptimizer(name string, parameters []*Tensor, rate float32, moments []string, update func(*Optimizer, *slot, *Tensor) error) (*Optimizer, error) {
	if err := s.check(parameters...); err != nil {
		return nil, errorIn(name, err)
	}
	o := &Optimizer{LearningRate: rate, scope: s.NoGrad("optimizer"), moments: moments, update: update}
	for i, p := range parameters {
		var err error
		if p.node == nil || !p.node.parameter || slices.Index(parameters, p) < i {
			err = fmt.Errorf("tensor %d is given twice, or is no parameter: call RequireGrad", i)
		}
		state := slot{parameter: p}
		for range moments {
			state.moments = append(state.moments, o.scope.Full(0, p.shape...))
		}
		if err = errors.Join(err, s.check(state.moments...)); err != nil {
			return nil, errorIn(name, errors.Join(err, o.scope.Close()))
		}
		o.slots = append(o.slots, state)
	}
	return o, nil
}

// check returns why the optimizer cannot be used, or nil.
func (o *Optimizer) check() error {
	if o == nil || o.scope == nil {
		return errors.New("the optimizer was not made by SGD or Adam")
	}
	for _, p := range o.slots {
		state := append([]*Tensor{p.parameter}, p.moments...)
		if grad := p.parameter.Grad(); grad != nil {
			state = append(state, grad)
		}
		if err := o.scope.check(state...); err != nil {
			return err
		}
	}
	return nil
}

// Step updates the parameters that have a gradient, in place. It leaves the gradients as
// they are.
func (o *Optimizer) Step() error {
	if err := o.check(); err != nil {
		return errorIn("Step", err)
	}
	for i := range o.slots {
		p := &o.slots[i]
		if grad := p.parameter.Grad(); grad != nil {
			if err := p.parameter.overwrite(func() error { return o.update(o, p, grad) }); err != nil {
				return errorIn("Step", err)
			}
			p.steps++
		}
	}
	return nil
}

// ZeroGrad frees the parameters' gradients. Until then each Backward adds to them.
func (o *Optimizer) ZeroGrad() {
	for _, p := range o.slots {
		p.parameter.ZeroGrad()
	}
}
