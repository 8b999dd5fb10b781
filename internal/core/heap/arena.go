package heap

import (
	"errors"
	"fmt"
	"math"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/stats"
)

// Arena is the allocator's own memory or a pool's: caches for each stream that share
// memory with no other arena's, and a policy. Limits and counters cover all arenas together.
type Arena struct {
	unusual   bool  // it is closed, a graph's or not awake
	SmallUpTo int64 // the largest block of its small caches
	ledger.Account

	ID      int64 // 0 is the allocator's own
	Name    string
	Policy  Policy // that gives it new memory
	first   Policy // that it began with
	Traits  Traits
	Closed  bool
	Shared  bool // its buffers may be exported
	unowned [2]*Cache
	streams map[*Stream]struct{} // those that have caches in a pool
	waiters waiterSet
	sleep

	// Graph says that a captured graph uses the arena's memory, so that even its free
	// blocks must stay where they are.
	Graph      bool
	Undeclared bool             // it was made for a capture that nobody declared
	Retained   []*Block         // freed, but used by the graph
	keepsOnly  [][2]blocks.Addr // while the rest is released after a failed capture
	captures   int              // that were ever declared
	// beforeCapture is the serial of the last allocation before its latest capture.
	beforeCapture uint64
}

// Cache is the memory of one kind that one stream reuses in one arena.
type Cache struct {
	ledger.Cache
	Arena        *Arena
	Stream       *Stream
	Policy       Policy    // the arena's, but for a growable buffer
	Growable     *Growable // whose own cache this is, or nil
	older, newer *Cache    // of segments and of pages, after the change from one to the other

	// PolicyData is for the policy's own record of the cache.
	PolicyData any
}

// CacheOf returns the cache of a block in any state. It needs mu.
func CacheOf(b *Block) *Cache {
	if b.Data.State == ledger.Unused || b.Data.State == ledger.Vacant {
		return ledger.CacheOf(b).Owner.(*Cache)
	}
	return b.Data.Cache.Owner.(*Cache)
}

// Unowned returns the cache of the same arena and kind in which retired streams have left their memory.
func (c *Cache) Unowned() *Cache { return c.Arena.unowned[c.Kind].like(c) }

// newArena needs mu.
func (h *Heap) newArena(p Policy) *Arena {
	a := &Arena{SmallUpTo: ledger.SmallSize, ID: h.lastArena, Policy: p, first: p, Traits: p.Traits(), streams: map[*Stream]struct{}{}}
	a.Account = h.ledger.NewAccount(a.ID != 0, a.Traits.OnHost)
	a.unowned = h.newCaches(a, h.unowned)
	h.arenas[a] = struct{}{}
	h.lastArena++
	return a
}

func (h *Heap) newCaches(a *Arena, s *Stream) [2]*Cache {
	small := h.newCache(a, s, ledger.Small, a.first)
	if !s.Unowned() && !a.Traits.OnHost { // which no hit searches first
		h.ledger.ParkFor(&small.Cache, &small.Cache)
	}
	return [2]*Cache{small, h.newCache(a, s, ledger.Large, a.first)}
}

func (h *Heap) newCache(a *Arena, s *Stream, kind ledger.Kind, p Policy) *Cache {
	t := p.Traits()
	c := &Cache{Cache: h.ledger.NewCache(&a.Account, kind, t.LeastRest[kind], !t.Moves && !t.OnHost), Arena: a, Stream: s, Policy: p}
	c.Owner = c
	if s.queue.Handle != 0 || s.PerThread() {
		c.Flags |= ledger.OnStream
	}
	return c
}

// KindOf returns the kind of cache that serves a rounded size.
func (a *Arena) KindOf(size int64) ledger.Kind {
	if size <= a.SmallUpTo {
		return ledger.Small
	}
	return ledger.Large
}

func (h *Heap) arenaOf(scope *Scope) *Arena {
	if scope == nil {
		return h.main
	}
	return scope.Arena
}

// cachesOf returns the caches of a stream in an arena, which it adds if need be. It
// needs mu.
func (h *Heap) cachesOf(a *Arena, s *Stream) *[2]*Cache {
	switch a {
	case h.main:
		return &s.caches
	case s.lastPool:
		return &s.lastCaches
	}
	return h.poolCaches(a, s)
}

func (h *Heap) poolCaches(a *Arena, s *Stream) *[2]*Cache {
	caches, known := s.pools[a]
	if !known {
		if s.pools == nil {
			s.pools = map[*Arena][2]*Cache{}
		}
		caches = h.newCaches(a, s)
		s.pools[a], a.streams[s] = caches, struct{}{}
	}
	s.lastPool, s.lastCaches = a, caches
	return &s.lastCaches
}

// NewPool adds an arena, and returns the scope that allocates from it and frees nothing.
func (h *Heap) NewPool(label string, f *Factory, shared bool) (*Scope, error) {
	h.growth.Lock()
	defer h.growth.Unlock()
	if h.closed {
		return nil, ErrHeapClosed
	}
	policy, err := h.policyFrom(f)
	if err != nil {
		return nil, fmt.Errorf("cualloc: a pool of %s: %w", f.Name, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.newScope(h.newArena(policy))
	s.Label = h.holders.Label(nil, label)
	s.holder, s.Arena.Name, s.Arena.Shared = h.holders.Holder(s.Label, nil), s.Label.Name, shared
	h.emit(Event{Op: PoolOpened, Arena: s.Arena})
	return s, nil
}

// PoolStats returns the counters of the scope's pool.
func (s *Scope) PoolStats() stats.Pool {
	s.heap.mu.Lock()
	defer s.heap.mu.Unlock()
	return s.Arena.Stats()
}

// ClosePool refuses further requests to the scope's pool, ends its graphs' hold and
// releases its idle memory.
func (s *Scope) ClosePool() error {
	return errors.Join(s.heap.closeArena(s.Arena), s.heap.finishClosing())
}

func (h *Heap) closeArena(a *Arena) error {
	h.waits.Lock()
	defer h.waits.Unlock()
	h.mu.Lock()
	capturing, closed, graph := h.askAll(), a.Closed, a.Graph
	h.mu.Unlock()
	switch {
	case capturing && closed:
		return nil
	case capturing:
		return errorf(ErrCapture, "closing pool %q would wait for the device", a.Name)
	case graph:
		// Nothing tells us on which stream the graph was launched.
		if err := h.device.Synchronize(); err != nil {
			return fmt.Errorf("cualloc: waiting for the graphs of pool %q: %w", a.Name, err)
		}
	}

	h.growth.Lock()
	h.mu.Lock()
	h.endGraphs(a)
	for s := range a.streams {
		s.leave(a) // its segments keep their caches for as long as they last
	}
	h.pollLeases(math.MaxInt)
	policies, used := h.policies, map[Policy]bool{a.Policy: true}
	for c := range a.Caches() {
		used[c.Owner.(*Cache).Policy] = true
	}
	a.shrunk = !a.Awake()
	a.needsChanged()
	h.mu.Unlock()
	h.growth.Unlock()

	if h.uncached { // the graph may have held buffers from outside the pool
		return wrap(h.release(nothing, true))
	}
	defer h.calls.Unrelax(h.calls.Relax())
	for _, p := range policies {
		if used[p.Policy] {
			if err := p.Release([]*Arena{a}, All); err != nil {
				return wrap(err)
			}
		}
	}
	return nil
}

// endGraphs closes an arena, whose graphs no longer run. It needs mu.
func (h *Heap) endGraphs(a *Arena) {
	h.emit(Event{Op: PoolClosing, Arena: a})
	a.Closed, a.unusual, a.Graph = true, true, false
	delete(h.graphs, a)
	for _, b := range a.Retained {
		h.settle(b)
	}
	a.Retained = nil
	if len(a.saved) > 0 { // the pages of free blocks will not wake
		h.keepSaved(a, func(addr blocks.Addr) bool { return h.ledger.BlockAt(addr).Data.Active() })
	}
	h.dropIfEmpty(a)
	h.changed()
}

// dropIfEmpty needs mu.
func (h *Heap) dropIfEmpty(a *Arena) {
	if a.Closed && a.Empty() {
		delete(h.arenas, a)
		for s := range a.streams {
			s.leave(a)
		}
	}
}

func (a *Arena) errGraph() error {
	return errorf(ErrCapture, "a graph uses the free memory of pool %q, which now serves only captures", a.Name)
}

func (a *Arena) errClosed() error { return errorf(ErrClosed, "pool %q", a.Name) }
