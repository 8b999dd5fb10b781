package blocks

import "fmt"

// Check verifies that blocks tile every segment, that free neighbours are merged
// and that each free block can be found in its pool. It is O(n log n).
func (s *Space[T]) Check() error {
	var end Addr
	for seg := range s.Segments() {
		if seg.addr < end {
			return fmt.Errorf("blocks: segment %#x overlaps the one before it", seg.addr)
		}
		if err := seg.check(); err != nil {
			return fmt.Errorf("blocks: segment %#x: %w", seg.addr, err)
		}
		end = seg.addr + Addr(seg.size)
	}
	return nil
}

func (s *Segment[T]) check() error {
	at := s.addr
	prev := s.edge
	for b := prev.next; b != s.edge; prev, b = b, b.next {
		switch {
		case b.addr != at || b.size <= 0:
			return fmt.Errorf("a block of %d bytes is at %#x, where %#x is next", b.size, b.addr, at)
		case b.prev != prev || b.segment != s:
			return fmt.Errorf("block %#x is wrongly linked", b.addr)
		case b.pool != nil && prev.pool == b.pool:
			return fmt.Errorf("free blocks %#x and %#x are not merged", prev.addr, b.addr)
		case b.pool != nil && b.pool.first(b.size, b.addr) != b:
			return fmt.Errorf("free block %#x is missing from its pool", b.addr)
		}
		at = b.End()
	}
	if end := s.addr + Addr(s.size); at != end || s.edge.prev != prev {
		return fmt.Errorf("its blocks end at %#x, not %#x", at, end)
	}
	return nil
}

// Check verifies that the pool's bitmaps match its classes, and that each class
// holds, in order, only free blocks that belong there.
func (p *Pool[T]) Check() error {
	if b := p.recent; b != nil && (b.pool != p || p.ceiling(b.size, b.addr) == b) {
		return fmt.Errorf("blocks: the recent block %#x is taken or also in a class", b.addr)
	}
	for index, r := range p.rows {
		if (r != nil && r.used != 0) != (p.used&(1<<index) != 0) {
			return fmt.Errorf("blocks: the bit of row %d is wrong", index)
		}
		if r == nil {
			continue
		}
		for column := range uint(64) {
			class := uint(index)<<6 | column
			if err := p.checkClass(r, class); err != nil {
				return fmt.Errorf("blocks: class %d: %w", class, err)
			}
		}
	}
	return nil
}

func (p *Pool[T]) checkClass(r *row[T], class uint) (err error) {
	column := class & 63
	var last *Block[T]
	visit := func(e entry[T]) bool {
		switch b := e.block; {
		case b.pool != p || b.segment == nil || classOf(b.size) != class:
			err = fmt.Errorf("block %#x does not belong", b.addr)
		case b.size != e.size || b.addr != e.addr || last != nil && !last.before(b.size, b.addr):
			err = fmt.Errorf("block %#x is out of order", b.addr)
		}
		last = e.block
		return err == nil
	}
	if r.crowded&(1<<column) != 0 {
		r.trees[column].Ascend(visit)
	}
	for b := r.lists[column]; b != nil && err == nil; b = b.larger {
		if b.smaller != last {
			return fmt.Errorf("block %#x is wrongly linked", b.addr)
		}
		visit(entry[T]{b.size, b.addr, b})
	}
	if err == nil && (last != nil) != (r.used&(1<<column) != 0) {
		return fmt.Errorf("its bit is wrong in %#x", r.used)
	}
	return err
}
