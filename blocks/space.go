package blocks

import (
	"iter"

	"github.com/google/btree"
)

const treeDegree = 16

// Segment is a range that was added to a [Space] in one piece.
type Segment[T any] struct {
	addr Addr
	size int64
	// edge is a block of no bytes between the last and the first. With it every block has two
	// neighbours, which spares a split or a merge the tests for the ends.
	edge *Block[T]

	// Owner is for the caller's own record.
	Owner any
}

// Addr returns the segment's first address.
func (s *Segment[T]) Addr() Addr { return s.addr }

// Size returns the segment's length in bytes.
func (s *Segment[T]) Size() int64 { return s.size }

// First returns the block at the segment's start.
func (s *Segment[T]) First() *Block[T] { return s.edge.Next() }

// Space is a set of segments. Make one with [NewSpace].
type Space[T any] struct {
	spare     *Block[T] // linked through next
	segments  *btree.BTreeG[*Segment[T]]
	treeNodes *btree.FreeListG[entry[T]] // shared by the crowded classes of all pools
}

// NewSpace returns a space with no segments.
func NewSpace[T any]() *Space[T] {
	return &Space[T]{
		segments:  btree.NewG(treeDegree, func(a, b *Segment[T]) bool { return a.addr < b.addr }),
		treeNodes: btree.NewFreeListG[entry[T]](1024),
	}
}

// Add makes a segment and returns it as one taken block. It returns nil if the
// range is empty, wraps around or overlaps a segment.
func (s *Space[T]) Add(addr Addr, size int64) *Block[T] {
	end := addr + Addr(size)
	if size <= 0 || end < addr {
		return nil
	}
	if below := s.lastStartingBy(end - 1); below != nil && below.addr+Addr(below.size) > addr {
		return nil
	}
	b := s.newBlock()
	edge := &Block[T]{prev: b, next: b}
	b.addr, b.size, b.prev, b.next = addr, size, edge, edge
	b.segment = &Segment[T]{addr: addr, size: size, edge: edge}
	s.segments.ReplaceOrInsert(b.segment)
	return b
}

// Remove drops the segment of b, which must be taken and whole.
func (s *Space[T]) Remove(b *Block[T]) bool {
	if !b.taken() || !b.Whole() {
		return false
	}
	s.segments.Delete(b.segment)
	b.unlink()
	s.recycle(b)
	return true
}

// Find returns the segment that contains addr, or nil.
func (s *Space[T]) Find(addr Addr) *Segment[T] {
	if seg := s.lastStartingBy(addr); seg != nil && addr-seg.addr < Addr(seg.size) {
		return seg
	}
	return nil
}

func (s *Space[T]) lastStartingBy(addr Addr) (found *Segment[T]) {
	s.segments.DescendLessOrEqual(&Segment[T]{addr: addr}, func(seg *Segment[T]) bool {
		found = seg
		return false
	})
	return found
}

// Segments yields the segments by address. The loop must not add or remove one.
func (s *Space[T]) Segments() iter.Seq[*Segment[T]] {
	return func(yield func(*Segment[T]) bool) { s.segments.Ascend(yield) }
}

// Trim lets go of the spare blocks, which otherwise stay at their peak number.
func (s *Space[T]) Trim() {
	for s.spare != nil {
		// Unchain them, or one stale reference would keep them all.
		b := s.spare
		s.spare, b.next, b.prev, b.smaller, b.larger = b.next, nil, nil, nil, nil
	}
}

func (s *Space[T]) newBlock() *Block[T] {
	b := s.spare
	if b == nil {
		return new(Block[T])
	}
	s.spare = b.next
	return b
}

func (s *Space[T]) recycle(b *Block[T]) {
	b.segment, b.pool, b.next = nil, nil, s.spare
	s.spare = b
}
