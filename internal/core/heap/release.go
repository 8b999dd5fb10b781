package heap

import (
	"errors"
	"math"
	"slices"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/order"
)

// nothing is what a release keeps that is to give back all idle memory.
const nothing = -1

const errCaptureImplicit cudaext.Result = 906

// EmptyCache waits for pending frees and gives the driver all idle memory.
func (h *Heap) EmptyCache() error {
	h.waits.Lock()
	h.lockAndEmit(Event{Op: Emptying})
	err := h.empty()
	h.waits.Unlock()
	return h.checkIfDebugging(wrap(err))
}

// empty needs waits.
func (h *Heap) empty() error {
	err := h.release(nothing, true)
	h.mu.Lock()
	h.ledger.Count(ledger.SyncAllStreams, 1)
	h.ledger.Compact()
	h.mu.Unlock()
	return errors.Join(err, h.retryCleanUps(math.MaxInt))
}

// Trim releases idle memory until at most keep bytes are reserved, or none is idle.
func (h *Heap) Trim(keep int64) error {
	if keep < 0 {
		return errorf(ErrSize, "cannot keep %d bytes, which is negative", keep)
	}
	h.lockAndEmit(Event{Op: Trimming, Bytes: keep})
	return h.checkIfDebugging(h.releaseTo(keep))
}

// EmptyCacheIf gives the driver all idle memory if due says so, and reports whether it tried.
// It neither queues behind another's wait nor puts anything off.
func (h *Heap) EmptyCacheIf(due func(View) bool) (tried bool, err error) {
	return h.releaseIf(due, func() error {
		h.lockAndEmit(Event{Op: Emptying})
		return h.release(nothing, true)
	})
}

func (h *Heap) releaseIf(due func(View) bool, release func() error) (tried bool, err error) {
	if !h.waits.tryLock() {
		return false, nil
	}
	defer h.waits.Unlock()
	h.Read(func(v View) {
		h.catchUp()
		tried = due(v) && !h.askAll()
	})
	if !tried {
		return false, nil
	}
	if h.legacyBlocked() {
		return false, nil
	}
	defer h.calls.Unrelax(h.calls.Relax())
	return true, wrap(release())
}

// releaseTo is release for the allocator's own reasons, so no event or counter shows it.
func (h *Heap) releaseTo(keep int64) error {
	if _, reserved := h.Bytes(); reserved <= keep {
		return nil
	}
	h.waits.Lock()
	defer h.waits.Unlock()
	return wrap(h.release(keep, keep == nothing))
}

// release has every policy give back idle memory, until at most keep bytes are reserved. During a
// capture it only notes that this is due. It needs waits.
func (h *Heap) release(keep int64, hostToo bool) error {
	h.assertWaitsHeld()
	defer h.calls.Unrelax(h.calls.Relax())
	h.mu.Lock()
	h.catchUp()
	if h.askAll() {
		h.putOff = min(h.putOff, keep)
		h.mu.Unlock()
		return nil
	}
	if keep <= h.putOff {
		h.putOff = ledger.Unset
	}
	h.pollLeases(math.MaxInt)
	policies, arenas, strays := h.policies, h.View().Arenas(), h.strayBytes > 0
	h.mu.Unlock()
	if strays { // pages that the driver failed to take back
		if err := h.retryCleanUps(math.MaxInt); err != nil {
			return err
		}
	}
	for _, p := range policies {
		bytes := All
		if _, reserved := h.Bytes(); keep != nothing {
			bytes = reserved - keep
		}
		if bytes <= 0 || p.Traits().OnHost && !hostToo {
			continue
		}
		if err := p.Release(arenas, bytes); err != nil {
			return err
		}
	}
	if keep == nothing {
		h.Read(func(View) { h.unreleasable, h.releasedAt = h.releasable(), h.ledger.Serial() })
	}
	return nil
}

// releasePutOff is for a capture that ended unnoticed. It needs waits.
func (h *Heap) releasePutOff(*Request) (bool, error) {
	h.mu.Lock()
	keep := h.putOff
	h.mu.Unlock()
	return false, h.release(keep, keep == nothing)
}

// releaseFor is a release that counts one retry for each request. It keeps the host's
// memory, which r may be about to need.
func (h *Heap) releaseFor(r *Request) error {
	err := h.release(nothing, false)
	if err == nil {
		err = h.fallBack(r)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil && !r.retried {
		r.retried = true
		h.ledger.Count(ledger.Retries, 1)
		h.ledger.Count(ledger.SyncAllStreams, 1)
	}
	return err
}

// idle returns the reserved bytes that are neither active nor a graph's, and the part of them that
// a release could give back at most, without a wait for pending frees. It needs mu.
func (h *Heap) idle() (idle, releasable int64) {
	n := h.ledger.Figures()
	graphs, split := h.graphBytes()
	idle = n.Reserved - n.Active - graphs[ledger.Small] - graphs[ledger.Large]
	return idle, idle - (n.Split - split)
}

func (h *Heap) releasable() int64 {
	_, bytes := h.idle()
	return bytes
}

// trimDue reports whether more is reserved than a lowered limit allows, and some of it
// has become idle since the last release. It needs mu.
func (h *Heap) trimDue() bool {
	return h.ledger.OverLimit() && !h.capturing() && h.releasable() >= h.unreleasable+ledger.Granule
}

// waitForPending waits until every block now behind an event is free. It needs waits.
func (h *Heap) waitForPending() error {
	h.assertWaitsHeld()
	h.mu.Lock()
	waits := h.fences.Waits()
	h.mu.Unlock()
	if slices.ContainsFunc(waits, order.Wait[*Block].ForDevice) {
		return h.waitForDevice()
	}
	for _, wait := range waits {
		if err := wait.Run(&h.device); err != nil {
			return Failed("waiting for pending frees", err)
		}
		h.mu.Lock()
		wait.Done()
		h.mu.Unlock()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.fences.Poll()
}

// waitForDevice is waitForPending with one wait for all work. It needs waits.
func (h *Heap) waitForDevice() error {
	h.assertWaitsHeld()
	h.mu.Lock()
	waits := h.fences.Waits()
	h.mu.Unlock()
	if err := h.device.Synchronize(); err != nil {
		return Failed("waiting for the device", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, wait := range waits {
		wait.Done()
	}
	return h.fences.Poll()
}
