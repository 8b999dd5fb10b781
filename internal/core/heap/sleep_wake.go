package heap

import (
	"context"
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

// errLookAgain takes a Wake out of the queue: another has woken the pool, or it needs less.
var errLookAgain = errors.New("the pool has changed")

// Wake gives the scope's pool its memory back. wait must serve an allocation as AllocWait does.
func (s *Scope) Wake(ctx context.Context, wait func(Spec) error) error {
	h, a := s.heap, s.Arena
	for served, late := false, ctx.Err(); ; {
		h.lock()
		awake, asleep, shrunk, version := a.Awake(), a.Asleep(), a.shrunk, a.version
		h.mu.Unlock()
		var err error
		switch {
		case awake:
			return h.checkIfDebugging(nil)
		case late != nil:
			return fmt.Errorf("cualloc: pool %q is not awake, since the context had ended before the call: %w", a.Name, late)
		case !h.waits.tryLock() && !h.waits.lockUnless(ctx.Done()): // so take no memory while another holds up the copy
			if served {
				go h.undoWake(a)
			}
			return fmt.Errorf("cualloc: pool %q is not awake, since another call, such as a Sleep, still waits for the device: %w", a.Name, ctx.Err())
		case !asleep: // it has its memory, or another's Sleep was under way
			err = h.copyBack(a)
			h.waits.Unlock()
		case shrunk:
			err = h.releaseSleeper(a)
			h.waits.Unlock()
		default:
			h.waits.Unlock()
			spec := Spec{Size: a.Policy.(Remapper).Missing(a), Stream: h.legacy, Scope: s, goal: wake{version: version}}
			err = ErrNoRoom
			if spec.Size == 0 { // it needs no pages, and so no place in the queue unless mapping is refused
				spec.Size = 1
				err = h.RunSteps(&Request{Spec: spec}, Plan{FirstStep: true})
			}
			if noRoom(err) {
				err = wait(spec)
			}
			served = err == nil
			if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
				return h.explainLateWake(a, spec.Size, err)
			}
		}
		if err != nil && !errors.Is(err, errLookAgain) {
			return err
		}
	}
}

// explainLateWake says what a Wake of so many bytes was waiting for when its context ended.
func (h *Heap) explainLateWake(a *Arena, size int64, err error) error {
	why := "it waited behind other calls, or for idle memory to come free"
	if o, failure := h.Headroom(); failure == nil && o.Available < size {
		why = fmt.Sprintf("it needs %s, and live buffers, limits and the %s that others hold leave %s",
			units.Format(size), units.Format(o.WithoutOthers-o.Available), units.Format(max(o.Available, 0)))
	}
	return fmt.Errorf("cualloc: pool %q stays asleep: %s: %w", a.Name, why, err)
}

// needsChanged needs mu.
func (a *Arena) needsChanged() {
	a.version++
	a.waiters.wake()
}

// releaseSleeper drops the pages of the buffers that were freed, which need no waking. It
// needs waits.
func (h *Heap) releaseSleeper(a *Arena) error {
	h.mu.Lock()
	err := h.checkWake(a, a.version)
	a.shrunk = a.shrunk && err != nil
	h.mu.Unlock()
	if err != nil {
		return err
	}
	err = a.Policy.Release([]*Arena{a}, All)
	h.mu.Lock()
	defer h.mu.Unlock()
	a.shrunk = a.shrunk || err != nil
	a.needsChanged()
	return wrap(err)
}

// copyBack finishes a Wake. After a failure it gives the memory back. It needs waits.
func (h *Heap) copyBack(a *Arena) error {
	defer h.calls.Unrelax(h.calls.Relax())
	err := h.restoreBytes(a)
	if err == nil {
		return nil
	}
	return Failed(fmt.Sprintf("cualloc: pool %q stays asleep", a.Name), errors.Join(err, h.sleepAgain(a)))
}

// undoWake gives back the memory of a Wake that gave up before its copy, unless another has finished it.
// If that cannot be done, the next Wake or Sleep goes on from there.
func (h *Heap) undoWake(a *Arena) {
	h.waits.Lock()
	defer h.waits.Unlock()
	var due bool
	h.Read(func(View) { due = a.halfAwake() && !h.closed && !h.askAll() })
	if due {
		defer h.calls.Unrelax(h.calls.Relax())
		_ = h.sleepAgain(a)
		h.Read(func(View) { h.changed() })
	}
}

// sleepAgain is for a pool that has its memory but not its bytes. It needs waits.
func (h *Heap) sleepAgain(a *Arena) error {
	err := h.waitForDevice()
	if err == nil {
		_, err = a.Policy.(Remapper).Sleep(a)
	}
	return err
}

// restoreBytes copies the saved bytes into a pool that has its memory, and wakes it. It needs waits.
func (h *Heap) restoreBytes(a *Arena) error {
	h.assertWaitsHeld()
	h.mu.Lock()
	if !a.halfAwake() {
		h.mu.Unlock()
		return nil
	}
	all := a.holdSaved()
	h.mu.Unlock()
	defer letGo(all) // after the lock, and before the caller sees the pool awake
	if err := h.copyEach(all, func(p cudaext.Ptr, bytes []byte) error { return h.device.CopyToDevice(p, bytes, 0) }); err != nil {
		return Failed("copying to the device", err)
	}
	if len(all) > 0 { // the pool's own streams are not ordered with the copies
		if err := h.device.SynchronizeStream(0); err != nil {
			return Failed("waiting for the copies", err)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.emit(Event{Op: Woke, Arena: a})
	h.ledger.Count(ledger.Wakes, 1)
	h.wakeUp(a)
	return nil
}

// halfAwake reports whether the pool has its memory but not its bytes.
func (a *Arena) halfAwake() bool { return a.suspended && !a.Asleep() }

// halfAwake returns such a pool, or nil. It needs waits.
func (h *Heap) halfAwake() *Arena {
	h.mu.Lock()
	defer h.mu.Unlock()
	for a := range h.arenas {
		if a.halfAwake() {
			return a
		}
	}
	return nil
}

// checkWake needs mu.
func (h *Heap) checkWake(a *Arena, version uint64) error {
	switch {
	case h.closed:
		return ErrHeapClosed
	case h.capturing():
		return errorf(ErrCapture, "waking pool %q would wait for the device", a.Name)
	case version != a.version:
		return errLookAgain
	}
	return nil
}
