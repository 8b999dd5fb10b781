package pages

import (
	"math/bits"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/survey"
	"github.com/cualloc/cualloc/internal/units"
)

// Driver calls cost the same for a page of any size, but whatever lives in a page pins all
// of it. So pages are large only inside a large request, and only while the device has much
// left.
const (
	leastPage       = 8 * units.MiB
	mostPage        = 32 * units.MiB
	pagesPerRequest = 8
	pagesLeft       = 2048
	// Modest buffers are many, so on a card that is filling up they get pages down to the smallest.
	// So does a modest top-up of moved pages, which often replaces those that such a buffer has pinned.
	modestRequest      = 64 * units.MiB
	pagesLeftForModest = 256
	// A cache's first pages are smaller still, since its first buffers are often all that stays.
	pagePerBacked = 4
)

// usualSize returns the size of new pages for a request that wants so many bytes of them, and
// would leave so many to be had.
func (p *policy) usualSize(r *heap.Request, wanted, left int64) int64 {
	if p.fixed || r.Cache.Kind == ledger.Small {
		return p.unit
	}
	size := max(min(r.Size/pagesPerRequest, left/pagesLeft, mostPage), leastPage)
	if wanted < modestRequest {
		size = max(min(size, left/pagesLeftForModest), p.unit)
	}
	return units.RoundUp(1<<(bits.Len64(uint64(size))-1), p.unit)
}

// nextSize returns the size of the next page of a filling. The last is cut to fit.
func (p *policy) nextSize(f *filling, largest int64) int64 {
	return min(largest, units.RoundUp(f.lacking(), p.unit), max((f.backed+f.size)*pagePerBacked, p.unit))
}

// Movable estimates how much of these free blocks could move if they lay on pages: all but
// a page at each end.
func Movable(free []survey.Piece) (bytes int64) {
	for _, block := range free {
		bytes += max(0, block.Size-2*leastPage)
	}
	return bytes
}
