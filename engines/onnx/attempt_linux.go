package onnx

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

// errNoRoom ends an attempt so that its run can wait. It never reaches users.
var errNoRoom = errors.New("no room for now")

// attempt is one try of a run that may wait. It keeps the room that was waited for until it ends,
// as buffers in use or spare. Otherwise the next waiter would take that between two layers, and
// two runs could go on failing each other.
type attempt struct {
	ctx    context.Context
	memory *memory
	room   int64
	// recovers lets a request within the room run the allocator's recovery, and so count as a
	// failure if that does not help.
	recovers bool

	mu                    sync.Mutex // never held while allocating, which may run the user's code
	used                  map[cudaext.Ptr]int64
	spare                 []allocator.Buffer
	usedBytes, spareBytes int64
	short                 []int64 // the sizes in use and the one that found no room
	ended                 bool
}

// rounded is the least that a buffer counts toward a quota.
func rounded(size int64) int64 { return (size + 511) &^ 511 }

func newAttempt(ctx context.Context, m *memory, room []allocator.Buffer, recovers bool) *attempt {
	t := &attempt{ctx: ctx, memory: m, recovers: recovers, used: map[cudaext.Ptr]int64{}, spare: room}
	for _, buf := range room {
		t.room += rounded(buf.Len())
	}
	t.spareBytes = t.room
	return t
}

// alloc returns a buffer on the session's stream.
func (t *attempt) alloc(size int64) (allocator.Buffer, error) {
	if err := t.ctx.Err(); err != nil {
		return allocator.Buffer{}, withCause(t.ctx, err)
	}
	buf, ok := t.takeSpare(size)
	var err error
	if !ok {
		buf, ok, err = t.memory.source.TryAlloc(size, t.memory.stream)
	}
	if !ok && err == nil {
		buf, err = t.exchange(size)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.short = append(slices.Sorted(maps.Values(t.used)), size)
	} else if size > 0 {
		t.used[buf.Ptr()] = size
		t.usedBytes += rounded(size)
	}
	return buf, err
}

func (t *attempt) takeSpare(size int64) (buf allocator.Buffer, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.spare, func(b allocator.Buffer) bool { return b.Len() == size })
	if i < 0 {
		return buf, false
	}
	buf = t.spare[i]
	t.spare = slices.Delete(t.spare, i, i+1)
	t.spareBytes -= rounded(size)
	return buf, true
}

// exchange gives up the spare buffers for one of this size, and one that holds the rest of the room.
func (t *attempt) exchange(size int64) (buf allocator.Buffer, err error) {
	source, stream := t.memory.source, t.memory.stream
	t.mu.Lock()
	spare, rest := t.spare, t.room-t.usedBytes-rounded(size)
	t.spare, t.spareBytes = nil, 0
	t.mu.Unlock()
	if err := release(spare...); err != nil {
		return buf, err
	}
	ok := true
	if t.recovers && rest >= 0 {
		buf, err = source.Alloc(size, stream)
	} else {
		buf, ok, err = source.TryAlloc(size, stream)
	}
	switch {
	case err != nil:
		return buf, err
	case !ok:
		return buf, errNoRoom
	case rest <= 0:
		return buf, nil
	}
	filler, ok, err := source.TryAlloc(rest, stream)
	if ok {
		err = t.free(filler)
	}
	if err != nil {
		return allocator.Buffer{}, errors.Join(err, release(buf))
	}
	return buf, nil
}

// free keeps a buffer as a spare if the room would shrink without it.
func (t *attempt) free(buf allocator.Buffer) error {
	t.mu.Lock()
	t.usedBytes -= rounded(t.used[buf.Ptr()])
	delete(t.used, buf.Ptr())
	keep := !t.ended && t.usedBytes+t.spareBytes < t.room
	if keep {
		t.spare = append(t.spare, buf)
		t.spareBytes += rounded(buf.Len())
	}
	t.mu.Unlock()
	if keep {
		return nil
	}
	return release(buf)
}

// end gives the room back. If a request failed, it returns the sizes that the run needed then.
func (t *attempt) end() (short []int64, err error) {
	t.mu.Lock()
	short, spare := t.short, t.spare
	t.spare, t.ended = nil, true
	t.mu.Unlock()
	return short, release(spare...)
}
