package overflow

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	// mostLooks bounds the search for a block.
	mostLooks = 16
	// leastClutter is idle memory that is never worth a wait for the device.
	leastClutter = 256 * units.MiB
)

// snug reports whether b's segment is at most about twice the request. A small, long-lived
// buffer in a larger one would keep all of it from the host.
func snug(r *heap.Request, b *heap.Block) bool { return b.Segment().Size() <= 2*r.Size+ledger.Granule }

func anyBlock(*heap.Request, *heap.Block) bool { return true }

// reuse serves r from the best free block that suits, and reports whether r is done.
func (p *policy) reuse(r *heap.Request, suits func(*heap.Request, *heap.Block) bool) bool {
	if p.backend.Settings().NoCaching {
		return false
	}
	p.backend.Claim(func(v heap.Claim) {
		for _, c := range []*heap.Cache{r.Cache, r.Cache.Unowned()} {
			if b := firstThatSuits(c, r, suits); b != nil {
				v.Serve(r, b)
				return
			}
		}
	})
	return r.Done()
}

func firstThatSuits(c *heap.Cache, r *heap.Request, suits func(*heap.Request, *heap.Block) bool) *heap.Block {
	looks := 0
	for b := range c.Free().Ascending(r.Size) {
		if suits(r, b) {
			return b
		}
		looks++
		if looks == mostLooks {
			break
		}
	}
	return nil
}

// cluttered reports whether r's stream has outgrown far more than was ever needed at once.
// Locked memory is too dear to gather up to the bound. Other streams may need theirs again.
func (p *policy) cluttered(r *heap.Request) bool {
	u := p.backend.Usage().Overflow
	spare := max(2*u.ActiveBytes.Peak, leastClutter)
	if u.ReservedBytes.Current-u.ActiveBytes.Current <= spare {
		return false
	}
	p.backend.Claim(func(v heap.Claim) {
		for _, b := range v.IdleSegments(r.Cache.Arena) {
			if c := heap.CacheOf(b); c == r.Cache || c.Stream.Unowned() {
				spare -= b.Size()
			}
		}
	})
	return spare < 0
}
