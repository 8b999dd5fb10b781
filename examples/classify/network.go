package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/examples/internal/progress"
	"github.com/cualloc/cualloc/tensor"
)

const (
	batchSize    = 100
	learningRate = 0.003
)

// network is a model, and what trains it.
type network struct {
	memory    *allocator.Allocator
	root      *tensor.Scope // closing it frees everything
	model     model
	optimizer *tensor.Optimizer
	random    *rand.Rand
}

// newNetwork takes the name of one of the models.
func newNetwork(a *allocator.Allocator, name string, data dataset) (*network, error) {
	root, err := tensor.New(a, allocator.Stream{})
	if err != nil {
		return nil, err
	}
	n := &network{memory: a, root: root, random: rand.New(rand.NewPCG(1, 2))}
	b := &builder{scope: root.Scope("model"), random: n.random}
	if n.model, err = models[name](b, data.training.imageShape, data.classes); err == nil {
		n.optimizer, err = root.Adam(b.parameters, learningRate)
	}
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return n, nil
}

// logits scores each class for the chosen images, and returns their labels too.
func (n *network) logits(s *tensor.Scope, set split, chosen []int, training bool) (logits *tensor.Tensor, labels []int32) {
	size := set.pixels()
	values := make([]float32, 0, len(chosen)*size)
	for _, i := range chosen {
		for _, pixel := range set.images[i*size:][:size] {
			values = append(values, float32(pixel)/255)
		}
		labels = append(labels, int32(set.labels[i]))
	}
	return n.model(s, s.FromSlice(values, len(chosen), size), training), labels
}

func steps(set split, epochs int) int {
	return epochs * ((len(set.labels) + batchSize - 1) / batchSize)
}

// train returns the loss of each step.
func (n *network) train(set split, epochs int, meter *progress.Meter) (losses []float32, err error) {
	total := steps(set, epochs)
	for range epochs {
		for batch := range slices.Chunk(n.random.Perm(len(set.labels)), batchSize) {
			n.optimizer.LearningRate = learningRate * float32(total-len(losses)) / float32(total)
			result, err := n.step(set, batch)
			if err != nil {
				return nil, fmt.Errorf("step %d: %w", len(losses)+1, err)
			}
			losses = append(losses, result.Loss)
			meter.Add(result)
			n.memory.MarkStep() // lets the allocator notice a leak
		}
	}
	return losses, nil
}

func (n *network) step(set split, batch []int) (result progress.Step, err error) {
	s := n.root.Scope("step")
	defer func() { err = errors.Join(err, s.Close()) }()
	defer n.optimizer.ZeroGrad()

	logits, labels := n.logits(s, set, batch, true)
	loss := s.CrossEntropy(logits, s.Indices(labels, len(labels)))
	result.Allocated, result.Reserved = n.memory.Allocated(), n.memory.Reserved()
	if err := loss.Backward(); err != nil {
		return result, err
	}
	if result.Loss, err = loss.Item(); err != nil {
		return result, err
	}
	return result, n.optimizer.Step()
}

// countRight returns how many of the images get their own label.
func (n *network) countRight(set split) (right int, err error) {
	all := make([]int, len(set.labels))
	for i := range all {
		all[i] = i
	}
	for batch := range slices.Chunk(all, batchSize) {
		s := n.root.NoGrad("evaluation")
		logits, labels := n.logits(s, set, batch, false)
		guesses, err := s.ArgMax(logits, -1).Ints()
		if err = errors.Join(err, s.Close()); err != nil {
			return 0, err
		}
		for i, guess := range guesses {
			if guess == labels[i] {
				right++
			}
		}
	}
	return right, nil
}
