package heap

import "errors"

// Guards is debug mode. It is called as in [Heap.Exclusively].
type Guards interface {
	// Write prepares a new buffer, which its scope may have freed by now.
	Write(Handle) error
	// Check looks at a live buffer that is about to be freed.
	Check(Handle) error
}

// Exclusively runs f under waits and growth. So every created stream's handle stays valid, no
// declared capture begins or ends, and in debug mode every buffer stays live.
func (h *Heap) Exclusively(f func() error) error {
	h.waits.Lock()
	defer h.waits.Unlock()
	h.growth.Lock()
	defer h.growth.Unlock()
	defer h.calls.Unrelax(h.calls.Relax())
	h.Read(func(View) { h.askAll() })
	return f()
}

// checkIfDebugging adds the internal check to the result of a call, in debug mode.
func (h *Heap) checkIfDebugging(err error) error {
	if !h.debug {
		return err
	}
	if failure := h.Check(); failure != nil {
		return errors.Join(err, failure)
	}
	return err
}

// Prepare gives a new buffer its guards, in debug mode. If that fails, it frees the buffer.
func (h *Heap) Prepare(x Handle) (Handle, error) {
	if !h.debug || x.block == nil {
		return x, nil
	}
	err := h.checkIfDebugging(h.Exclusively(func() error { return h.owner.Guards.Write(x) }))
	if err != nil {
		h.Discard(x)
		return Handle{}, errors.Join(err, h.afterFrees())
	}
	return x, nil
}

// NoteLegacyUse is RecordStream of the legacy stream, for use within [Heap.Exclusively].
func (h *Heap) NoteLegacyUse(x Handle) {
	h.Read(func(View) { _, _ = h.addUse(x.real(), h.legacy, true) }) // it fails only if x is freed already
}

// freeGuarded is freeIfLive that first checks the guards, in debug mode.
func (h *Heap) freeGuarded(x Handle) (freed bool, err error) {
	if !h.debug {
		return h.freeIfLive(x)
	}
	damage := h.Exclusively(func() (damage error) {
		h.Read(func(View) { err = x.checkFreeable() })
		if err == nil {
			damage = h.owner.Guards.Check(x)
			freed, err = h.freeIfLive(x)
		}
		return damage
	})
	return freed, errors.Join(damage, err)
}
