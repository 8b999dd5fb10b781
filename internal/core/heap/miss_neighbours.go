package heap

import (
	"slices"
	"sync"
	"weak"
)

// Two libraries in one program may each make an allocator for the same device. One's idle cache
// must not make the other fail, so the heaps of a process know of each other.
var neighbours struct {
	sync.Mutex
	all []weak.Pointer[Heap]
}

func (h *Heap) register() {
	neighbours.Lock()
	defer neighbours.Unlock()
	if len(neighbours.all) == cap(neighbours.all) {
		neighbours.all = slices.DeleteFunc(neighbours.all, func(p weak.Pointer[Heap]) bool { return p.Value() == nil })
	}
	neighbours.all = append(neighbours.all, weak.Make(h))
}

// neighbours returns the other heaps on the device.
func (h *Heap) neighbours() (others []*Heap) {
	neighbours.Lock()
	defer neighbours.Unlock()
	for _, p := range neighbours.all {
		// Simulated devices are apart, whatever they are called.
		if o := p.Value(); o != nil && o != h && o.info.UUID == h.info.UUID && (o.calls == h.calls || !o.info.Simulated && !h.info.Simulated) {
			others = append(others, o)
		}
	}
	return others
}

// releaseNeighbours has them empty their caches, if that could make room here, and reports whether
// any did. No lock may be held.
func (h *Heap) releaseNeighbours() (released bool) {
	others := h.neighbours()
	if len(others) == 0 {
		return false
	}
	room, err := h.Headroom()
	if err != nil || room.WithoutOthers <= room.Available || slices.ContainsFunc(append(others, h), (*Heap).isCapturing) {
		return false
	}
	for _, o := range others {
		_, before := o.Bytes()
		_, _ = o.EmptyCacheIf(func(v View) bool { // its own next call meets any fault again
			u := v.Usage()
			return u.Releasable > o.unreleasable || u.Pending > 0 || u.Releasable > 0 && o.ledger.Serial() != o.releasedAt
		})
		_, after := o.Bytes()
		released = released || after < before
	}
	return released
}
