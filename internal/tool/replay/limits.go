package replay

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/simconfig"
)

// A replay keeps a record of everything that exists at once, and a short trace can ask for more
// than the host has memory for. Each of these limits stands for a few hundred MiB of records.
const (
	// maxPieces is the segments and pages. It is all that a device of the default capacity can hold.
	maxPieces  = int(DefaultCapacity / granule)
	maxBuffers = 1 << 21
	maxPools   = 1 << 16
	maxScopes  = 1 << 20
	maxStreams = 1 << 16
)

// errTooLarge is not a lack of device memory, so the allocator passes it on and tries nothing else.
var errTooLarge = errors.New("too large to replay")

func checkLimit(n, limit int, what string) error {
	if n > limit {
		return fmt.Errorf("%w: it needs more than the limit of %d %s at once", errTooLarge, limit, what)
	}
	return nil
}

func limitPieces(c *simconfig.Config) {
	c.Admit = func(pieces int) error { return checkLimit(pieces+1, maxPieces, "segments and pages") }
}

// sleepers counts the pages that pools gave up as they went to sleep. The device has room for
// others then, but the allocator keeps its records of these.
type sleepers struct {
	pages map[*allocator.Pool]int
	total int
}

func (s *sleepers) add(pool *allocator.Pool, pages int) error {
	s.pages[pool] += pages
	s.total += pages
	return checkLimit(s.total, maxPieces, "sleeping pages")
}

func (s *sleepers) remove(pool *allocator.Pool) {
	s.total -= s.pages[pool]
	delete(s.pages, pool)
}
