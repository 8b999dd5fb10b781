package pinned

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/units"
)

// maxRounds bounds recovery, which other goroutines could keep going for ever by reusing
// the cache. On its own, a goroutine needs one round.
const maxRounds = 8

// Alloc returns size bytes, aligned to 512. They are not cleared, and the caller must free
// them. Zero bytes gives the empty buffer.
//
// At the limit, or when the host can pin no more, Alloc waits for pending copies, and then
// releases the cache, which waits for the whole device. If there is still no room, the
// error is an [*OOMError].
func (a *Allocator) Alloc(size int64) (Buffer, error) {
	if size < 0 || size > maxSize {
		return Buffer{}, fmt.Errorf("%w: %d bytes; want 0 to 1 PiB", ErrSize, size)
	}
	if buf, ok, err := a.fromCache(size); ok || err != nil {
		return buf, err
	}
	a.growth.Lock()
	defer a.growth.Unlock()
	r := request{Allocator: a, size: size}
	return r.serve()
}

func (a *Allocator) fromCache(size int64) (buf Buffer, ok bool, err error) {
	a.mu.Lock()
	a.forgetGoneGraphs()
	if !a.closed && a.held() > 0 && a.fences.Busy() {
		a.mu.Unlock()
		if err := a.poll(); err != nil {
			return Buffer{}, false, wrap(err)
		}
		a.mu.Lock()
	}
	defer a.mu.Unlock()
	switch {
	case a.closed:
		return Buffer{}, false, ErrClosed
	case size == 0:
		return Buffer{}, true, nil
	}
	if buf, ok = a.take(size, false, a.poolFor(size), a.reserve); ok {
		a.stats.Hits++
	} else {
		a.stats.Misses++
	}
	return buf, ok, nil
}

// request is an allocation that missed the cache. Its methods run under growth.
type request struct {
	*Allocator
	size    int64
	buf     Buffer
	refusal error // of the driver, at the last attempt to grow
}

func (r *request) served() bool { return r.buf.block != nil }

func (r *request) serve() (Buffer, error) {
	var closed, capturing bool
	r.locked(func() { closed, capturing = r.closed, len(r.captures) > 0 })
	if closed {
		return Buffer{}, ErrClosed
	}
	// Another goroutine may have grown the cache while this one waited for its turn.
	if r.search(r.poolFor(r.size), r.reserve) {
		return r.buf, nil
	}
	err := r.grow()
	if err == nil && !r.served() && !r.searchAll() && !capturing && units.RoundUp(r.size, pageSize) <= r.limit {
		err = r.makeRoom()
	}
	if err == nil && !r.served() {
		r.locked(func() { r.buf, _ = r.take(r.size, true, r.small, r.large) })
	}
	switch {
	case r.served():
		return r.buf, nil
	case err != nil:
		return Buffer{}, wrap(err)
	}
	return Buffer{}, r.failure(capturing)
}

func (r *request) search(pools ...*pool) (ok bool) {
	r.locked(func() { r.buf, ok = r.take(r.size, false, pools...) })
	return ok
}

func (r *request) searchAll() bool { return r.search(r.small, r.reserve, r.large) }

// grow serves the request from a new segment: one of the usual size, or else the least
// that will do. Lack of room is no error.
func (r *request) grow() error {
	var room, usual int64
	r.locked(func() { room, usual = r.room(), r.segmentSize(r.size) })
	least := units.RoundUp(r.size, pageSize)
	r.refusal = nil
	if room < least {
		return nil
	}
	size := min(usual, room)
	memory, err := r.pin(size)
	if errors.Is(err, cudaext.ErrOutOfMemory) && size > least {
		memory, err = r.pin(least)
	}
	switch {
	case errors.Is(err, cudaext.ErrOutOfMemory):
		r.refusal = err
	case err != nil:
		return err
	default:
		r.locked(func() {
			p := r.poolFor(r.size)
			r.addSegment(memory, p)
			r.buf, _ = r.take(r.size, true, p)
		})
	}
	return nil
}

func (r *request) makeRoom() error {
	for range maxRounds {
		waited, err := r.waitForCopies(func() bool { return r.searchAll() || r.nothingHeld() })
		if err != nil || r.served() || r.searchAll() {
			return err
		}
		var capturing bool
		r.locked(func() { capturing = r.followsOpenCapture() })
		if capturing {
			return nil // the rest waits for the whole device
		}
		if err := r.waitForGraphs(); err != nil || r.searchAll() {
			return err
		}
		released, err := r.release(r.small, r.large, r.reserve)
		if err == nil && released {
			r.locked(func() { r.forcedReleases++ })
			err = r.grow()
		}
		if err != nil || r.served() || !waited && !released {
			return err
		}
	}
	return nil
}

func (r *request) failure(capturing bool) *OOMError {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stats.Failures++
	return &OOMError{
		Size: r.size, Limit: r.limit, LimitSource: r.limitSource, Capturing: capturing || r.followsOpenCapture(), Driver: r.refusal,
		Allocated: r.allocated.Current(), Held: r.held(), Idle: r.reserved.Current() - r.active.Current(),
	}
}

// pin gets memory from the driver.
func (a *Allocator) pin(size int64) (memory []byte, err error) {
	err = a.relaxed(func() (err error) {
		memory, err = a.host.Alloc(size)
		return err
	})
	return memory, err
}
