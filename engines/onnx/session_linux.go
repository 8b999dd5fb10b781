package onnx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/cualloc/cualloc/allocator"
)

var errDestroyed = fmt.Errorf("%w: the session is destroyed", allocator.ErrClosed)

// Session is a model on the CUDA provider, in place of an [ort.DynamicAdvancedSession]. It is
// safe for any number of goroutines.
type Session struct {
	engine *ort.DynamicAdvancedSession
	memory *memory
	hook   hook

	mu        sync.Mutex
	runs      int
	destroyed bool
}

// NewSession loads a model whose weights, and whose inputs, intermediates and outputs on the
// device, come from the source, or from [allocator.Default] of GPU 0 if that is nil. Call
// [ort.InitializeEnvironment] first. The engine works in the primary context, so the allocator
// must be a default one, or on a device from cudaext.Open.
//
// Sessions are made one at a time, so a pressure callback must not make one. Other code must
// not make a CUDA session with "session.use_env_allocators" meanwhile.
func NewSession(from allocator.Source, config Config) (*Session, error) {
	s, err := newSession(from, config)
	return s, wrap("making a session", err)
}

func newSession(from allocator.Source, config Config) (_ *Session, err error) {
	if from == nil {
		if from, err = allocator.Default(0); err != nil {
			return nil, err
		}
	}
	a := from.Owner()
	switch {
	case a == nil:
		return nil, errors.New("the allocator is nil")
	case a.Device().Info().Simulated:
		return nil, fmt.Errorf("%w: ONNX Runtime cannot run on a simulated device", errors.ErrUnsupported)
	case from != a && config.Scope != nil:
		return nil, errors.New("a session on a pool or a scope cannot have Config.Scope too")
	case from != a:
		if config.Scope, _ = from.(*allocator.Scope); config.Scope == nil {
			config.Scope = from.Scope("")
		}
	}
	if err := config.check(); err != nil {
		return nil, err
	}
	options, err := ort.NewSessionOptions()
	if err != nil {
		return nil, err
	}
	defer options.Destroy() //nolint:errcheck // it fails only when repeated

	s := &Session{}
	if s.memory, err = newMemory(a, config.Scope, config.Stream); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.release())
		}
	}()
	if err := s.memory.device.Do(func() error { return config.apply(options, s.memory) }); err != nil {
		return nil, err
	}
	if s.hook, err = openHook(s.memory); err != nil {
		return nil, err
	}
	err = s.memory.call(nil, func() error {
		return s.hook.registered(func() (err error) {
			s.engine, err = config.open(options)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Run computes outputs from inputs, which are in the host's memory. An output that is nil is
// made, and the caller must destroy it.
//
// If memory runs out, the error wraps an [*allocator.OOMError] and the session stays usable.
// [Session.RunContext] waits instead.
// A panic in one of the allocator's callbacks becomes an error too, with its stack.
func (s *Session) Run(inputs, outputs []ort.Value) error {
	return s.RunWithOptions(inputs, outputs, nil)
}

// RunWithOptions is [Session.Run] with options, which may be nil.
func (s *Session) RunWithOptions(inputs, outputs []ort.Value, options *ort.RunOptions) error {
	return s.run(inputs, func() error {
		return s.memory.call(nil, func() error { return s.engine.RunWithOptions(inputs, outputs, options) })
	})
}

// RunContext is [Session.Run], but waits for room under the scope's quota and on the device, in
// the queue of [allocator.Allocator.AllocWait]. A run that finds none gives back all that it has,
// waits, and starts again; that counts as no failure. It returns an [*allocator.OOMError] without
// waiting if the run and the session's weights exceed a quota or the allocator's limit.
//
// Once ctx ends, the run stops waiting or stops at its next allocation, and the error wraps that of ctx.
func (s *Session) RunContext(ctx context.Context, inputs, outputs []ort.Value) error {
	return s.RunContextWithOptions(ctx, inputs, outputs, nil)
}

// RunContextWithOptions is [Session.RunContext] with options, which may be nil.
func (s *Session) RunContextWithOptions(ctx context.Context, inputs, outputs []ort.Value, options *ort.RunOptions) error {
	return s.run(inputs, func() error {
		if ctx == nil {
			return errors.New("the context is nil")
		}
		return s.memory.callWithRoom(ctx, func() error { return s.engine.RunWithOptions(inputs, outputs, options) })
	})
}

func (s *Session) run(inputs []ort.Value, call func() error) (err error) {
	defer func() { err = wrap("running", err) }()
	if i := slices.Index(inputs, nil); i >= 0 {
		return fmt.Errorf("input %d is nil", i)
	}
	if !s.enter() {
		return errDestroyed
	}
	defer func() { err = errors.Join(err, s.leave()) }()
	if err := s.memory.check(); err != nil {
		return err
	}
	return errors.Join(call(), s.memory.takeReport())
}

func (s *Session) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.destroyed {
		s.runs++
	}
	return !s.destroyed
}

func (s *Session) leave() error {
	s.mu.Lock()
	s.runs--
	last := s.destroyed && s.runs == 0
	s.mu.Unlock()
	if !last {
		return nil
	}
	return s.release()
}

// Destroy frees the session's memory, and makes later runs and those that wait for room fail with
// [allocator.ErrClosed]. It does not wait for runs in progress: the last of them frees the memory.
// So a pressure callback may call it. Calling it again does nothing.
func (s *Session) Destroy() error {
	if !s.enter() {
		return nil
	}
	s.mu.Lock()
	s.destroyed = true
	s.mu.Unlock()
	s.memory.stopWaiting()
	return wrap("destroying a session", s.leave())
}

// release also serves a session that is half made.
func (s *Session) release() (err error) {
	if s.engine != nil {
		err = s.memory.device.Do(s.engine.Destroy)
	}
	s.hook.close()
	return errors.Join(err, s.memory.close())
}

func wrap(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("onnx: %s: %w", doing, err)
}
