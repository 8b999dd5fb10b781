package allocator

import (
	"fmt"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/waitq"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/internal/units"
)

// Errors of misuse, to be tested with errors.Is. None of them changes anything.
var (
	ErrClosed  = heap.ErrClosed  // the allocator, the scope or the pool is closed
	ErrSize    = heap.ErrSize    // negative, above 2^60, or a slice or a copy out of bounds
	ErrNotLive = heap.ErrNotLive // already freed, or never a buffer
	ErrForeign = heap.ErrForeign // belongs to another allocator or scope
	ErrCapture = heap.ErrCapture // not possible with a graph capture
	ErrAsleep  = heap.ErrAsleep  // the pool sleeps
	ErrStream  = heap.ErrStream  // retired, or otherwise unusable
)

// ErrQueueFull is what AllocWait returns when max_waiters calls already wait.
var ErrQueueFull = waitq.ErrFull

// ErrSleepLimit is what [Pool.Sleep] returns when the copies would pass sleep_host_limit.
var ErrSleepLimit = heap.ErrSleepLimit

// LeakError is what [Allocator.Close] returns when buffers are still live.
type LeakError struct {
	Buffers int64
	Bytes   int64    // after rounding
	Holders []Holder // largest first
}

func (e *LeakError) Error() string {
	return fmt.Sprintf("cualloc: never freed: %s in %s%s", units.Format(e.Bytes), text.Count(e.Buffers, "buffer"), holders.Lines(summaries(e.Holders)))
}
