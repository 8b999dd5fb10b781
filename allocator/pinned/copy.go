package pinned

import (
	"cmp"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/order"
)

// CopyToDevice queues a copy of the whole buffer to dst on stream, and does not wait. The
// buffer may be freed at once, but its bytes must not be changed until the copy completes.
func (b Buffer) CopyToDevice(dst cudaext.Ptr, stream cudaext.Stream) error {
	return b.useOn(stream, func(memory []byte) error { return b.owner.host.CopyToDevice(dst, memory, stream) })
}

// CopyFromDevice queues a copy from src into the whole buffer on stream, and does not wait.
// Wait for the stream before reading the bytes.
func (b Buffer) CopyFromDevice(src cudaext.Ptr, stream cudaext.Stream) error {
	return b.useOn(stream, func(memory []byte) error { return b.owner.host.CopyToHost(memory, src, stream) })
}

// RecordStream notes that the work queued on stream so far uses the buffer, so that Free
// holds its memory until that has completed. Call it after queueing your own copy or kernel,
// each time: unlike the RecordStream of device buffers, it does not cover later work.
// If the driver fails, RecordStream returns that error and the use is noted all the same.
func (b Buffer) RecordStream(stream cudaext.Stream) error { return b.useOn(stream, nil) }

// streamUses is the pending uses on one handle. The handle may pass to a new stream meanwhile,
// which is safe since every fence but the last has an event of its own.
type streamUses struct {
	queue   order.Queue[use]
	pending int
}

type use struct {
	block *block
	on    *streamUses
}

// useOn guards the buffer for the work that queue puts on stream or, if queue is nil, for
// the work that is there.
func (b Buffer) useOn(stream cudaext.Stream, queue func([]byte) error) error {
	a := b.owner
	switch {
	case a == nil:
		return nil
	case stream == cudaext.PerThreadStream:
		return fmt.Errorf("%w: handle 2 names a different stream on each thread, and goroutines change threads", ErrStream)
	}
	// The use is counted first, so that a Free on another goroutine cannot slip in.
	var memory []byte
	var err error
	a.locked(func() {
		if err = b.checkLive(); err == nil {
			b.block.Data.uses++
			memory = b.bytes()
		}
	})
	if err != nil {
		return err
	}
	err = a.guard(b.block, memory, stream, queue)
	var last bool
	a.locked(func() {
		a.endUse(b.block)
		last = a.abandoned()
	})
	if last {
		return cmp.Or(err, a.EmptyCache())
	}
	return err
}

func (a *Allocator) guard(b *block, memory []byte, stream cudaext.Stream, queue func([]byte) error) error {
	captured, err := a.isCapturing(stream)
	if err != nil {
		if queue == nil {
			// An event might be captured and say nothing.
			a.locked(func() { _ = a.fence(b, &streamUses{queue: order.Queue[use]{Deferred: true}}) }) // records none, so cannot fail
		}
		return wrap(err)
	}
	if captured {
		if err := a.holdForGraphs(b, stream); err != nil {
			return err
		}
	}
	if queue != nil {
		err = queue(memory)
	}
	if err != nil || captured {
		return wrap(err)
	}
	return wrap(a.record(b, stream))
}

// record puts a fence for b on stream. If the driver fails, the fence is one that only a
// wait for the whole device completes.
func (a *Allocator) record(b *block, stream cudaext.Stream) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var err error
	for err == nil && !a.fences.HasSpare() {
		a.mu.Unlock()
		err = a.supplyEvent()
		a.mu.Lock()
	}
	l := a.streams[stream]
	if l == nil {
		l = &streamUses{queue: order.Queue[use]{Handle: stream}}
		a.streams[stream] = l
	}
	if err = cmp.Or(err, a.fence(b, l)); err != nil {
		// A later event would vouch for this fence, perhaps from another stream.
		delete(a.streams, stream)
	}
	return err
}

// supplyEvent recycles completed events or makes one, so that there are about as many as
// pending copies.
func (a *Allocator) supplyEvent() error {
	return a.relaxed(func() error {
		var err error
		var enough bool
		a.locked(func() { err, enough = a.fences.Poll(), a.fences.HasSpare() })
		if err != nil || enough {
			return err
		}
		event, err := a.dev.CreateEvent()
		if err == nil {
			a.locked(func() { a.fences.AddSpare(event) })
		}
		return err
	})
}

// poll caches the freed buffers whose copies have completed.
func (a *Allocator) poll() error {
	return a.relaxed(func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.fences.Poll()
	})
}

// fence runs under mu.
func (a *Allocator) fence(b *block, l *streamUses) error {
	b.Data.uses++
	l.pending++
	var uses order.Uses[use]
	a.fences.AddUse(&uses, &l.queue, true)
	_, err := a.fences.Enqueue(&uses, use{b, l})
	return err
}

// completed runs under mu.
func (a *Allocator) completed(queue *order.Queue[use], u use) {
	if u.on.pending--; u.on.pending == 0 && a.streams[queue.Handle] == u.on {
		delete(a.streams, queue.Handle)
	}
	a.endUse(u.block)
}
