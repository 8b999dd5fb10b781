package blocks

import (
	"iter"
	"math/bits"
)

// Pool is a set of free blocks of one space. Make one with [Space.NewPool].
type Pool[T any] struct {
	space *Space[T]
	// recent is the free block that changed last, or nil. It is kept out of the
	// classes, since it is likely to be split, merged or taken next.
	recent *Block[T]
	used   uint64 // bit r: rows[r] has a block
	rows   [64]*row[T]
}

// NewPool returns an empty pool.
func (s *Space[T]) NewPool() *Pool[T] { return &Pool[T]{space: s} }

// BestFit returns the block with the least (size, address) among those of at
// least size bytes, or nil. The block stays in the pool.
func (p *Pool[T]) BestFit(size int64) *Block[T] {
	// The usual case of first, without its calls: the answer heads a list.
	class := classOf(size)
	var b *Block[T]
	r, index := p.rows[class>>6&63], class>>6&63
	if r != nil && r.used>>(class&63) != 0 {
		b = r.lists[(class+uint(bits.TrailingZeros64(r.used>>(class&63))))&63]
	} else if above := p.used >> index >> 1; above != 0 {
		r = p.rows[(index+1+uint(bits.TrailingZeros64(above)))&63]
		b = r.lists[bits.TrailingZeros64(r.used)&63]
	} else if b = p.recent; b != nil && b.size >= size && size > 0 {
		return b
	} else {
		b = nil
	}
	if b == nil || b.size < size || size <= 0 {
		return p.first(max(size, 1), 0)
	}
	if recent := p.recent; recent != nil && recent.size >= size && recent.before(b.size, b.addr) {
		return recent
	}
	return b
}

// first returns the first block that is not before (size, addr).
func (p *Pool[T]) first(size int64, addr Addr) *Block[T] {
	b := p.ceiling(size, addr)
	if r := p.recent; r != nil && !r.before(size, addr) && (b == nil || r.before(b.size, b.addr)) {
		return r
	}
	return b
}

// last returns the last block that is before (size, addr).
func (p *Pool[T]) last(size int64, addr Addr) *Block[T] {
	b := p.below(size, addr)
	if r := p.recent; r != nil && r.before(size, addr) && (b == nil || b.before(r.size, r.addr)) {
		return r
	}
	return b
}

// withdraw takes a free block out of the index.
func (p *Pool[T]) withdraw(b *Block[T]) {
	if b == p.recent {
		p.recent = nil
	} else {
		p.remove(b)
	}
}

// setRecent takes a free block that is not in the classes.
func (p *Pool[T]) setRecent(b *Block[T]) {
	if b, p.recent = p.recent, b; b != nil {
		p.insert(b)
	}
}

// Take removes the first size bytes of the free block b from the pool and
// returns them as a taken block. The rest, if any, stays in the pool as b.
func (p *Pool[T]) Take(b *Block[T], size int64) *Block[T] {
	if b.pool != p || size <= 0 || size > b.size {
		return nil
	}
	if size == b.size {
		p.withdraw(b)
		b.pool = nil
		return b
	}
	front := p.space.newBlock()
	front.addr, front.size = b.addr, size
	front.linkBefore(b)
	if b != p.recent {
		p.remove(b)
		p.setRecent(b)
	}
	b.addr, b.size = b.addr+Addr(size), b.size-size
	return front
}

// TakeAt is Take for size bytes at addr, anywhere within b. What lies before and
// after them stays in the pool.
func (p *Pool[T]) TakeAt(b *Block[T], addr Addr, size int64) *Block[T] {
	if b.pool != p || addr < b.addr || addr >= b.End() || size <= 0 || size > int64(b.End()-addr) {
		return nil
	}
	if addr == b.addr {
		return p.Take(b, size)
	}
	before := p.Take(b, int64(addr-b.addr))
	taken := p.Take(b, size)
	p.Put(before)
	return taken
}

// Put frees the taken block b into the pool and merges it with its neighbours
// there. It returns the block that now covers b's range, and how many neighbours
// (0, 1 or 2) went into it. The caller must not use b again.
func (p *Pool[T]) Put(b *Block[T]) (merged *Block[T], neighbours int) {
	if !b.taken() {
		return nil, 0
	}
	prev, next := b.prev, b.next
	addr, size := b.addr, b.size
	if prev.pool == p {
		merged, neighbours = prev, 1
		addr, size = prev.addr, size+prev.size
	}
	if next.pool == p {
		if merged != nil {
			p.withdraw(prev)
			prev.unlink()
			p.space.recycle(prev)
		}
		merged, size = next, size+next.size
		neighbours++
	}
	if merged == nil {
		b.pool = p
		p.setRecent(b)
		return b, 0
	}
	b.unlink()
	p.space.recycle(b)
	if merged != p.recent {
		p.remove(merged)
		p.setRecent(merged)
	}
	merged.addr, merged.size = addr, size
	return merged, neighbours
}

// Ascending yields the blocks of at least size bytes, by (size, address). The
// loop may change the pool: it goes on after the last key that it saw.
func (p *Pool[T]) Ascending(size int64) iter.Seq[*Block[T]] {
	return func(yield func(*Block[T]) bool) {
		for b := p.BestFit(size); b != nil; {
			size, addr := b.size, b.addr
			if !yield(b) {
				return
			}
			b = p.first(size, addr+1)
		}
	}
}

// Descending is Ascending in reverse, from the largest block.
func (p *Pool[T]) Descending() iter.Seq[*Block[T]] {
	return func(yield func(*Block[T]) bool) {
		for b := p.Largest(); b != nil; {
			size, addr := b.size, b.addr
			if !yield(b) {
				return
			}
			b = p.last(size, addr)
		}
	}
}

// Largest returns the block with the greatest (size, address), or nil.
func (p *Pool[T]) Largest() *Block[T] { return p.last(maxSize, maxAddr) }
