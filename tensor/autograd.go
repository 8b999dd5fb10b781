package tensor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/kernels"
)

// node is one recorded operation, or a parameter.
type node struct {
	op       string
	sequence int64 // later than that of every input
	users    int
	output   *Tensor // while it is live

	inputs   []*node // nil where no gradient is wanted
	saved    []*Tensor
	versions []int
	backward backward // nil for a parameter, and once consumed

	parameter bool
	grad      *Tensor // of a parameter; of any other node, during Backward
}

// backward returns the gradient of one input, given that of the output.
type backward func(s *Scope, grad *Tensor, saved []*Tensor, input int) *Tensor

// record adds an operation to the graph, if a gradient can flow through it. saved is
// what backward needs, and may have nil entries; backward must capture no tensor.
func (s *Scope) record(op string, out *Tensor, inputs, saved []*Tensor, f backward) *Tensor {
	if out.err != nil || s.noGrad || !slices.ContainsFunc(inputs, wantsGrad) {
		return out
	}
	n := s.newNode(op, out)
	n.backward = f
	for _, t := range inputs {
		if n.inputs = append(n.inputs, t.node); t.node != nil {
			t.node.users++
		}
	}
	n.saved, n.versions = make([]*Tensor, len(saved)), make([]int, len(saved))
	for i, t := range saved {
		if t != nil {
			n.saved[i], n.versions[i] = t.viewAs(t.layout), t.storage.version
		}
	}
	return out
}

func wantsGrad(t *Tensor) bool { return t.node != nil }

// savedFor returns t if the gradient of other is wanted.
func savedFor(other, t *Tensor) *Tensor {
	if wantsGrad(other) {
		return t
	}
	return nil
}

func (e *engine) newNode(op string, out *Tensor) *node {
	e.nodes++
	out.node = &node{op: op, sequence: e.nodes, users: 1, output: out}
	return out.node
}

// release drops one use of n. It loops, since a graph can be far deeper than a stack
// should be.
func (n *node) release() {
	for todo := []*node{n}; len(todo) > 0; {
		n, todo = todo[len(todo)-1], todo[:len(todo)-1]
		if n == nil {
			continue
		}
		if n.users--; n.users == 0 {
			n.grad.release("its parameter was freed")
			todo = append(todo, n.consume()...)
		}
	}
}

// consume frees what n saved, and returns its inputs for the caller to release.
func (n *node) consume() (inputs []*node) {
	for _, t := range n.saved {
		t.release("")
	}
	inputs, n.inputs, n.saved, n.backward = n.inputs, nil, nil, nil
	return inputs
}

// RequireGrad makes t a parameter, whose gradient Backward adds up, and returns t.
func (t *Tensor) RequireGrad() *Tensor {
	switch err := t.Err(); {
	case err != nil:
		return failed("RequireGrad", err)
	case t.node != nil && t.node.parameter:
	case t.node != nil:
		return failed("RequireGrad", errors.New("the tensor is computed from parameters; Detach it first"))
	case t.indices || !t.contiguous():
		return failed("RequireGrad", fmt.Errorf("%w: a parameter is floats that lie in order", ErrShape))
	default:
		t.engine.newNode("RequireGrad", t).parameter = true
	}
	return t
}

// Grad returns the sum of a parameter's gradients since the last ZeroGrad, or nil if
// there is none. The parameter owns it.
func (t *Tensor) Grad() *Tensor {
	if t.checkLive() != nil || t.node == nil || t.node.grad.checkLive() != nil {
		return nil
	}
	return t.node.grad
}

// ZeroGrad frees a parameter's gradient.
func (t *Tensor) ZeroGrad() { t.Grad().release("ZeroGrad was called") }

// Backward adds the gradient of t, which is one value, to that of each parameter that
// it was computed from.
//
// It consumes the graph, and frees each tensor between the parameters and t as soon as
// it is done with it. To use one afterwards, Detach it first. If Backward fails partway,
// some parameters have their gradient and some not: call ZeroGrad.
func (t *Tensor) Backward() error {
	nodes, err := t.graph()
	if err != nil {
		return errorIn("Backward", err)
	}
	err = t.pass(nodes)
	return errorIn("Backward", errors.Join(err, t.engine.takeFreeErr()))
}

// pass runs and consumes the nodes of t's graph.
func (t *Tensor) pass(nodes []*node) error {
	e := t.engine
	e.inPass = true
	for _, n := range nodes {
		n.users++
	}
	defer func() { // also if the user's Backward panics
		e.inPass = false
		for _, n := range nodes {
			n.finish()
		}
	}()
	for _, n := range nodes {
		if n.output != t && !n.parameter {
			n.output.release("Backward consumed it; Detach it first to keep it")
		}
	}
	seed := e.scratch("backward")
	err := seed.accumulate(t.node, seed.Full(1, t.shape...))
	seed.end()
	for ; err == nil && len(nodes) > 0; nodes = nodes[1:] {
		err = e.propagate(nodes[0])
		nodes[0].finish()
	}
	return err
}

// finish ends a pass's use of n.
func (n *node) finish() {
	if !n.parameter {
		n.grad.release("")
		for _, input := range n.consume() {
			input.release()
		}
	}
	n.release()
}

// graph returns the nodes that lead to t, each before its inputs, or why Backward
// cannot run. So misuse changes no gradient.
func (t *Tensor) graph() ([]*node, error) {
	switch err := t.Err(); {
	case err != nil:
		return nil, err
	case t.engine.inPass:
		return nil, errors.New("an Operation may not start a pass within a pass")
	case t.count() != 1:
		return nil, fmt.Errorf("%w: %v is not one value", ErrShape, t.shape)
	case t.node == nil:
		return nil, errors.New("the tensor depends on no parameter, or was computed under NoGrad")
	}
	nodes, seen := []*node{t.node}, map[*node]bool{t.node: true, nil: true}
	for i := 0; i < len(nodes); i++ {
		n := nodes[i]
		if !n.parameter && n.backward == nil {
			return nil, fmt.Errorf("%w: an earlier Backward consumed the %s", ErrFreed, n.op)
		}
		if err := n.checkSaved(); err != nil {
			return nil, err
		}
		for _, input := range n.inputs {
			if !seen[input] {
				seen[input], nodes = true, append(nodes, input)
			}
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(b.sequence, a.sequence) })
	return nodes, nil
}

// checkSaved returns why what n saved no longer serves, or nil.
func (n *node) checkSaved() error {
	for k, saved := range n.saved {
		if saved == nil {
			continue
		}
		if err := saved.Err(); err != nil {
			return err
		}
		if saved.storage.version != n.versions[k] {
			return fmt.Errorf("an input of the %s has changed since, as by an optimizer's Step", n.op)
		}
	}
	return nil
}

// propagate passes the gradient of n on to its inputs.
func (e *engine) propagate(n *node) error {
	if err := n.checkSaved(); err != nil { // again, since the user's Backward may have run since
		return err
	}
	for i, input := range n.inputs {
		if input == nil {
			continue
		}
		if err := e.propagateTo(n, i); err != nil {
			return err
		}
	}
	return nil
}

func (e *engine) propagateTo(n *node, input int) error {
	s := e.scratch("backward")
	defer s.end()
	return s.accumulate(n.inputs[input], n.backward(s, n.grad, n.saved, input))
}

// accumulate adds grad to that of n.
func (s *Scope) accumulate(n *node, grad *Tensor) error {
	if err := grad.Err(); err != nil {
		return err
	}
	sum := n.grad
	switch {
	case sum.checkLive() != nil && (!n.parameter || grad.scope == s && grad.isAlone()):
		sum = grad
	case sum.checkLive() != nil: // an optimizer needs elements in order, and we add to them in place
		sum = s.clone("Backward", grad)
	case sum.isAlone():
		sum.storage.version++
		return s.mapInto(sum, kernels.Add, sum, grad, 0)
	default:
		sum = s.Add(sum, grad)
	}
	if sum.err != nil {
		return sum.err
	}
	n.grad.release("Backward added to it; call Grad again")
	n.grad = sum.viewAs(sum.layout)
	if n.parameter {
		return n.grad.storage.buffer.SetLabel("gradients")
	}
	return nil
}

// isAlone reports whether t can be changed in place with nobody noticing.
func (t *Tensor) isAlone() bool { return t.storage.users == 1 && t.contiguous() }
