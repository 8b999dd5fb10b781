// Package ledger is the allocator's bookkeeping: it rounds a request, places it in a free block,
// takes the block back, and keeps every counter. It has no lock and calls no driver. Its owner's
// lock guards it, and other packages only read the counters.
//
// Memory comes in segments, which are cut into blocks. A segment belongs to one [Cache], and a
// cache to one [Account]: the allocator's own, a pool's, or that of memory on the host.
//
//	        Place         Free, when others use it          Settle
//	unused ------> live ---------------------------> pending ------> unused
//	                 '------------- Free -----------------------------^
//
// # Invariants
//
//   - Blocks tile their segment, and no two free neighbours stay unmerged. A parked block is not yet free.
//   - A block counts on one side: the device, the host, or among the pools that sleep.
//   - On the device, requested <= active <= reserved and allocated <= active.
//   - No total ever falls, and the counters equal what [Ledger.Check] recomputes.
package ledger

import (
	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/internal/core/order"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// Ledger is the blocks and counters of one device.
type Ledger struct {
	// Owner leads from a block back to the lock that guards it.
	Owner any
	Rules Rules
	// Parking says that frees may park their blocks. The owner sets it.
	Parking bool

	serial   uint64   // of the latest allocation
	searches [2]int64 // by kind; idle segments age by these
	index    addressIndex
	device   side
	totals
	host, asleep side
	card         int64 // what others leave of the device, as last seen
	space        *blocks.Space[Entry]
	lists        lists
}

// Init prepares a zero Ledger, in place so that its owner can embed it.
func (l *Ledger) Init(owner any) {
	l.Owner, l.space, l.failures = owner, blocks.NewSpace[Entry](), map[string]int64{}
}

// Block is a block with the ledger's entry in it.
type Block = blocks.Block[Entry]

// Segment is one piece of memory from the driver, or a region of addresses.
type Segment = blocks.Segment[Entry]

// State is where a block is in its life.
type State uint8

// The states.
const (
	Unused  State = iota // free in a cache, a hole, or claimed by a policy
	Live                 // a buffer
	Pending              // freed, but other streams or a graph may still use it
	Vacant               // claimed by a policy, with no memory behind it
	parked               // freed, and not yet merged: see park.go
	Anchor               // stands for a growable buffer, and is in no segment
)

// Flags are what freeing a block has to undo, beyond the usual.
type Flags uint16

// The flags. The ledger sets the first two, and its owner the rest.
const (
	oversize Flags = 1 << iota
	InPool
	Recorded  // on another stream
	Noted     // its note is in use
	Collected // by the Go collector
	OnStream  // that can be captured
	Leased    // to another process
	Kept      // for another library, so neither a scope nor the collector frees it
	Guarded   // by package debug, which sets this
)

// FreedBit is added to a block's serial when it is freed.
const FreedBit = 1 << 62

// Entry is what is known of a block. With it a block is 128 bytes.
type Entry struct {
	ledger *Ledger // set once, before the first handle exists
	// Serial numbers the allocation, which tells a stale handle from a current one.
	Serial uint64
	Cache  *Cache // of a live or pending block
	// Requested is the size that was asked for. A whole free segment keeps here the count of
	// searches at which it became idle.
	Requested int64
	Uses      order.Uses[*Block]
	Note      *Note  // stays with the block, for its later buffers
	chained   *Block // in the address index, or a list of parked blocks
	Awaited   int32  // events and graphs that a pending block waits for
	State     State
	Flags     Flags
}

// Owner returns that of the block's ledger. It needs no lock.
func (e *Entry) Owner() any { return e.ledger.Owner }

// Active reports whether the block is live or pending.
func (e *Entry) Active() bool { return e.State == Live || e.State == Pending }

// Note is what is known of a buffer with a label, a stack or a scope. Plain buffers have none,
// which keeps blocks small.
type Note struct {
	Holder       *holders.Holder
	Unsampled    int64
	Scope        any // the owner's
	Block        *Block
	Newer, Older *Note // in the ring of a scope
}

// HolderOf returns the holder of a live block, or nil.
func HolderOf(b *Block) *holders.Holder {
	if b.Data.Flags&Noted == 0 {
		return nil
	}
	return b.Data.Note.Holder
}

// Assign makes b, which may be outside any segment, a block of c.
func (l *Ledger) Assign(b *Block, c *Cache) {
	if b.Data.ledger == nil { // stale handles read it without the lock, so it is written only once
		b.Data.ledger = l
	}
	b.Data.Cache = c
}
