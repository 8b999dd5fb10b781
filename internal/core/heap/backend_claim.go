package heap

import (
	"cmp"
	"iter"
	"slices"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/ledger"
)

// Claim is a View that can also take blocks out of the caches, during one call of [Backend.Claim].
type Claim struct {
	View
	factory *Factory // of the policy that it serves
}

// Search serves r from its cache if it can, and reports whether r is done.
func (v Claim) Search(r *Request) bool {
	r.Spec.goal.search(v.h, r)
	return r.Done()
}

// SearchAll is Search that also splits a segment in spite of the waste threshold.
func (v Claim) SearchAll(r *Request) bool { return v.h.searchAll(r) }

// OnlyWasteful reports whether r would be served from an idle segment but for that threshold.
func (v Claim) OnlyWasteful(r *Request) bool { return v.h.wasteful(r.Cache, r.Size) != nil }

// wasteful returns that segment, or nil. It needs mu.
func (h *Heap) wasteful(c *Cache, size int64) *Block {
	if h.refusesCache(size) {
		return nil
	}
	for _, from := range c.reach(new([4]*Cache)) {
		if b := from.BestFit(size); b != nil && h.ledger.Rules.Allows(b.Size(), size) && !h.fits(from, b, size) {
			return b
		}
	}
	return nil
}

// searchAll needs mu.
func (h *Heap) searchAll(r *Request) bool {
	v := Claim{View: h.View()}
	if v.Search(r) {
		return true
	}
	if b := h.wasteful(r.Cache, r.Size); b != nil && r.Spec.IsBuffer() {
		v.Serve(r, b)
	}
	return r.Done()
}

// Serve serves r from the start of b, which is free in its cache or an unowned one.
func (v Claim) Serve(r *Request, b *Block) {
	v.TakeOver(r.Cache, b)
	r.Spec.goal.serve(v.h, r, b)
}

// Take claims a free block or a hole.
func (v Claim) Take(b *Block) *Block { return v.TakePart(b, b.Addr(), b.Size()) }

// TakePart claims size bytes at addr within a free block or a hole.
func (v Claim) TakePart(b *Block, addr blocks.Addr, size int64) *Block {
	v.h.assertMuHeld()
	return v.h.ledger.Claim(b, addr, size)
}

// Narrow gives back all of a claimed hole but size bytes at addr.
func (v Claim) Narrow(hole *Block, addr blocks.Addr, size int64) *Block {
	return v.TakePart(v.h.ledger.Unclaim(hole), addr, size)
}

// TakeOver moves the segment of an unowned block to c.
func (v Claim) TakeOver(c *Cache, b *Block) { v.h.takeOver(c, b) }

// CacheIn returns the cache of an arena, a stream and a kind.
func (v Claim) CacheIn(a *Arena, s *Stream, kind ledger.Kind) *Cache {
	return v.h.cachesOf(a, s)[kind].paged()
}

// Created returns the open streams that are not adopted.
func (v Claim) Created() []*Stream { return v.h.open }

// caches yields the policy's in the arenas. Those of a graph are left out, since even their free
// blocks must stay.
func (v Claim) caches(arenas []*Arena) iter.Seq[*ledger.Cache] {
	i := slices.IndexFunc(v.h.policies, func(p namedPolicy) bool { return p.factory == v.factory })
	return func(yield func(*ledger.Cache) bool) {
		for _, a := range arenas {
			for c := range a.Caches() {
				if (!a.Graph || a.keepsOnly != nil) && c.Owner.(*Cache).Policy == v.h.policies[i].Policy && !yield(c) {
					return
				}
			}
		}
	}
}

func byAddress(a, b *Block) int { return cmp.Compare(a.Addr(), b.Addr()) }

// Owned returns the first block of each of the policy's segments in the arenas, by address.
func (v Claim) Owned(arenas ...*Arena) (firsts []*Block) {
	for c := range v.caches(arenas) {
		for s := range c.Segments() {
			firsts = append(firsts, s.First())
		}
	}
	slices.SortFunc(firsts, byAddress)
	return firsts
}

// IdleSegments returns those of Owned that are one free block. Its cost does not grow with those in use.
func (v Claim) IdleSegments(arenas ...*Arena) (idle []*Block) {
	for c := range v.caches(arenas) {
		for b := range c.IdleSegments(0) {
			if !v.kept(b) {
				idle = append(idle, b)
			}
		}
	}
	slices.SortFunc(idle, byAddress)
	return idle
}

func (v Claim) kept(b *Block) bool { return v.Keeps(CacheOf(b).Arena, b.Addr(), b.End()) }

// Cover returns few of IdleSegments that add up to so many bytes, or all. It takes the smallest that
// covers what is left, or else the largest. Its cost grows with those and the caches, and not with the rest.
func (v Claim) Cover(bytes int64, arenas ...*Arena) (chosen []*Block) {
	var largest []*Block
	for c := range v.caches(arenas) {
		left := bytes
		for b := range c.LargestIdleSegments {
			if left <= 0 {
				break
			}
			if !v.kept(b) {
				largest, left = append(largest, b), left-b.Size()
			}
		}
	}
	slices.SortFunc(largest, bySize)
	for _, b := range slices.Backward(largest) {
		if b.Size() >= bytes {
			return append(chosen, v.smallest(b, bytes, arenas))
		}
		chosen, bytes = append(chosen, b), bytes-b.Size()
	}
	return chosen
}

func bySize(a, b *Block) int { return cmp.Or(cmp.Compare(a.Size(), b.Size()), byAddress(a, b)) }

// smallest returns the least idle segment of at least so many bytes, of which best is one.
func (v Claim) smallest(best *Block, bytes int64, arenas []*Arena) *Block {
	for c := range v.caches(arenas) {
		for b := range c.IdleSegments(bytes) {
			if !v.kept(b) {
				best = slices.MinFunc([]*Block{best, b}, bySize)
				break
			}
		}
	}
	return best
}
