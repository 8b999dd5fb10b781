package tensor

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

const elementSize = 4

// Tensor is float32 values or int32 indices on the device, or the error that kept them
// from being computed.
type Tensor struct {
	layout
	engine  *engine
	storage *storage // nil once freed
	node    *node    // nil if no gradient flows here
	indices bool
	bound   int // above every index

	scope *Scope // nil for those that the graph or an optimizer owns
	index int    // in the scope's tensors
	err   error
	ended string // why it was freed
}

type storage struct {
	buffer   allocator.Buffer
	memory   *allocator.Collected // nil if the buffer is the caller's, or the memory is borrowed
	borrowed *borrowing           // another library's memory, which has no buffer
	share    *share               // set once the memory is lent or borrowed
	users    int
	version  int // rises at each change in place

	madeIn uint64 // the capture in whose pool it was allocated, or 0
	graphs int    // the CUDA graphs that keep it
	ended  bool   // its last tensor has, so the last graph frees it
}

// isView reports whether the buffer is the caller's, and so may be on any stream.
func (s *storage) isView() bool { return s.memory == nil && s.borrowed == nil }

func (s *storage) free() error {
	switch {
	case s.borrowed != nil && s.borrowed.awaitsClose():
		s.share.leaveLater()
	case s.share != nil:
		return s.share.leave()
	case s.memory != nil:
		return s.memory.Free()
	}
	return nil
}

// opError marks where an error began, so that later operations pass it on unchanged.
type opError struct {
	op    string
	cause error
}

func (e *opError) Error() string { return "tensor: " + e.op + ": " + e.cause.Error() }
func (e *opError) Unwrap() error { return e.cause }

func errorIn(op string, err error) error {
	if _, marked := errors.AsType[*opError](err); marked || err == nil {
		return err
	}
	return &opError{op, err}
}

func failed(op string, err error) *Tensor { return &Tensor{err: errorIn(op, err)} }

// Err returns why the tensor cannot be used, or nil. While its memory is in a pool that
// sleeps, that is [allocator.ErrAsleep].
func (t *Tensor) Err() error {
	if err := t.checkLive(); err != nil {
		return err
	}
	if t.storage.buffer.Asleep() {
		return fmt.Errorf("%w: tensor %v has no memory until its pool wakes", allocator.ErrAsleep, t.shape)
	}
	return nil
}

// checkLive is Err for a call that does not touch the memory.
func (t *Tensor) checkLive() error {
	switch {
	case t != nil && t.err != nil:
		return t.err
	case t == nil || t.engine == nil:
		return errors.New("the tensor is nil")
	case t.storage == nil:
		return fmt.Errorf("%w: tensor %v: %s", ErrFreed, t.shape, t.ended)
	case t.engine.closed:
		return fmt.Errorf("%w: tensor %v: the root scope was closed", ErrFreed, t.shape)
	case t.storage.isView() && !t.storage.buffer.Live():
		return fmt.Errorf("%w: tensor %v: the buffer that it views was freed or cut short", ErrFreed, t.shape)
	case !t.storage.buffer.Live():
		return fmt.Errorf("%w: tensor %v: its buffer was freed, as by closing the scope given to New", ErrFreed, t.shape)
	}
	return nil
}

// Shape returns the size of each dimension. A scalar has none, and neither has a tensor
// that carries an error.
func (t *Tensor) Shape() []int {
	if t == nil {
		return nil
	}
	return slices.Clone(t.shape)
}

// String returns the type and shape. It never touches the device.
func (t *Tensor) String() string {
	if err := t.Err(); err != nil {
		return fmt.Sprintf("tensor(%v)", err)
	}
	if t.indices {
		return fmt.Sprintf("tensor(int32 %v)", t.shape)
	}
	return fmt.Sprintf("tensor(float32 %v)", t.shape)
}

// Buffer returns the memory of a tensor whose elements lie in order, for other
// libraries and one's own kernels. It is valid while t is live and reachable, for work
// on the root scope's stream, and must not be freed.
func (t *Tensor) Buffer() (allocator.Buffer, error) {
	if err := t.Err(); err != nil {
		return allocator.Buffer{}, errorIn("Buffer", err)
	}
	if t.storage.borrowed != nil {
		return allocator.Buffer{}, errorIn("Buffer", errors.New("the tensor's memory is borrowed, and is no allocator's buffer"))
	}
	if !t.contiguous() {
		return allocator.Buffer{}, errorIn("Buffer", fmt.Errorf("%w: the view's elements are not in order; Reshape it first", ErrShape))
	}
	return t.storage.buffer.Slice(int64(t.offset)*elementSize, int64(t.count())*elementSize)
}

// Free ends the tensor now. Its memory returns once no view or graph needs it. Freeing
// twice is an error; freeing a tensor that carries an error does nothing.
func (t *Tensor) Free() error {
	if t != nil && t.err != nil {
		return nil //nolint:nilerr // it holds no memory, and its error is reported where it is used
	}
	if err := t.checkLive(); err != nil {
		return errorIn("Free", err)
	}
	t.release("it was freed")
	return t.engine.takeFreeErr()
}

func (t *Tensor) release(why string) {
	if t == nil || t.storage == nil {
		return
	}
	t.leaveScope()
	if t.storage.users--; t.storage.users == 0 && !t.engine.closed {
		if err := t.freeStorage(); t.engine.freeErr == nil {
			t.engine.freeErr = err
		}
	}
	n := t.node
	t.storage, t.node, t.ended = nil, nil, why
	if n != nil {
		n.output = nil
		n.release()
	}
}

func (t *Tensor) freeStorage() (err error) {
	if b := t.storage.borrowed; b != nil && !t.engine.retired() {
		err = b.noteUse(t.engine.noteCapture(t)) // the program's own kernels count too
	}
	return errors.Join(err, t.engine.graphs.free(t.storage))
}

// viewAs returns a tensor on t's storage, with no owner and no node.
func (t *Tensor) viewAs(l layout) *Tensor {
	t.storage.users++
	return &Tensor{layout: l, engine: t.engine, storage: t.storage, indices: t.indices, bound: t.bound}
}

func (t *Tensor) ptr() cudaext.Ptr {
	start := t.storage.buffer.Ptr()
	if b := t.storage.borrowed; b != nil {
		start = b.ptr
	}
	return start.Add(int64(t.offset) * elementSize)
}

// empty allocates a tensor.
func (s *Scope) empty(shape []int) (*Tensor, error) {
	l, err := newLayout(shape)
	if err != nil {
		return nil, err
	}
	s.graphs.forgetGone() // in case this needs their memory
	capture, err := s.noteCapture()
	if err != nil {
		return nil, err
	}
	buf, err := s.memory.Alloc(int64(l.count())*elementSize, s.stream)
	if err != nil {
		return nil, err
	}
	memory, err := buf.Collected()
	if err == nil && s.label != "" {
		err = buf.SetLabel(s.label)
	}
	if err != nil {
		return nil, errors.Join(err, buf.Free())
	}
	return s.own(&Tensor{layout: l, engine: s.engine, storage: &storage{buffer: buf, memory: memory, users: 1, madeIn: capture}}), nil
}

// compute allocates a result and has launch fill it. launch gets the inputs with their
// elements in order, as copies where need be.
func (s *Scope) compute(op string, shape []int, inputs []*Tensor, launch func(out cudaext.Ptr, in []cudaext.Ptr) error) *Tensor {
	in, operands := make([]cudaext.Ptr, len(inputs)), make([]*Tensor, len(inputs))
	for i, t := range inputs {
		if !t.contiguous() {
			if t = s.clone(op, t); t.err != nil {
				return t
			}
			defer t.release("")
		}
		in[i], operands[i] = t.ptr(), t
	}
	return s.fill(op, shape, inputs, func(out *Tensor) error {
		return s.queue(operands, func() error { return launch(out.ptr(), in) })
	})
}

// fill allocates a result and has launch fill it from inputs.
func (s *Scope) fill(op string, shape []int, inputs []*Tensor, launch func(out *Tensor) error) *Tensor {
	out, err := s.empty(shape)
	if err == nil {
		err = launch(out)
	}
	runtime.KeepAlive(inputs) // or the allocation above could collect them
	if err != nil {
		out.release("")
		return failed(op, err)
	}
	return out
}
