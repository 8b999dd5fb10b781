package cudaext

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Go memory reaches the driver as uintptr(unsafe.Pointer(&x)), written directly
// in the arguments of a function marked go:uintptrescapes, which moves x to the
// heap and keeps it alive. Those functions allocate, so the frequent calls have the
// driver write to a frame instead.

// frame is the heap memory that a call needs, pooled so that it allocates none.
type frame struct {
	args   [16]uintptr
	pushed bool

	// The driver writes these.
	context Context
	capture captureInfo
	mode    int32
}

var frames = sync.Pool{New: func() any { return new(frame) }}

// result calls the function. No argument may point to Go memory that could move or die.
func (s *symbol) result(args ...uintptr) Result {
	switch {
	case s.addr == 0:
		return ErrNotSupported
	case len(args) <= registerArgs:
		return jump(s.addr, args)
	}
	f := frames.Get().(*frame) // or args would escape
	defer frames.Put(f)
	return Result(int32(callC(s.addr, f.args[:copy(f.args[:], args)])))
}

func (s *symbol) run(args ...uintptr) error { return s.wrap(s.result(args...)) }

func (f *frame) contextOut() uintptr { return uintptr(unsafe.Pointer(&f.context)) }

func (s *symbol) wrap(r Result) error {
	if r == success {
		return nil
	}
	return s.failure(r)
}

// failure is apart so that wrap is inlined.
//
//go:noinline
func (s *symbol) failure(r Result) error { return fmt.Errorf("%s: %w", s.name, r) }

// call calls a function that needs no context.
//
//go:uintptrescapes
func (s *symbol) call(args ...uintptr) error { return s.run(args...) }

// call calls fn in the device's context, with arguments that may be Go pointers.
//
//go:uintptrescapes
func (d *gpu) call(fn *symbol, args ...uintptr) error { return d.run(fn, args...) }

// run calls fn in the device's context, with handles and numbers only.
func (d *gpu) run(fn *symbol, args ...uintptr) error {
	r, err := d.result(fn, args...)
	if err != nil {
		return err
	}
	return fn.wrap(r)
}

// result is run that tells what fn returned from a failure to call it.
func (d *gpu) result(fn *symbol, args ...uintptr) (Result, error) {
	if len(args) > registerArgs || fn.addr == 0 {
		f, err := d.enter()
		if err != nil {
			return 0, err
		}
		defer d.leave(f)
		return fn.result(args...), nil
	}
	if !d.hold() {
		return 0, errClosed
	}
	last, r := jumpInContext(d.context, fn, args)
	_ = d.drop()
	if last != fn {
		return 0, last.failure(r)
	}
	return r, nil
}

// runOnHandles calls a function whose handles name their context. NVIDIA's driver then needs
// none to be current, which saves three foreign calls of four. It does not promise that, so
// once pushing the context has cured a refusal, it is always pushed.
func (d *gpu) runOnHandles(needsContext *atomic.Bool, fn *symbol, a0, a1, a2, a3 uintptr) (Result, error) {
	refusal := success
	if !needsContext.Load() {
		if !d.hold() {
			return 0, errClosed
		}
		refusal = fn.result4(a0, a1, a2, a3)
		_ = d.drop()
		if refusal != ErrInvalidContext && refusal != ErrInvalidHandle { // the second: another is current
			return refusal, nil
		}
	}
	r, err := d.result(fn, a0, a1, a2, a3, 0, 0)
	if err == nil && refusal != success && r != refusal {
		needsContext.Store(true)
	}
	return r, err
}

// enter locks the thread and makes the device's context current until leave.
func (d *gpu) enter() (*frame, error) {
	if !d.hold() {
		return nil, errClosed
	}
	runtime.LockOSThread()
	f := frames.Get().(*frame)
	f.pushed = false
	err := cuCtxGetCurrent.run(f.contextOut())
	if err == nil && f.context != d.context {
		err = cuCtxPushCurrent.run(uintptr(d.context))
		f.pushed = err == nil
	}
	if err != nil {
		d.leave(f)
		return nil, err
	}
	return f, nil
}

// leave reports nothing, because the call before it has taken effect: an error
// would make its caller lose what it allocated. Popping what we pushed fails
// only when the driver is shutting down, which the next call reports.
func (d *gpu) leave(f *frame) {
	if f.pushed {
		_ = cuCtxPopCurrent.result(f.contextOut())
	}
	frames.Put(f)
	runtime.UnlockOSThread()
	_ = d.drop()
}

var errNoFunction = fmt.Errorf("no function to run: %w", ErrInvalidValue)

// Do always pushes, so that the pop also undoes a cuCtxSetCurrent by f.
func (d *gpu) Do(f func() error) (err error) {
	if f == nil {
		return errNoFunction
	}
	if !d.hold() {
		return errClosed
	}
	runtime.LockOSThread()
	defer func() {
		runtime.UnlockOSThread()
		_ = d.drop()
	}()
	if err := cuCtxPushCurrent.call(uintptr(d.context)); err != nil {
		return err
	}
	defer func() {
		var popped Context
		if popErr := cuCtxPopCurrent.call(uintptr(unsafe.Pointer(&popped))); err == nil {
			err = popErr
		}
	}()
	return f()
}

// within is Do for an f that makes or destroys something. Like leave, it reports
// no failure to pop, which would hide that f took effect.
func (d *gpu) within(f func() error) error {
	succeeded := false
	err := d.Do(func() error {
		err := f()
		succeeded = err == nil
		return err
	})
	if succeeded {
		return nil
	}
	return err
}
