package heap

import (
	"errors"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// Remains is what [Heap.Close] could not give back.
type Remains struct {
	Live    holders.Amount
	Holders []holders.Summary
	Graphs  int   // pools with a graph's memory
	Leased  int64 // bytes that other processes have open
	Err     error
}

// Close refuses further requests and gives back all that it can. The rest follows when
// the last buffer is freed and the last graph's pool closed.
func (h *Heap) Close() (left Remains) {
	h.waits.Lock()
	defer h.waits.Unlock()
	h.growth.Lock()
	h.mu.Lock()
	h.catchUp()
	h.closed = true
	h.refresh()
	left = Remains{Live: h.ledger.Live(), Holders: holders.Summarize(h.holdings()), Graphs: len(h.graphs)}
	for g := range h.growables {
		if g.body == nil { // it still holds addresses
			left.Live.Buffers++
		}
	}
	for a := range h.arenas {
		if a.Asleep() { // for good, and the Go collector would never free its copies
			h.keepSaved(a, func(blocks.Addr) bool { return false })
		}
	}
	var ours []*Stream
	if h.drained() {
		ours = slices.DeleteFunc(slices.Clone(h.open), func(s *Stream) bool { return !s.created })
	}
	h.mu.Unlock()
	h.growth.Unlock()

	for _, s := range ours {
		_, err := h.retire(s)
		left.Err = errors.Join(left.Err, err)
	}
	left.Err = errors.Join(left.Err, wrap(errors.Join(h.empty(), h.destroyEvents())))
	left.Leased = h.Usage().Leased
	return left
}

// drained needs mu.
func (h *Heap) drained() bool {
	return h.ledger.Live().Buffers == 0 && len(h.graphs)+len(h.growables) == 0
}

// finishClosing completes a Close that live buffers or graphs held up.
func (h *Heap) finishClosing() error {
	h.mu.Lock()
	if h.closed {
		h.catchUp()
	}
	due := h.closed && h.drained()
	h.mu.Unlock()
	if !due {
		return nil
	}
	return h.Close().Err
}

// destroyEvents needs waits, so that nobody is waiting for one of them.
func (h *Heap) destroyEvents() error {
	h.assertWaitsHeld()
	h.mu.Lock()
	events := h.fences.TakeSpares()
	h.mu.Unlock()
	left, err := h.device.DestroyEvents(events)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fences.AddSpare(left...)
	return err
}

// retryCleanUps needs waits or growth, so that no capture begins meanwhile.
func (h *Heap) retryCleanUps(most int) (err error) {
	var due []func() error
	h.mu.Lock()
	if !h.capturing() {
		most = min(most, len(h.cleanUps))
		due, h.cleanUps = h.cleanUps[:most], h.cleanUps[most:]
	}
	h.mu.Unlock()
	for _, f := range due {
		err = errors.Join(err, h.cleanUp(f))
	}
	return err
}

// cleanUp runs f, and keeps it for another try if it fails.
func (h *Heap) cleanUp(f func() error) error {
	err := f()
	if err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.cleanUps = append(h.cleanUps, f)
	}
	return err
}
