package main

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/examples/internal/transformer"
	"github.com/cualloc/cualloc/tensor"
)

// model is weights in a pool of their own, so that they can sleep.
type model struct {
	name     string
	alphabet []rune
	pool     *allocator.Pool
	weights  allocator.Buffer // at the same address after every sleep

	users    int   // under the shelf's mu
	lastUsed int64 // the same
}

// load may fail halfway, so the model must be closed either way.
func (m *model) load(a *allocator.Allocator, path string, w worker) (err error) {
	file, err := tensor.OpenCheckpoint(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if m.alphabet, err = transformer.Alphabet(file); err != nil {
		return fmt.Errorf("%q: %w", path, err)
	}
	if m.pool, err = a.NewPool("weights/"+m.name, allocator.Pages); err != nil {
		return err
	}
	if m.weights, err = m.pool.Alloc(transformer.WeightBytes(len(m.alphabet)), w.stream); err != nil {
		return err
	}
	s := w.root.Scope("loading")
	return errors.Join(transformer.View(s, m.weights, len(m.alphabet)).Load(file, nil), s.Close())
}

func (m *model) close() error {
	if m.pool == nil {
		return nil
	}
	return errors.Join(m.weights.Free(), m.pool.Close())
}

func (m *model) spell(indices []int32) string {
	characters := make([]rune, len(indices))
	for i, index := range indices {
		characters[i] = m.alphabet[index]
	}
	return string(characters)
}
