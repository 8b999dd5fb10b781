package allocator

import (
	"context"
	"errors"
	"fmt"
)

// Contents says what becomes of a pool's bytes when it sleeps.
type Contents uint8

const (
	// KeepContents copies the live buffers, and all that the pool's graphs may read, to host
	// memory, and back at Wake.
	KeepContents Contents = iota
	// DiscardContents leaves the buffers with arbitrary bytes after Wake.
	DiscardContents
)

// Sleep gives all the pool's memory back to the driver and keeps its addresses, so that its
// buffers and graphs can be used again after [Pool.Wake]. It takes a pool of [Pages], waits
// for the whole device and its peers, and fails with [ErrCapture] while any capture is open. A pressure
// callback may call it. Sleeping again does nothing.
//
// From the call until Wake returns, no work may be queued on the pool's memory. Meanwhile
// allocating from it fails with [ErrAsleep], and freeing works.
//
// An error loses no byte that was to be kept. The pool then stays awake, unless
// [Pool.Asleep] says otherwise.
func (p *Pool) Sleep(contents Contents) error {
	if contents > DiscardContents {
		return fmt.Errorf("cualloc: Sleep takes KeepContents or DiscardContents, not %d", contents)
	}
	return p.scope.Sleep(contents == KeepContents)
}

// Wake gives a sleeping pool all its memory back, at the same addresses, or leaves it asleep.
// It waits for room as [Allocator.AllocWait] does, and fails with [ErrCapture] while any
// capture is open. Once it has begun to copy the bytes back it finishes, whatever ctx says. For a pool
// that is awake it does nothing.
func (p *Pool) Wake(ctx context.Context) error {
	if ctx == nil {
		return errors.New("cualloc: Wake needs a context")
	}
	return p.scope.Wake(ctx, p.a.waitFor(ctx))
}

// Asleep reports whether the pool needs a Wake before it can be used.
func (p *Pool) Asleep() bool { return p.scope.Asleep() }

// Asleep reports whether the buffer is live in a pool that sleeps, so that no work may use it.
func (b Buffer) Asleep() bool { return b.x.Asleep() }
