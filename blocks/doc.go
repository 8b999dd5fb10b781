// Package blocks divides address ranges into blocks and finds the best fit
// among the free ones. It knows no driver, takes no lock and does no I/O.
//
// A [Space] holds segments: ranges that came from somewhere else in one piece.
// Each [Segment] is tiled by a ring of blocks. A [Block] is either taken, or
// free in one [Pool]. The type parameter is the caller's own record, stored
// inside each block so that reaching it costs no second lookup.
//
// # Best fit
//
// A pool returns the free block with the least (size, address) that is large
// enough. One ordered tree would do that at several times the cost, so sizes are
// first cut into 64 classes per power of two, and a two-level bitmap finds the
// next class that is not empty. A class is a sorted list, usually of one block.
// A list that gets long to walk becomes a B-tree, and a list again once it has
// thinned out, so every operation is O(log n) at worst.
//
// # Invariants
//
//   - Segments do not overlap, and blocks tile each segment exactly.
//   - No two neighbours are free in the same pool. Blocks of different pools
//     never merge, so a second pool can hold another kind of free range.
//   - Results depend only on the sequence of calls.
//
// [Space.Check] and [Pool.Check] verify the first two. A call that does not
// apply, such as putting back a block that is already free, changes nothing and
// returns nil or false.
package blocks
