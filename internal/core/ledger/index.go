package ledger

import (
	"math/bits"

	"github.com/cualloc/cualloc/blocks"
)

// addressIndex finds live blocks by address. It is a hash table chained through the
// blocks, since a Go map would cost as much as the rest of a hit. It is built on first
// use, so that programs that keep their handles never pay for it.
type addressIndex struct {
	buckets []*Block
	shift   uint8
	count   int
}

func (t *addressIndex) built() bool { return t.buckets != nil }

func (t *addressIndex) bucket(addr blocks.Addr) **Block {
	const golden = 0x9E3779B97F4A7C15 // spreads addresses that differ only in their high bits
	return &t.buckets[uint64(addr)*golden>>(t.shift&63)]
}

func (t *addressIndex) add(b *Block) {
	if 2*t.count >= len(t.buckets) {
		t.grow()
	}
	head := t.bucket(b.Addr())
	b.Data.chained, *head = *head, b
	t.count++
}

func (t *addressIndex) grow() {
	old, size := t.buckets, max(2*len(t.buckets), 64)
	*t = addressIndex{buckets: make([]*Block, size), shift: uint8(64 - bits.TrailingZeros(uint(size)))}
	for _, b := range old {
		for next := b; next != nil; b = next {
			next = b.Data.chained
			t.add(b)
		}
	}
}

// link returns the pointer that leads to the block at addr, or to nil.
func (t *addressIndex) link(addr blocks.Addr) **Block {
	link := t.bucket(addr)
	for *link != nil && (*link).Addr() != addr {
		link = &(*link).Data.chained
	}
	return link
}

func (t *addressIndex) remove(b *Block) {
	*t.link(b.Addr()), b.Data.chained = b.Data.chained, nil
	t.count--
}

// LiveAt returns the live block that starts at addr, or nil.
func (l *Ledger) LiveAt(addr blocks.Addr) *Block {
	if !l.index.built() {
		l.buildIndex()
	}
	return *l.index.link(addr)
}

func (l *Ledger) buildIndex() {
	l.index.grow()
	for b := range l.LiveBlocks {
		l.index.add(b)
	}
}
