// Package pressure gets live buffers freed when memory is short, by the two means that
// run the program's own code: its callbacks and the Go collector.
//
// # Invariants
//
//   - A user's function runs under no lock, on the goroutine that needs the memory. If
//     it panics or exits, nothing here is left held.
//   - Functions that allocate cannot nest without bound, directly or through goroutines.
package pressure

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"time"
)

// Means is those of one allocator. The zero value is ready.
type Means struct {
	Callbacks Hooks[int64]
	Runs      Runs
	Collector Collector
	// Collecting is held from an allocation's collection until it has tried again, or the
	// others that are short of memory could take what it freed every time.
	Collecting sync.Mutex
}

// A hook may allocate on another goroutine and wait for it, whose hook does the same, and
// so on. Nothing tells such a chain from independent callers. So the runs in progress are
// bounded, and if none ends in time, none starts until the chain has had time to unwind.
const (
	mostRuns = 64
	backoff  = time.Second
)

// Runs is the goroutines that are inside the hooks of one allocator. The zero value is
// ready.
type Runs struct {
	mu          sync.Mutex
	inside      map[string]bool
	ended       chan struct{} // closed when a run ends; nil if nobody waits for that
	pausedUntil time.Time     // or until all have ended
}

// goroutine returns the caller's id. Go has no goroutine-local storage.
func goroutine() string {
	var buf [32]byte
	id, _, _ := bytes.Cut(buf[:runtime.Stack(buf[:], false)], []byte(" ["))
	return string(id)
}

// Inside reports whether a hook is the caller.
func (r *Runs) Inside() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.inside) > 0 && r.inside[goroutine()]
}

func (r *Runs) begin(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.inside[id] && !time.Now().Before(r.pausedUntil) {
		if len(r.inside) < mostRuns {
			if r.inside == nil {
				r.inside = map[string]bool{}
			}
			r.inside[id] = true
			return true
		}
		if r.ended == nil {
			r.ended = make(chan struct{})
		}
		ended := r.ended
		r.mu.Unlock()
		select {
		case <-ended:
		case <-time.After(backoff):
		}
		r.mu.Lock()
		if r.ended == ended {
			r.pausedUntil = time.Now().Add(backoff)
		}
	}
	return false
}

func (r *Runs) end(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.inside, id)
	if len(r.inside) == 0 {
		r.pausedUntil = time.Time{}
	}
	if r.ended != nil {
		close(r.ended)
		r.ended = nil
	}
}

// Hooks is a list of the user's functions. The zero value is empty.
type Hooks[T any] struct {
	mu   sync.Mutex
	list []*func(T) // replaced, never changed
}

// Add registers f, unless it is nil.
func (k *Hooks[T]) Add(f func(T)) (remove func()) {
	if f == nil {
		return func() {}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.list = append(slices.Clip(k.list), &f)
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.list = slices.DeleteFunc(slices.Clone(k.list), func(other *func(T)) bool { return other == &f })
	}
}

func (k *Hooks[T]) current() []*func(T) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.list
}

// Any reports whether a function is registered.
func (k *Hooks[T]) Any() bool { return len(k.current()) > 0 }

// Call calls every function as one of runs, and reports whether it called any.
func (k *Hooks[T]) Call(runs *Runs, value T) bool {
	list := k.current()
	if len(list) == 0 {
		return false
	}
	id := goroutine()
	if !runs.begin(id) {
		return false
	}
	defer runs.end(id)
	for _, f := range list {
		(*f)(value)
	}
	return true
}
