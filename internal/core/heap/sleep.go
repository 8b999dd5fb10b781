package heap

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// sleep is a pool's part in sleeping. It changes under mu, and under waits or growth.
//
// A pool that is not awake serves nothing. First it still has its memory, and is being copied to
// the host. Then its account is asleep: its blocks stay, but have no memory. Waking is the reverse.
type sleep struct {
	suspended bool                   // it is not awake
	saved     map[blocks.Addr]*saved // while it sleeps
	shrunk    bool                   // buffers were freed while it slept
	version   uint64                 // rises whenever what a Wake needs may have changed
	discarded bool                   // its last sleep saved nothing
}

func (a *Arena) errAsleep() error { return errorf(ErrAsleep, "pool %q", a.Name) }

// Awake reports whether the arena's memory can be used.
func (a *Arena) Awake() bool { return !a.suspended }

// Asleep reports whether the scope's pool is anything but awake.
func (s *Scope) Asleep() bool {
	s.heap.mu.Lock()
	defer s.heap.mu.Unlock()
	return !s.Arena.Awake()
}

// Sleep gives all memory of the scope's pool to the driver, and keeps the addresses.
func (s *Scope) Sleep(keepContents bool) error {
	return s.heap.checkIfDebugging(s.heap.sleep(s.Arena, keepContents))
}

func (h *Heap) sleep(a *Arena, keepContents bool) error {
	policy, ok := a.Policy.(Remapper)
	if !ok && h.uncached {
		return fmt.Errorf("cualloc: pool %q cannot sleep, since no_caching gives no pool pages: %w", a.Name, errors.ErrUnsupported)
	} else if !ok {
		return fmt.Errorf("cualloc: pool %q cannot sleep, which takes a pool of Pages: %w", a.Name, errors.ErrUnsupported)
	}
	h.waits.Lock()
	defer h.waits.Unlock()
	h.growth.Lock()
	h.mu.Lock()
	awake, asleep, capturing, closed := a.Awake(), a.Asleep(), h.askAll(), h.closed
	peers := h.peers
	if awake && !capturing && !closed {
		a.suspended, a.unusual = true, true
		a.needsChanged()
		h.sleepers++
	}
	h.mu.Unlock()
	h.growth.Unlock()
	switch {
	case asleep:
		return nil
	case closed: // it could never wake
		return ErrHeapClosed
	case capturing:
		return errorf(ErrCapture, "putting pool %q to sleep would wait for the device", a.Name)
	}

	defer h.calls.Unrelax(h.calls.Relax())
	err := h.waitForDevice()
	for _, peer := range peers { // whose queued work may use the pool too
		if err == nil {
			err = Failed("waiting for a peer", peer.Synchronize())
		}
	}
	if err == nil && awake { // otherwise a Wake has yet to copy back what is saved
		err = h.save(a, keepContents)
	}
	var slept bool
	if err == nil {
		slept, err = policy.Sleep(a)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if slept {
		h.emit(Event{Op: Slept, Arena: a})
		h.ledger.Count(ledger.Sleeps, 1)
		h.changed()
		return Failed(fmt.Sprintf("cualloc: pool %q is asleep, but the driver failed", a.Name), err)
	}
	if awake {
		h.wakeUp(a)
	}
	return fmt.Errorf("cualloc: pool %q stays awake: %w", a.Name, err)
}

// wakeUp needs mu.
func (h *Heap) wakeUp(a *Arena) {
	h.keepSaved(a, func(blocks.Addr) bool { return false })
	a.saved, a.shrunk, a.suspended, a.unusual = nil, false, false, a.Closed || a.Graph
	a.needsChanged()
	h.sleepers--
}

// changeSides follows the unmapping of an arena's pages, or their mapping. It needs mu.
func (h *Heap) changeSides(a *Arena, asleep bool) {
	if asleep && a.discarded {
		for b := range a.ActiveBlocks {
			b.Data.Flags &^= ledger.Guarded
		}
	}
	h.emit(Event{Op: Moving, Arena: a})
	h.ledger.SetAsleep(&a.Account, asleep)
	h.emit(Event{Op: Moved, Arena: a})
	a.needsChanged()
}

// freeWhileAsleep comes before any free, while any pool is not awake. It needs mu.
func (h *Heap) freeWhileAsleep(b *Block, pending bool) {
	a := CacheOf(b).Arena
	if !a.Awake() && !a.Graph { // a graph's keeps all its pages
		a.shrunk = true
		a.needsChanged()
	}
	if !pending || !h.capturing() { // or a graph may go on reading it
		h.dropSaved(a, b)
	}
}
