package ledger

import (
	"fmt"
	"iter"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/stats"
)

// Extent is the ledger's record of a segment.
type Extent struct {
	Cache *Cache
	Addr  blocks.Addr
	Size  int64
	// Region says that these are only addresses, into which pages are mapped.
	Region bool
	Stream int64 // the id of the one that it was reserved for

	oversize bool
	backed   int64
}

// ExtentOf returns the record of a segment.
func ExtentOf(s *Segment) *Extent { return s.Owner.(*Extent) }

// CacheOf returns the cache that owns b's segment.
func CacheOf(b *Block) *Cache { return ExtentOf(b.Segment()).Cache }

// Backed returns the bytes of the segment that have memory behind them.
func (e *Extent) Backed() int64 { return e.backed }

// back notes that n more bytes of the segment, or fewer, have memory behind them.
func (e *Extent) back(n int64) {
	e.backed += n
	e.Cache.backed += n
	e.Cache.account.backed.change(e.Cache.Kind, n)
}

// Add enters what the driver has just given, and returns it as one free block or hole.
func (l *Ledger) Add(e *Extent) (*Block, error) {
	b, err := l.Attach(e)
	if err == nil {
		e.oversize = e.Size >= l.Rules.MaxSplit && e.Cache.Segmented
		l.countExtent(e, 1, deviceAllocs)
	}
	return b, err
}

// Attach is Add without the counters. It undoes Detach.
func (l *Ledger) Attach(e *Extent) (*Block, error) {
	b := l.space.Add(e.Addr, e.Size)
	if b == nil {
		return nil, fmt.Errorf("the driver returned %#x, which is still ours: was cached memory freed behind the allocator's back?", e.Addr)
	}
	b.Segment().Owner = e
	e.Cache.own(b.Segment())
	if e.Region {
		b.Data.State = Vacant
	} else {
		e.back(e.Size)
		b.Data.Requested = l.searches[e.Cache.Kind]
	}
	return l.Unclaim(b), nil
}

// Detach forgets the segment of a whole, claimed block, which still counts as reserved. That must
// come before the driver gets it back, since it may hand the addresses to another miss at once.
func (l *Ledger) Detach(b *Block) *Extent {
	e := ExtentOf(b.Segment())
	e.back(-e.backed)
	b.Data.State = Unused
	e.Cache.disown(b.Segment())
	l.space.Remove(b)
	return e
}

// Released notes that the driver has taken back a detached segment.
func (l *Ledger) Released(e *Extent) { l.countExtent(e, -1, deviceFrees) }

func (l *Ledger) countExtent(e *Extent, sign int64, calls Total) {
	if e.Region {
		l.pages.AddressBytes += sign * e.Size
		return
	}
	n := e.Cache.account.side
	n.segments.change(e.Cache.Kind, sign)
	n.reservedBytes.change(e.Cache.Kind, sign*e.Size)
	if e.oversize {
		n.oversizeSegments.Change(sign)
	}
	if n == &l.device {
		l.counts[calls]++
		l.setPlainBelow()
	}
}

// Fill notes that a claimed hole has memory behind it now.
func (l *Ledger) Fill(b *Block) {
	b.Data.State = Unused
	ExtentOf(b.Segment()).back(b.Size())
}

// Empty notes that a claimed block of a region has lost its memory.
func (l *Ledger) Empty(b *Block) {
	b.Data.State = Vacant
	ExtentOf(b.Segment()).back(-b.Size())
}

// CountPages adds to the reserved bytes of each kind, and to the counters of pages.
func (l *Ledger) CountPages(reserved [2]int64, pages stats.Pages) {
	// The fall comes first, or a page that changes its kind would count twice in the peak.
	for kind, bytes := range reserved {
		l.device.reservedBytes.sub(Kind(kind), max(-bytes, 0))
	}
	for kind, bytes := range reserved {
		l.device.reservedBytes.add(Kind(kind), max(bytes, 0))
	}
	l.counts[deviceAllocs] += pages.Created
	l.counts[deviceFrees] += pages.Released
	l.pages.Created += pages.Created
	l.pages.Released += pages.Released
	l.pages.Moved += pages.Moved
	l.pages.Draining += pages.Draining
	l.setPlainBelow()
}

// Segments yields all, by address.
func (l *Ledger) Segments() iter.Seq[*Segment] { return l.space.Segments() }

// BlockAt returns the block that covers addr, or nil. It walks that one's segment.
func (l *Ledger) BlockAt(addr blocks.Addr) *Block {
	s := l.space.Find(addr)
	if s == nil {
		return nil
	}
	b := s.First()
	for b.End() <= addr {
		b = b.Next()
	}
	return b
}

// Blocks yields every block, by address.
func (l *Ledger) Blocks(yield func(*Block) bool) {
	for s := range l.space.Segments() {
		for b := s.First(); b != nil; b = b.Next() {
			if !yield(b) {
				return
			}
		}
	}
}

// LiveBlocks is Blocks for the live ones.
func (l *Ledger) LiveBlocks(yield func(*Block) bool) {
	l.Blocks(func(b *Block) bool { return b.Data.State != Live || yield(b) })
}

// Compact lets go of the Go memory that is kept for future blocks.
func (l *Ledger) Compact() { l.space.Trim() }
