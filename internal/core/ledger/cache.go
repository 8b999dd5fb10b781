package ledger

import (
	"iter"
	"maps"

	"github.com/cualloc/cualloc/blocks"
)

// Cache is the segments of one kind that one stream reuses, and their free blocks.
type Cache struct {
	free      *blocks.Pool[Entry]
	account   *Account
	Kind      Kind
	leastRest int64 // a smaller rest stays with the block and is not split off
	// Segmented says that the memory is whole segments on the device. So max_split_size_mb
	// applies, and a free part of one is an inactive split.
	Segmented bool
	Flags     Flags // that its blocks start with
	salt      uint16
	family    *Cache              // whose requests its parked blocks serve; nil if it parks none
	pending   int                 // blocks
	holes     *blocks.Pool[Entry] // addresses with no memory behind them; nil until needed
	backed    int64               // the sum over its segments
	segments  map[*Segment]struct{}
	least     int64 // no segment is smaller
	space     *blocks.Space[Entry]

	// Owner is the caller's own record of the cache.
	Owner any
}

// NewCache returns an empty cache of the account.
func (l *Ledger) NewCache(a *Account, kind Kind, leastRest int64, segmented bool) Cache {
	return Cache{free: l.space.NewPool(), account: a, Kind: kind, leastRest: leastRest, Segmented: segmented, Flags: a.inPool, space: l.space}
}

// BestFit returns the free block with the least size and then address that holds size, or nil.
func (c *Cache) BestFit(size int64) *Block { return c.free.BestFit(size) }

// Index is a set of blocks, ordered by size and then address.
type Index interface {
	BestFit(size int64) *Block
	Largest() *Block
	Ascending(size int64) iter.Seq[*Block]
	Descending() iter.Seq[*Block]
}

// Free returns the cache's free blocks.
func (c *Cache) Free() Index { return c.free }

// Holes returns the cache's holes.
func (c *Cache) Holes() Index { return c.holeList() }

func (c *Cache) holeList() *blocks.Pool[Entry] {
	if c.holes == nil {
		c.holes = c.space.NewPool()
	}
	return c.holes
}

// Segments yields the cache's, in any order.
func (c *Cache) Segments() iter.Seq[*Segment] { return maps.Keys(c.segments) }

// IdleSegments yields the free blocks of at least size bytes that are a whole segment, smallest first.
func (c *Cache) IdleSegments(size int64) iter.Seq[*Block] {
	return func(yield func(*Block) bool) {
		for b := range c.free.Ascending(max(size, c.least)) {
			if b.Whole() && !yield(b) {
				return
			}
		}
	}
}

// LargestIdleSegments yields them all, largest first.
func (c *Cache) LargestIdleSegments(yield func(*Block) bool) {
	for b := range c.free.Descending() {
		if b.Size() < c.least || b.Whole() && !yield(b) {
			return
		}
	}
}

// NumSegments returns how many it has.
func (c *Cache) NumSegments() int { return len(c.segments) }

// Backed returns the bytes of its segments that have memory behind them.
func (c *Cache) Backed() int64 { return c.backed }

// HasPending reports whether any of its blocks is pending.
func (c *Cache) HasPending() bool { return c.pending > 0 }

// IsFree reports whether b, which may be nil, is free in c.
func (c *Cache) IsFree(b *Block) bool { return b != nil && b.Pool() == c.free }

// IsHole reports whether b, which may be nil, is a hole in c.
func (c *Cache) IsHole(b *Block) bool { return b != nil && c.holes != nil && b.Pool() == c.holes }

// IsBacked reports whether b, which may be nil, has memory behind it.
func (c *Cache) IsBacked(b *Block) bool { return b != nil && b.Data.State != Vacant && !c.IsHole(b) }

func (c *Cache) own(s *Segment) {
	if c.segments == nil {
		c.segments = map[*Segment]struct{}{}
	}
	if len(c.segments) == 0 || s.Size() < c.least {
		c.least = s.Size()
	}
	c.segments[s] = struct{}{}
	c.account.caches[c] = struct{}{}
}

func (c *Cache) disown(s *Segment) {
	delete(c.segments, s)
	if len(c.segments) == 0 {
		delete(c.account.caches, c)
	}
}

// Transfer moves a segment, with its blocks in every state but parked, to another cache of its account.
func (l *Ledger) Transfer(s *Segment, to *Cache) {
	e := ExtentOf(s)
	from := e.Cache
	if from == to {
		return
	}
	from.disown(s)
	from.backed, to.backed = from.backed-e.backed, to.backed+e.backed
	e.Cache = to
	to.own(s)
	// No two neighbours share a list, so nothing merges and each block stays itself.
	for b := s.First(); b != nil; b = b.Next() {
		switch {
		case from.IsFree(b):
			to.free.Put(from.free.Take(b, b.Size()))
		case from.IsHole(b):
			to.holeList().Put(from.holes.Take(b, b.Size()))
		case b.Data.State == Pending:
			from.pending--
			to.pending++
			fallthrough
		case b.Data.State == Live:
			b.Data.Cache = to
		}
	}
}

// Claim takes size bytes at addr out of a free block or a hole, so that no request gets them.
func (l *Ledger) Claim(b *Block, addr blocks.Addr, size int64) *Block {
	hole := CacheOf(b).IsHole(b)
	b = b.Pool().TakeAt(b, addr, size)
	if hole {
		b.Data.State = Vacant
	}
	return b
}

// Unclaim puts a claimed block back, as a free block or a hole, and returns what it merged into.
func (l *Ledger) Unclaim(b *Block) *Block {
	list := CacheOf(b).free
	if b.Data.State == Vacant {
		list, b.Data.State = CacheOf(b).holeList(), Unused
	}
	merged, _ := list.Put(b)
	return merged
}
