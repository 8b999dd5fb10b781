package ledger

import (
	"math/bits"

	"github.com/cualloc/cualloc/blocks"
)

// Place makes the start of a free block live, and returns it. The rest is split off and stays
// free, unless it is too small to be of use or the block is oversize. With exact it always is.
// It also takes the block that [Ledger.Parked] has just returned.
func (l *Ledger) Place(c *Cache, b *Block, size, requested int64, exact bool) *Block {
	n, kind, flags := c.account.side, c.Kind&1, c.Flags
	if e := &b.Data; e.State == parked {
		l.lists.all[c.listOf(size)].head, e.chained = e.chained, nil
	} else {
		rest := b.Size() - size
		if (rest < c.leastRest && size > SmallSize || c.Segmented && l.Rules.keepsWhole(b, size, rest)) && !exact {
			size, rest = b.Size(), 0
		}
		switch {
		case !c.Segmented:
		case !b.Whole():
			n.splitBytes.sub(kind, size)
			c.account.splitBytes -= size
			if rest == 0 {
				n.splits.sub(kind, 1)
			}
		case rest > 0:
			n.splitBytes.add(kind, rest)
			c.account.splitBytes += rest
			n.splits.add(kind, 1)
		}
		if size >= l.Rules.MaxSplit && c.Segmented {
			flags |= oversize
			n.oversizeAllocations.Add(1)
		}
		if n != &l.device { // the host parks nothing
			l.foldStepPeak()
		}
		b = c.free.Take(b, size)
		if b.Data.Cache != c {
			l.Assign(b, c)
		}
	}
	n.allocations.add(kind, 1)
	n.allocatedBytes.add(kind, size)
	n.requestedBytes.add(kind, requested)
	n.requestSizes[bits.Len64(uint64(requested-1))&63]++

	e := &b.Data
	l.serial++
	e.Serial, e.Requested, e.State, e.Flags = l.serial, requested, Live, flags
	if flags&InPool != 0 {
		c.account.allocations.Add(1)
		c.account.allocatedBytes.Add(size)
		c.account.changeActive(kind, size)
	}
	if l.index.built() {
		l.index.add(b)
	}
	if n.pending.any() {
		n.notePeaks()
	}
	return b
}

// Free ends the life of a block. It stays pending until [Ledger.Settle] has been called so many times.
func (l *Ledger) Free(b *Block, awaited int) {
	e := &b.Data
	c, size := e.Cache, b.Size()
	n := c.account.side
	if e.Flags&InPool != 0 {
		c.account.allocations.Sub(1)
		c.account.allocatedBytes.Sub(size)
		if n != &l.device {
			l.foldStepPeak()
		}
	}
	if e.Flags&oversize != 0 {
		n.oversizeAllocations.Sub(1)
	}
	if awaited == 0 {
		l.Recache(b)
		return
	}
	if l.index.built() {
		l.index.remove(b)
	}
	n.endLife(b, c.Kind)
	e.State, e.Awaited = Pending, int32(awaited)
	c.pending++
	n.pending.current[c.Kind&1]++
	n.pendingBytes.current[c.Kind&1] += size
}

// Settle notes that one thing less holds a pending block, and makes it free after the last.
func (l *Ledger) Settle(b *Block) {
	e := &b.Data
	e.Awaited--
	if e.Awaited > 0 {
		return
	}
	c := e.Cache
	c.pending--
	c.account.side.pending.current[c.Kind&1]--
	c.account.side.pendingBytes.current[c.Kind&1] -= b.Size()
	l.Recache(b)
}

func (n *side) endLife(b *Block, kind Kind) {
	b.Data.Serial |= FreedBit
	n.allocations.sub(kind, 1)
	n.allocatedBytes.sub(kind, b.Size())
}

// Recache returns a block that nothing uses to its cache, parked or merged with its free neighbours.
// For a live block with no flags, that is all of [Ledger.Free].
func (l *Ledger) Recache(b *Block) {
	c, size := b.Data.Cache, b.Size()
	n, kind := c.account.side, c.Kind&1
	if b.Data.State == Live {
		if l.index.built() {
			l.index.remove(b)
		}
		n.endLife(b, kind)
	}
	n.requestedBytes.sub(kind, b.Data.Requested)
	if c.Flags&InPool != 0 {
		c.account.changeActive(kind, -size)
	}
	if size > SmallSize || !l.Parking || c.family == nil {
		l.merge(b)
	} else if list := &l.lists.all[c.listOf(size)]; list.family == c.family {
		list.push(b)
	} else {
		l.takeList(list, b)
	}
}

func (l *Ledger) merge(b *Block) {
	c, size := b.Data.Cache, b.Size()
	n, kind := c.account.side, c.Kind&1
	b.Data.State = Unused
	merged, neighbours := c.free.Put(b)
	switch {
	case !c.Segmented:
	case merged.Whole():
		merged.Data.Requested = l.searches[kind&1]
		n.splitBytes.sub(kind, merged.Size()-size)
		c.account.splitBytes -= merged.Size() - size
		n.splits.sub(kind, int64(neighbours))
	default:
		n.splitBytes.add(kind, size)
		c.account.splitBytes += size
		if neighbours == 0 {
			n.splits.add(kind, 1)
		} else {
			n.splits.sub(kind, int64(neighbours-1))
		}
	}
}

// Withhold makes size bytes at addr, within a free block, pending, until one [Ledger.Settle].
func (l *Ledger) Withhold(c *Cache, free *Block, addr blocks.Addr, size int64) *Block {
	n, split := c.account.side, c.Segmented && !free.Whole()
	before, after := addr > free.Addr(), addr+blocks.Addr(size) < free.End()
	splitBytes := n.splitBytes.current[c.Kind]
	if split {
		n.splits.sub(c.Kind, 1)
		n.splitBytes.sub(c.Kind, free.Size())
	}
	if c.Segmented {
		n.splitBytes.add(c.Kind, free.Size()-size)
		for _, rest := range [2]bool{before, after} {
			if rest {
				n.splits.add(c.Kind, 1)
			}
		}
	}
	b := c.free.TakeAt(free, addr, size)
	l.Assign(b, c)
	e := &b.Data
	e.Serial, e.Requested, e.State, e.Flags, e.Awaited = FreedBit, 0, Pending, 0, 1
	c.pending++
	n.enter(b)
	if c.Flags&InPool != 0 {
		c.account.splitBytes += n.splitBytes.current[c.Kind] - splitBytes
		c.account.changeActive(c.Kind, size)
	}
	return b
}

// Searching comes before the search for a new request.
func (l *Ledger) Searching(k Kind) { l.searches[k&1]++ }

// Age returns the searches of its kind since a whole free segment was last used.
func (l *Ledger) Age(b *Block) int64 { return l.searches[CacheOf(b).Kind] - b.Data.Requested }

// Serial returns that of the latest allocation.
func (l *Ledger) Serial() uint64 { return l.serial }
