package main

import (
	"errors"
	"math"
	"math/rand/v2"

	"github.com/cualloc/cualloc/tensor"
)

const (
	hidden       = 64
	dropoutRate  = 0.05
	learningRate = 0.02
)

// lstm is one layer of long short-term memory, and what trains it.
type lstm struct {
	root      *tensor.Scope
	random    *rand.Rand
	embedding *tensor.Tensor // each character's part of the four gates
	recurrent *tensor.Tensor // the last output's part
	output    *tensor.Tensor
	optimizer *tensor.Optimizer
}

func newLSTM(root *tensor.Scope, random *rand.Rand, characters int) (m *lstm, err error) {
	s := root.Scope("model")
	matrix := func(in, out int) *tensor.Tensor {
		return s.Normal(random, float32(1/math.Sqrt(float64(in))), in, out).RequireGrad()
	}
	m = &lstm{
		root: root, random: random, embedding: s.Normal(random, 1, characters, 4*hidden).RequireGrad(),
		recurrent: matrix(hidden, 4*hidden), output: matrix(hidden, characters),
	}
	m.optimizer, err = root.Adam([]*tensor.Tensor{m.embedding, m.recurrent, m.output}, learningRate)
	return m, err
}

// advance reads one character of each passage, and returns the new output and cell state.
// Its own scope frees at once what the gradients will not need.
func (m *lstm) advance(step *tensor.Scope, characters, h, c *tensor.Tensor) (output, cell *tensor.Tensor, err error) {
	s := step.Scope("cell")
	gates := s.Add(s.Embedding(m.embedding, characters), s.MatMul(h, m.recurrent))
	gate := func(i int) *tensor.Tensor { return s.Slice(gates, -1, i*hidden, (i+1)*hidden) }
	c = s.Add(s.Mul(s.Sigmoid(gate(0)), c), s.Mul(s.Sigmoid(gate(1)), s.Tanh(gate(2))))
	h = s.Mul(s.Sigmoid(gate(3)), s.Tanh(c))
	return s.Escape(h), s.Escape(c), s.Close()
}

// train takes one step, and returns its loss.
func (m *lstm) train(batch []int32) (loss float32, err error) {
	s := m.root.Scope("step")
	defer func() { err = errors.Join(err, s.Close()) }()
	defer m.optimizer.ZeroGrad()

	length := len(batch) / batchSize
	tokens := s.Indices(batch, length, batchSize)
	h, c := s.Full(0, 1, batchSize, hidden), s.Full(0, 1, batchSize, hidden)
	outputs := make([]*tensor.Tensor, length-1)
	for at := range outputs {
		if h, c, err = m.advance(s, s.Slice(tokens, 0, at, at+1), h, c); err != nil {
			return 0, err
		}
		outputs[at] = h
	}
	logits := s.MatMul(s.Dropout(m.random, s.Concat(0, outputs...), dropoutRate), m.output)
	mean := s.CrossEntropy(logits, s.Slice(tokens, 0, 1, length))
	if err := mean.Backward(); err != nil {
		return 0, err
	}
	if loss, err = mean.Item(); err != nil {
		return 0, err
	}
	return loss, m.optimizer.Step()
}
