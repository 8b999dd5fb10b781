//go:build race || cualloc_assert

package heap

import (
	"sync"
	"testing"

	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/settings"
)

func TestAssertionsNeedTheirOwnLock(t *testing.T) {
	h := new(Heap)
	dev := sim.New(1 << 30)
	h.Init(dev, dev, new(settings.Config), Owner{})
	locks := map[string]sync.Locker{"mu": &h.mu, "growth": &h.growth, "waits": h.waits}
	needs := map[string]func(){
		"mu":     h.refresh,
		"growth": func() { _, _ = h.policyFrom(&Factory{New: func(Backend) (Policy, error) { return nil, ErrClosed }}) },
		"waits":  func() { h.assertWaitsHeld() },
	}
	for needed, f := range needs {
		if !panics(f) {
			t.Fatalf("a function that needs %s runs with no lock", needed)
		}
	}
	for held, lock := range locks {
		lock.Lock()
		for needed, f := range needs {
			if got, want := panics(f), needed != held; got != want {
				t.Errorf("with %s held, a function that needs %s panics: %v, want %v", held, needed, got, want)
			}
		}
		lock.Unlock()
	}
}

func panics(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}
