package heap

import (
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/order"
)

// Block is a block of the ledger.
type Block = ledger.Block

type queue = order.Queue[*Block]

// sliceBit marks the serial of a handle that is a slice.
const sliceBit = 1 << 63

// proxyBit marks that of a handle whose block is a [Keeper]'s.
const proxyBit = 1 << 61

// heapOf takes a block that is or was a buffer's. It needs no lock.
func heapOf(b *Block) *Heap { return b.Data.Owner().(*Heap) }

// Handle is a buffer or a slice of one. The zero value is the empty buffer, on which
// every call succeeds.
type Handle struct {
	// Four words at most, or the compiler stops keeping a Handle in registers.
	block  *Block
	serial uint64 // with sliceBit for a slice
	Ptr    cudaext.Ptr
	Size   int64
}

// handleOf needs mu.
func (h *Heap) handleOf(b *Block) Handle {
	if g := CacheOf(b).Growable; g != nil {
		return g.view()
	}
	return Handle{b, b.Data.Serial, cudaext.Ptr(b.Addr()).Add(h.ledger.Rules.Guard), b.Data.Requested}
}

func (x Handle) String() string { return fmt.Sprintf("%d bytes at %v", x.Size, x.Ptr) }

// Slice returns length bytes from offset on.
func (x Handle) Slice(offset, length int64) (Handle, error) {
	if offset < 0 || length < 0 || offset > x.Size || length > x.Size-offset {
		return Handle{}, errorf(ErrSize, "a slice of %d bytes at offset %d is outside %v", length, offset, x)
	}
	if x.block == nil {
		return Handle{}, nil
	}
	return Handle{x.block, x.serial | sliceBit, x.Ptr.Add(offset), length}, nil
}

// Live reports whether the buffer has not been freed.
func (x Handle) Live() bool { return x.block == nil || x.liveIn(func(*Arena) bool { return true }) }

// Asleep reports whether the buffer is live in a pool that is not awake.
func (x Handle) Asleep() bool { return x.liveIn(func(a *Arena) bool { return !a.Awake() }) }

// Overflowed reports whether the buffer is live and on the host.
func (x Handle) Overflowed() bool { return x.liveIn(func(a *Arena) bool { return a.Traits.OnHost }) }

func (x Handle) liveIn(is func(*Arena) bool) bool {
	if x.block == nil {
		return false
	}
	h := heapOf(x.block)
	h.mu.lockQuickly()
	defer h.mu.Unlock()
	return x.live() && is(CacheOf(x.real().block).Arena)
}

// live needs mu.
func (x Handle) live() bool {
	x = x.real()
	e := &x.block.Data
	return e.Serial == x.serial&^sliceBit || e.State == ledger.Anchor && CacheOf(x.block).Growable.covers(x)
}

func (x Handle) errStale() error { return errorf(ErrNotLive, "%v were already freed", x) }

// checkFreeable needs mu.
func (x Handle) checkFreeable() error {
	x = x.real()
	if x.block.Data.State == ledger.Anchor {
		return errorf(ErrNotLive, "%v are a view; free the growable buffer itself", x)
	}
	if x.serial&sliceBit != 0 {
		return errorf(ErrNotLive, "%v are a slice; free the buffer that it was cut from", x)
	}
	if !x.live() {
		return x.errStale()
	}
	return nil
}

// update runs f under mu, if the buffer is live and not empty.
func (x Handle) update(f func(*Heap, *Block) error) error {
	if x.block == nil {
		return nil
	}
	h := heapOf(x.block)
	h.mu.lockQuickly()
	var err error
	if x.live() {
		err = f(h, x.real().block)
	} else {
		err = x.errStale()
	}
	h.mu.Unlock()
	return h.checkIfDebugging(err)
}

// CheckOwns returns an error if the buffer is another heap's.
func (h *Heap) CheckOwns(x Handle) error {
	if x.block != nil && heapOf(x.block) != h {
		return errorf(ErrForeign, "the buffer of %v", x)
	}
	return nil
}
