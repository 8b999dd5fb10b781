package tensor

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/kernels"
)

// Errors that tensors carry, to be tested with errors.Is. Lack of memory is an
// [*allocator.OOMError].
var (
	ErrShape = errors.New("wrong shape or type")
	ErrFreed = errors.New("use after free")
)

// engine is what the scopes under one root share.
type engine struct {
	device  cudaext.Device
	stream  allocator.Stream
	memory  *allocator.Scope
	kernels *kernels.Runner
	nodes   int64 // made so far
	closed  bool
	inPass  bool          // Backward is running
	closing chan struct{} // closed with the root, for the loans that wait in the background
	shares  sync.Map      // the set of *share that the tensors have not left
	graphs  cudaGraphs
	// freeErr is the first failure to free since a call last reported one. Frees happen
	// deep inside operations, whose results are sound all the same.
	freeErr error
}

// isClosing is closed for any goroutine.
func (e *engine) isClosing() bool {
	select {
	case <-e.closing:
		return true
	default:
		return false
	}
}

// retired reports whether the engine's stream may be gone.
func (e *engine) retired() bool {
	_, err := e.memory.Owner().Alloc(0, e.stream)
	return err != nil
}

func (e *engine) takeFreeErr() (err error) {
	err, e.freeErr = e.freeErr, nil
	return err
}

// Scope runs operations and owns their results.
type Scope struct {
	*engine
	parent   *Scope
	label    string
	noGrad   bool
	ended    bool
	tensors  []*Tensor // none in the root, so that the collector can have them
	children map[*Scope]struct{}
}

// New returns a root scope that computes on stream, in memory from an allocator, a pool or one
// of the allocator's scopes, whose quota then covers the tensors. Close the root before that scope.
// With nil the memory comes from allocator.Default(0).
// If the card or its driver is too old for the kernels, the error says so and wraps [errors.ErrUnsupported].
func New(from allocator.Source, stream allocator.Stream) (*Scope, error) {
	if from == nil {
		var err error
		if from, err = allocator.Default(0); err != nil {
			return nil, fmt.Errorf("tensor: %w", err)
		}
	}
	a := from.Owner()
	if a == nil {
		return nil, errors.New("tensor: the allocator is nil")
	}
	if _, err := from.Alloc(0, stream); err != nil {
		return nil, fmt.Errorf("tensor: %w", err)
	}
	runner, err := kernels.New(a.Device())
	if err != nil {
		return nil, fmt.Errorf("tensor: %w", err)
	}
	return &Scope{engine: &engine{device: a.Device(), stream: stream, memory: from.Scope(""), kernels: runner, closing: make(chan struct{})}}, nil
}

// Scope opens a scope inside s. The allocator's reports name its tensors by the label,
// joined to those of the scopes round it.
func (s *Scope) Scope(label string) *Scope {
	if !s.made() {
		return &Scope{}
	}
	child := &Scope{engine: s.engine, parent: s, label: s.label, noGrad: s.noGrad, ended: s.ended}
	if s.label != "" && label != "" {
		child.label += "/"
	}
	child.label += label
	if !s.isRoot() && !s.ended {
		if s.children == nil {
			s.children = map[*Scope]struct{}{}
		}
		s.children[child] = struct{}{}
	}
	return child
}

// NoGrad is Scope for operations that build no graph, as in evaluation.
func (s *Scope) NoGrad(label string) *Scope {
	child := s.Scope(label)
	child.noGrad = true
	return child
}

func (s *Scope) made() bool { return s != nil && s.engine != nil }

func (s *Scope) isRoot() bool { return s.parent == nil }

// Escape passes t from s to the scope round it, and returns t.
func (s *Scope) Escape(t *Tensor) *Tensor {
	if err := s.check(t); err != nil {
		return failed("Escape", err)
	}
	if t.scope != s || s.isRoot() {
		return failed("Escape", errors.New("the tensor is not in this scope, or this is the root"))
	}
	t.leaveScope()
	s.parent.own(t)
	return t
}

func (s *Scope) own(t *Tensor) *Tensor {
	if t.scope = s; !s.isRoot() {
		t.index, s.tensors = len(s.tensors), append(s.tensors, t)
	}
	return t
}

func (t *Tensor) leaveScope() {
	if s := t.scope; s != nil && !s.isRoot() {
		last := len(s.tensors) - 1
		s.tensors[t.index], s.tensors[last].index = s.tensors[last], t.index
		s.tensors[last], s.tensors = nil, s.tensors[:last]
	}
	t.scope = nil
}

// Close frees the tensors of s and of the scopes inside it. Closing the root frees every
// tensor under it and waits for the device. Closing again does nothing, except that
// the root tries again to unload kernels that it could not.
func (s *Scope) Close() error {
	if !s.made() {
		return nil
	}
	if s.closed && s.isRoot() {
		return s.kernels.Close()
	}
	if s.closed || s.ended {
		return nil
	}
	s.end()
	if !s.isRoot() {
		return s.takeFreeErr()
	}
	s.closed = true
	close(s.closing)
	return errors.Join(s.takeFreeErr(), s.leaveShares(), s.graphs.close(), s.memory.Close(), s.kernels.Close())
}

func (s *Scope) end() {
	s.ended = true
	for child := range s.children {
		child.end()
	}
	for len(s.tensors) > 0 {
		s.tensors[len(s.tensors)-1].release("its scope was closed")
	}
	if s.parent != nil {
		delete(s.parent.children, s)
	}
}

// check returns why an operation of s cannot run on these tensors, or nil.
func (s *Scope) check(inputs ...*Tensor) error {
	if !s.made() {
		return errors.New("the scope is nil, or does not come from New")
	}
	for _, t := range inputs {
		if err := t.Err(); err != nil {
			return err
		}
		if t.engine != s.engine {
			return errors.New("a tensor belongs to another root scope")
		}
	}
	if s.ended || s.closed {
		return fmt.Errorf("%w: the scope is closed", ErrFreed)
	}
	return nil
}

// checkFloats is check for tensors that must hold floats.
func (s *Scope) checkFloats(inputs ...*Tensor) error {
	if err := s.check(inputs...); err != nil {
		return err
	}
	for _, t := range inputs {
		if t.indices {
			return fmt.Errorf("%w: indices %v where floats are needed", ErrShape, t.shape)
		}
	}
	return nil
}
