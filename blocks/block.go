package blocks

import "math/bits"

// Addr is an address in a [Space].
type Addr uint64

// Block is a range within one segment.
//
// A block that merges into a neighbour is kept and handed out again later for
// another range. Its Data is never cleared, so a counter there can tell a stale
// reference from a current one.
type Block[T any] struct {
	// The fields before Data fill one cache line.
	addr            Addr
	size            int64
	pool            *Pool[T]  // nil unless free
	prev, next      *Block[T] // neighbours in the segment's ring
	smaller, larger *Block[T] // neighbours in the size class
	segment         *Segment[T]

	Data T
}

// Addr returns the block's first address.
func (b *Block[T]) Addr() Addr { return b.addr }

// End returns the first address after the block.
func (b *Block[T]) End() Addr { return b.addr + Addr(b.size) }

// Size returns the block's length in bytes.
func (b *Block[T]) Size() int64 { return b.size }

// Pool returns the pool in which the block is free, or nil if it is taken.
func (b *Block[T]) Pool() *Pool[T] { return b.pool }

// Prev returns the block before b in its segment, or nil.
func (b *Block[T]) Prev() *Block[T] { return b.prev.unlessEdge() }

// Next returns the block after b in its segment, or nil.
func (b *Block[T]) Next() *Block[T] { return b.next.unlessEdge() }

// Segment returns the segment that b is part of.
func (b *Block[T]) Segment() *Segment[T] { return b.segment }

// Whole reports whether b is all of its segment.
func (b *Block[T]) Whole() bool { return b.prev == b.next }

func (b *Block[T]) unlessEdge() *Block[T] {
	if b == nil || b.size == 0 {
		return nil
	}
	return b
}

func (b *Block[T]) taken() bool { return b.pool == nil && b.segment != nil }

// before reports whether b sorts ahead of the key (size, addr).
func (b *Block[T]) before(size int64, addr Addr) bool {
	// One wide subtraction, where comparisons would be three branches that are hard to predict.
	_, borrow := bits.Sub64(uint64(b.addr), uint64(addr), 0)
	_, borrow = bits.Sub64(uint64(b.size), uint64(size), borrow)
	return borrow != 0
}

// unlink takes b out of its segment's ring, once a neighbour covers its range.
func (b *Block[T]) unlink() {
	prev, next := b.prev, b.next
	prev.next, next.prev = next, prev
}

// linkBefore puts b into the segment of next, just ahead of it.
func (b *Block[T]) linkBefore(next *Block[T]) {
	prev := next.prev
	b.segment, b.prev, b.next = next.segment, prev, next
	prev.next, next.prev = b, b
}
