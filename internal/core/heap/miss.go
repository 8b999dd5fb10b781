package heap

import (
	"errors"
	"slices"

	"github.com/cualloc/cualloc/internal/core/ledger"
)

// Miss serves a request that missed the cache or that a quota refused, or says why it cannot.
// [Heap.Prepare] or [Heap.Discard] must follow for the buffer.
func (h *Heap) Miss(r *Request) error {
	err := h.findRoom(r)
	if over := Refusal(err); over != nil && h.CollectFor(over) {
		err = h.findRoom(r)
	}
	over := Refusal(err)
	if over == nil {
		return err
	}
	if r.Spec.Call != WaitCall { // whose waiter says so itself
		h.lockAndDeny(OverQuota, r.Spec)
	}
	return h.owner.Refuse(over)
}

// findRoom runs the policy's steps, then has live buffers freed, and then turns to the host.
func (h *Heap) findRoom(r *Request) error {
	err := h.tryAllSteps(r)
	if noRoom(err) && h.couldFit(r) && h.releaseNeighbours() {
		r.AddTried("release the caches of other allocators")
		err = h.tryAllSteps(r)
	}
	// If the device is too small, the program need not give up its caches.
	couldFit := noRoom(err) && h.couldFit(r)
	if couldFit {
		err = h.callCallbacks(r)
	}
	if couldFit && noRoom(err) {
		err = h.collect(r)
	}
	if noRoom(err) {
		err = h.overflow(r)
	}
	// For a request that only the host can hold, the program's buffers there may be in the way.
	if !couldFit && noRoom(err) && h.onlyHostCouldHold(r) {
		if h.FreeLive(r.Size) {
			err = h.overflow(r)
		}
	}
	if noRoom(err) {
		return h.Fail(r)
	}
	return err
}

func noRoom(err error) bool { return errors.Is(err, ErrNoRoom) }

// Fail returns the out-of-memory error for a request, or nil if the cache serves it after all.
func (h *Heap) Fail(r *Request) error { return h.owner.Fail(r) }

// Plan is how far the steps of a miss go, and how they wait.
type Plan struct {
	// Wait runs whatever may wait for the device, or behind a goroutine that does. If it is
	// nil, all that is left out, and nothing is released.
	Wait Wait
	// FirstStep stops after the policy's first step, which asks the driver.
	FirstStep bool
	// SkipSync leaves out the policy's waits, but not those of the heap's upkeep.
	SkipSync bool
}

// upkeepSteps come before those of any policy.
func (h *Heap) upkeepSteps() []Step {
	locked := func(due func() bool) func(*Request) bool {
		return func(*Request) bool {
			h.mu.Lock()
			defer h.mu.Unlock()
			return due()
		}
	}
	return []Step{
		{Due: locked(h.trimDue), MakeRoom: func(*Request) (bool, error) { return false, h.release(nothing, true) }},
		{Due: locked(func() bool { return h.putOff != ledger.Unset }), MakeRoom: h.releasePutOff},
		{Due: locked(h.reclaimDue), MakeRoom: func(*Request) (bool, error) { return false, h.reclaim() }},
	}
}

// errPolicyChanged starts the steps again, after the change to pages, or when a capture of the
// request's stream began or ended between two of them.
var errPolicyChanged = errors.New("the request belongs to another policy now")

// RunSteps runs the steps of a miss until one serves the request, or returns [ErrNoRoom]. It is
// the only runner: Alloc, TryAlloc, AllocWait, Resize and Wake differ in their plan.
func (h *Heap) RunSteps(r *Request, plan Plan) error {
	defer h.announce(r)
	t := h.newTurn(plan.Wait)
	defer t.end()
	err := errPolicyChanged
	for errors.Is(err, errPolicyChanged) && h.stillValid(r) {
		err = h.runSteps(r, plan, t)
	}
	switch {
	case r.Done():
		return r.invalid
	case err == nil:
		return ErrNoRoom
	}
	return err
}

func (h *Heap) stillValid(r *Request) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.catchUp()
	r.invalid = nil
	if r.Spec.Stream.heap == h {
		r.invalid = h.ask(r.Spec.Stream)
	}
	return r.invalid == nil && h.locate(r)
}

func (h *Heap) runSteps(r *Request, plan Plan, t *turn) error {
	if err := t.yield(); err != nil {
		return err
	}
	policy := r.Cache.Policy
	steps, first := slices.Concat(h.upkeep, policy.Steps(), []Step{{Grow: h.lastResort}}), len(h.upkeep)
	if plan.FirstStep {
		steps = steps[:first+1]
	}
	for i, step := range steps {
		var madeRoom bool
		if plan.Wait != nil && (i < first || !plan.SkipSync) && step.due(r) && !h.isCapturing() {
			queued, err := t.take(true)
			if queued && err == nil { // the one before us may have made room for both
				err = h.grow(r, policy, steps[first], true)
			}
			if err != nil || r.Done() {
				return err
			}
			r.AddTried(step.Name)
			madeRoom, err = t.makeRoom(func() (bool, error) { return step.MakeRoom(r) })
			if err != nil {
				return err
			}
		}
		if madeRoom || i == first || step.MakeRoom == nil {
			// Before the first step, others may have freed or grown since the cache was searched.
			if err := h.grow(r, policy, step, i == first); err != nil || r.Done() {
				return err
			}
		}
	}
	return nil
}

// grow runs the part of a policy's step that does not wait.
func (h *Heap) grow(r *Request, policy Policy, step Step, searchFirst bool) error {
	h.growth.Lock()
	defer h.growth.Unlock()
	defer h.calls.Unrelax(h.calls.Relax())
	if g, _ := r.Spec.Growth(); g != nil {
		if err := h.takeBackTail(g); err != nil {
			return wrap(err)
		}
	}
	h.mu.Lock()
	if !r.missed {
		r.missed = true
		h.ledger.Count(ledger.Misses, 1)
	}
	valid := h.locate(r)
	if valid && searchFirst {
		r.Spec.goal.search(h, r)
	}
	h.mu.Unlock()
	switch {
	case r.Done():
		return nil
	case r.Cache.Policy != policy:
		return errPolicyChanged
	}
	r.AddTried(step.Name)
	h.owner.Observer.BeforeGrowth()
	if err := h.measureCard(r); err != nil {
		return wrap(err)
	}
	if h.crowded(r) {
		if err := h.changeToPages(); err != nil {
			return wrap(err)
		}
		if h.fallback.pages != nil {
			return errPolicyChanged
		}
	}
	return wrap(step.Grow(r))
}
