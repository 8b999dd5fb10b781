package heap

import "errors"

// Overflow decides when requests go to the host's memory. No hit looks there, so a request
// reaches it only after the device has refused. No lock is held.
type Overflow interface {
	// SkipSync reports whether r would overflow even after a wait for the device.
	SkipSync(r *Request) bool
	// Serve may call [Heap.ServeOnHost]. Otherwise it returns [ErrNoRoom].
	Serve(r *Request) error
	// DeviceServed follows the miss of an Alloc that did not overflow.
	DeviceServed()
}

func (h *Heap) overflow(r *Request) error {
	err := h.owner.Overflow.Serve(r)
	if noRoom(err) && r.SkippedSync { // no request fails on an estimate
		r.SkippedSync = false
		return h.RunSteps(r, Plan{Wait: Blocking})
	}
	return err
}

// mayOverflow reports whether r, which arena would serve, may overflow if the settings allow.
// During a capture the device's idle memory is out of reach, so recovery has not really
// failed. It needs mu.
func (h *Heap) mayOverflow(r *Request, arena *Arena) bool {
	if scope := r.Spec.Scope; scope != nil && scope.OnDevice {
		return false
	}
	return r.Spec.IsBuffer() && r.Spec.Call == PlainCall && arena == h.main && !h.capturing() && !h.info.Integrated
}

// MayOverflow reports whether r may, if the settings allow.
func (v View) MayOverflow(r *Request) bool { return v.h.mayOverflow(r, v.h.arenaOf(r.Spec.Scope)) }

func (h *Heap) onlyHostCouldHold(r *Request) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ledger.Overflow().Allocations.Added > 0 && r.Size <= h.Settings().HostOverflow
}

// ServeOnHost runs the steps of the policy that f makes, whose memory is the host's.
func (h *Heap) ServeOnHost(r *Request, f *Factory) error {
	err := h.openHostArena(f)
	if errors.Is(err, errors.ErrUnsupported) {
		r.HostRefusal = errors.Unwrap(err)
		return ErrNoRoom
	}
	if err != nil {
		return err
	}
	r.toHost = true
	defer func() { r.toHost = false }()
	return h.RunSteps(r, Plan{Wait: Blocking})
}

func (h *Heap) openHostArena(f *Factory) error {
	h.growth.Lock()
	defer h.growth.Unlock()
	policy, err := h.policyFrom(f)
	if err != nil {
		return wrap(err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.host == nil {
		h.host = h.newArena(policy)
	}
	if o := h.ledger.Overflow(); o.ActiveBytes.Current > o.AllocatedBytes.Current {
		return h.poll()
	}
	return nil
}

// ReleaseHost gives the host, whose arena exists, its idle memory back, and reports whether it was free to try.
func (h *Heap) ReleaseHost() bool {
	tried, _ := h.releaseIf(func(View) bool { return true }, func() error {
		return h.host.Policy.Release([]*Arena{h.host}, All) // if that fails, a later miss tries again
	})
	return tried
}
