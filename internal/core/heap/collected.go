package heap

import (
	"errors"

	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/pressure"
)

// Keeper is the object whose life a collected buffer shares. The handles that it gives point into it,
// and so keep it reachable.
type Keeper struct {
	proxy Block // whose note leads to the real one
	note  ledger.Note
}

// Hold returns a handle of the same buffer that keeps k reachable.
func (k *Keeper) Hold(x Handle) Handle {
	k.note.Block, k.proxy.Data.Note = x.block, &k.note
	heapOf(x.block).ledger.Assign(&k.proxy, nil)
	return Handle{&k.proxy, x.serial | proxyBit, x.Ptr, x.Size}
}

// real returns the handle that a keeper's stands for, and any other as it is.
func (x Handle) real() Handle {
	if x.serial&proxyBit != 0 {
		x.block, x.serial = x.block.Data.Note.Block, x.serial&^proxyBit
	}
	return x
}

// MarkCollected hands the buffer to the Go collector. reachable reports whether the
// program can still use it.
func (x Handle) MarkCollected(reachable func() bool) error {
	return x.update(func(h *Heap, b *Block) error {
		if err := x.checkFreeable(); err != nil {
			return err
		}
		if b.Data.Flags&(ledger.Collected|ledger.Kept) != 0 {
			return errorf(ErrForeign, "%v are the collector's already, or another library's", x)
		}
		rebook(b, func() { b.Data.Flags |= ledger.Collected })
		h.collected[b] = reachable
		return nil
	})
}

// FreeDropped frees a collected buffer that has become unreachable, unless its scope or
// another caller came first.
func (x Handle) FreeDropped() {
	h := heapOf(x.block)
	h.mu.Lock()
	kept := !x.live() || x.block.Data.Flags&ledger.Collected == 0
	if !kept && h.collected[x.block] != nil {
		h.collected[x.block] = nil
		h.ledger.Count(ledger.DroppedBytes, x.block.Size())
	}
	h.mu.Unlock()
	if kept {
		return
	}
	// Even a second caller goes on, since it must not return before the memory is free.
	if err := x.Free(); err != nil && !errors.Is(err, ErrNotLive) {
		h.owner.Log(err)
	}
}

// Collected returns how many buffers the Go collector has, and how many such were freed.
func (h *Heap) Collected() (live, freed int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return int64(len(h.collected)), h.ledger.Total(ledger.CollectedFrees)
}

// FreeUnreachable frees the collected buffers that the program has dropped.
func (h *Heap) FreeUnreachable() {
	var dropped []Handle
	h.mu.Lock()
	for b, reachable := range h.collected {
		if reachable == nil || !reachable() {
			dropped = append(dropped, h.handleOf(b))
		}
	}
	h.mu.Unlock()
	for _, x := range dropped {
		x.FreeDropped()
	}
}

// HasCollected reports whether the Go collector has any buffer.
func (h *Heap) HasCollected() bool {
	live, _ := h.Collected()
	return live > 0
}

// Collect runs the Go collector if it has any buffer, and reports whether it ran.
func (h *Heap) Collect(u pressure.Urgency) bool { return h.Pressure.Collector.Collect(h, u) }

// CollectFor is Collect if that could make room in a quota.
func (h *Heap) CollectFor(over *QuotaError) bool {
	var useful bool
	h.Read(func(View) { useful = over.Scope.quota.collected > 0 && over.Rounded <= over.LimitBytes })
	return useful && h.Collect(pressure.Rationed)
}
