package heap

import (
	"sync"

	"github.com/cualloc/cualloc/internal/core/ledger"
)

// ledgerLock guards the ledger. Between Lock and Unlock no block is parked, so that only the few
// callers of lockQuickly need know of those.
type ledgerLock struct {
	sync.Mutex
	parks  bool // outside that
	ledger *ledger.Ledger
}

func (m *ledgerLock) Lock() {
	m.Mutex.Lock()
	m.ledger.Parking = false
	m.ledger.Merge()
}

func (m *ledgerLock) Unlock() {
	m.ledger.Parking = m.parks
	m.Mutex.Unlock()
}

// lockQuickly is for a caller that has the ledger merge before it looks at a free block or a split counter.
func (m *ledgerLock) lockQuickly() { m.Mutex.Lock() }

// unlockQuickly may stand for Unlock after lockQuickly.
func (m *ledgerLock) unlockQuickly() { m.Mutex.Unlock() }

// semaphore is a mutex that a goroutine can give up waiting for: a channel of capacity one.
type semaphore chan struct{}

func (s semaphore) Lock()   { s <- struct{}{} }
func (s semaphore) Unlock() { <-s }

func (s semaphore) tryLock() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

// lockUnless reports false if cancel is closed first.
func (s semaphore) lockUnless(cancel <-chan struct{}) bool {
	select {
	case s <- struct{}{}:
		return true
	case <-cancel:
		return false
	}
}

// The assertions notice a lock that nobody holds, which any test on one goroutine shows.
// They are compiled in by -race or -tags cualloc_assert.

func assertLocked(held bool) {
	if !held {
		panic("cualloc: internal error: a lock is not held")
	}
}

func locked(m *sync.Mutex) bool {
	if !m.TryLock() {
		return true
	}
	m.Unlock()
	return false
}

func (h *Heap) assertMuHeld()     { assertLocked(!assertLocks || locked(&h.mu.Mutex)) }
func (h *Heap) assertGrowthHeld() { assertLocked(!assertLocks || locked(&h.growth)) }
func (h *Heap) assertWaitsHeld()  { assertLocked(!assertLocks || len(h.waits) > 0) }
func (h *Heap) assertBothHeld()   { h.assertGrowthHeld(); h.assertMuHeld() }
