package onnx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

// memory serves the requests of one session.
type memory struct {
	allocator  *allocator.Allocator
	device     cudaext.Device
	source     source
	stream     allocator.Stream
	ownsStream bool

	destroyed   context.Context // ends the waits for room
	stopWaiting func()
	threaded    atomic.Bool   // the engine has asked on a thread of its own
	turn        chan struct{} // see inTurn

	mu sync.Mutex
	// Buffers and not FreePtr: once a scope is closed, its addresses may be someone else's.
	live    map[cudaext.Ptr]buffer
	calls   []*call // those in the engine now, oldest first
	freeErr error   // the first that has not been returned, since the engine's Free has no result
}

// source is the session's scope, or the allocator itself.
type source interface {
	Alloc(int64, allocator.Stream) (allocator.Buffer, error)
	TryAlloc(int64, allocator.Stream) (allocator.Buffer, bool, error)
	AllocWait(context.Context, allocator.Stream, ...int64) ([]allocator.Buffer, error)
}

// buffer is one that the engine has.
type buffer struct {
	allocator.Buffer
	attempt *attempt // that it goes back to, or nil
	weight  bool     // its request named no stream
}

// call is one into the engine.
type call struct {
	thread  int
	attempt *attempt // nil if it does not wait
}

func newMemory(a *allocator.Allocator, scope *allocator.Scope, stream allocator.Stream) (*memory, error) {
	m := &memory{allocator: a, device: a.Device(), source: a, stream: stream, turn: make(chan struct{}, 1), live: map[cudaext.Ptr]buffer{}}
	m.destroyed, m.stopWaiting = context.WithCancel(context.Background())
	if scope != nil {
		m.source = scope
	}
	if stream == (allocator.Stream{}) {
		var err error
		if m.stream, err = a.NewStream(); err != nil {
			return nil, err
		}
		m.ownsStream = true
	} else if stream.Handle() == cudaext.PerThreadStream {
		return nil, fmt.Errorf("%w: the per-thread stream differs as runs change threads", allocator.ErrStream)
	} else if _, err := a.Alloc(0, stream); err != nil {
		return nil, err
	}
	if err := m.check(); err != nil {
		return nil, errors.Join(err, m.close())
	}
	return m, nil
}

// check fails if the scope is closed or the stream retired. The engine must not touch the
// weights or the handle then.
func (m *memory) check() error {
	_, err := m.source.Alloc(0, m.stream)
	return err
}

// call runs a call into the engine, as the attempt t or, with nil, as one that does not wait. The engine
// copies inputs before it chooses its device, so the context must be current. And its handles of cuBLAS
// and cuDNN take memory from the driver, which the cache may hold.
func (m *memory) call(t *attempt, f func() error) error {
	return failures.explain(m.allocator.RetryForeign(engineLacksMemory, func() error {
		return m.device.Do(func() error { // which stays on one thread
			defer m.begin(&call{syscall.Gettid(), t})()
			return f()
		})
	}))
}

func (m *memory) begin(c *call) (end func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls = append(m.calls, c)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.calls = slices.DeleteFunc(m.calls, func(other *call) bool { return other == c })
	}
}

// asking returns the attempt that the present request is for, or nil if it is for none or nothing tells.
func (m *memory) asking() *attempt {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.ContainsFunc(m.calls, func(c *call) bool { return c.attempt != nil }) {
		return nil
	}
	thread := syscall.Gettid()
	for _, c := range slices.Backward(m.calls) { // a pressure callback's run is inside another
		if c.thread == thread {
			return c.attempt
		}
	}
	m.threaded.Store(true)
	if len(m.calls) == 1 {
		return m.calls[0].attempt
	}
	return nil
}

// allocOn returns memory for work on the stream with this handle.
func (m *memory) allocOn(size int64, handle cudaext.Stream) (_ cudaext.Ptr, err error) {
	if handle != m.stream.Handle() {
		return 0, fmt.Errorf("%w: ONNX Runtime works on stream %#x, and not on the session's, %#x",
			allocator.ErrStream, uintptr(handle), uintptr(m.stream.Handle()))
	}
	b := buffer{attempt: m.asking()}
	if b.attempt != nil {
		b.Buffer, err = b.attempt.alloc(size)
	} else {
		b.Buffer, err = m.source.Alloc(size, m.stream)
		err = advise(err, "Session.RunContext")
	}
	return m.keep(b), err
}

// allocIdle returns memory for a request that names no stream. The engine may use it on the legacy
// stream and on the session's, which are not ordered. It comes from the legacy stream's cache, so
// that the weights of many sessions share segments.
func (m *memory) allocIdle(size int64) (cudaext.Ptr, error) {
	var legacy allocator.Stream
	buf, err := m.source.Alloc(size, legacy)
	if err != nil {
		return 0, advise(err, "")
	}
	if err := errors.Join(m.device.SynchronizeStream(legacy.Handle()), buf.RecordStream(m.stream)); err != nil {
		return 0, errors.Join(err, buf.Free())
	}
	return m.keep(buffer{Buffer: buf, weight: true}), nil
}

func (m *memory) keep(b buffer) cudaext.Ptr {
	if b.Len() > 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.live[b.Ptr()] = b
	}
	return b.Ptr()
}

// weights returns the sizes of what stays between runs.
func (m *memory) weights() (sizes []int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, b := range m.live {
		if b.weight {
			sizes = append(sizes, b.Len())
		}
	}
	slices.Sort(sizes)
	return sizes
}

func (m *memory) free(ptr cudaext.Ptr) error {
	m.mu.Lock()
	b, ok := m.live[ptr]
	delete(m.live, ptr)
	m.mu.Unlock()
	switch {
	case !ok:
		return fmt.Errorf("%w: ONNX Runtime freed %#x", allocator.ErrNotLive, uint64(ptr))
	case b.attempt != nil:
		return b.attempt.free(b.Buffer)
	}
	return release(b.Buffer)
}

// release frees buffers, unless closing their scope has.
func release(buffers ...allocator.Buffer) (all error) {
	for _, buf := range buffers {
		if err := buf.Free(); !errors.Is(err, allocator.ErrNotLive) {
			all = errors.Join(all, err)
		}
	}
	return all
}

func (m *memory) report(err error) {
	if err == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.freeErr == nil {
		m.freeErr = err
	}
}

func (m *memory) takeReport() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.freeErr
	m.freeErr = nil
	return err
}

// close is for after the engine's last call.
func (m *memory) close() error {
	err := m.takeReport()
	if m.ownsStream {
		err = errors.Join(err, m.stream.Retire())
	}
	return err
}
