package heap

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cualloc/cualloc/blocks"
)

// hold is what a pool kept for its graphs when a capture began.
type hold struct {
	graph    bool
	overlaps bool // another capture was open in the pool
	captures int
	retained int
	spans    [][2]blocks.Addr // of its memory, if it had a graph
}

// holdOf needs mu.
func (h *Heap) holdOf(a *Arena) hold {
	k := hold{graph: a.Graph, overlaps: slices.Contains(slices.Collect(maps.Values(h.captures)), a), captures: a.captures, retained: len(a.Retained)}
	if !a.Graph {
		return k
	}
	k.spans = [][2]blocks.Addr{{}} // never nil
	for _, s := range a.Segments() {
		for b := s.First(); b != nil; b = b.Next() {
			if c := CacheOf(b); c.IsBacked(b) && c.IsBacked(b.Prev()) {
				k.spans[len(k.spans)-1][1] = b.End()
			} else if c.IsBacked(b) {
				k.spans = append(k.spans, [2]blocks.Addr{b.Addr(), b.End()})
			}
		}
	}
	return k
}

// undoCapture gives up what a pool has kept for a capture that failed, unless another one was open
// in it at the same time, whose graph may use the same memory.
func (h *Heap) undoCapture(a *Arena, before hold) error {
	h.waits.Lock()
	defer h.waits.Unlock()
	h.mu.Lock()
	if before.overlaps || a.captures != before.captures || a.Closed || !a.Awake() {
		h.mu.Unlock()
		return nil
	}
	for _, b := range a.Retained[before.retained:] {
		h.settle(b)
	}
	a.Retained = a.Retained[:before.retained]
	h.changed()
	if !before.graph { // its memory is ordinary cache again
		a.Graph, a.unusual = false, false
		delete(h.graphs, a)
	}
	// A pool with graphs releases no free block, so it cannot wait for another release to find the new ones.
	due := before.graph && !h.askAll()
	h.mu.Unlock()
	if !due {
		return nil
	}
	return h.releaseAllBut(a, before.spans)
}

// releaseAllBut releases the idle memory of a graph's pool that lies outside some spans. It needs waits.
func (h *Heap) releaseAllBut(a *Arena, spans [][2]blocks.Addr) error {
	defer h.calls.Unrelax(h.calls.Relax())
	if err := h.waitForPending(); err != nil {
		return err
	}
	h.Read(func(View) { a.keepsOnly = spans })
	defer h.Read(func(View) { a.keepsOnly = nil })
	return a.Policy.Release([]*Arena{a}, All)
}

// Keeps reports whether a graph may use any memory of the arena between two addresses.
func (v Claim) Keeps(a *Arena, from, to blocks.Addr) bool {
	i, _ := slices.BinarySearchFunc(a.keepsOnly, from+1, func(span [2]blocks.Addr, end blocks.Addr) int { return cmp.Compare(span[1], end) })
	return a.Graph && (a.keepsOnly == nil || i < len(a.keepsOnly) && a.keepsOnly[i][0] < to)
}
