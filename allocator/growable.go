package allocator

import (
	"context"
	"errors"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/pages"
)

// Growable is a buffer whose length changes while its address and its bytes stay, such as
// a key-value cache. Pages are mapped behind it as it grows, whatever the policy. It is safe
// for any number of goroutines.
type Growable struct {
	a *Allocator
	g *heap.Growable
}

// NewGrowable returns an empty buffer for use on stream, which can grow to maxSize bytes.
// It reserves addresses, and no memory yet. The caller must free it. On a device without the
// virtual memory calls the error wraps errors.ErrUnsupported.
func (a *Allocator) NewGrowable(maxSize int64, stream Stream) (*Growable, error) {
	return a.newGrowable(maxSize, stream, nil)
}

// NewGrowable is [Allocator.NewGrowable] in the scope.
func (s *Scope) NewGrowable(maxSize int64, stream Stream) (*Growable, error) {
	return s.a.newGrowable(maxSize, stream, s.scope)
}

// NewGrowable is [Allocator.NewGrowable] in the pool.
func (p *Pool) NewGrowable(maxSize int64, stream Stream) (*Growable, error) {
	return p.a.newGrowable(maxSize, stream, p.scope)
}

func (a *Allocator) newGrowable(maxSize int64, stream Stream, scope *heap.Scope) (*Growable, error) {
	g, err := a.heap.NewGrowable(maxSize, stream.s, scope, pages.Factory)
	if err != nil {
		return nil, err
	}
	return &Growable{a, g}, nil
}

// Resize changes the length to size bytes. New bytes are not cleared.
//
// Growing runs the same recovery as Alloc, but never overflows to the host. After a failure
// the buffer is as it was. Within the pages that it already has, it calls no driver.
//
// Shrinking does not wait, and work that is already queued may still use what is cut off. The
// pages stay for the buffer to take back, until another request needs them.
//
// While its stream is being captured, Resize fails with [ErrCapture]. So does a shrink while
// a recorded stream is, and, during any capture, regrowth on the default stream over bytes
// that other streams may still read.
func (g *Growable) Resize(size int64) error { return g.g.Resize(size, nil) }

// ResizeWait is Resize that waits for room to grow, on the device and in quotas, as
// [Allocator.AllocWait] does.
func (g *Growable) ResizeWait(ctx context.Context, size int64) error {
	if ctx == nil {
		return errors.New("cualloc: ResizeWait needs a context")
	}
	return g.g.Resize(size, g.a.waitFor(ctx))
}

// Len returns the present length.
func (g *Growable) Len() int64 { return g.g.View().Size }

// Buffer returns a view of the present length. It cannot be freed by itself, and is stale
// once any of it has been cut off. Its RecordStream and SetLabel, and a scope's Escape, act
// on the whole growable buffer.
func (g *Growable) Buffer() Buffer { return Buffer{g.g.View()} }

// RecordStream is [Buffer.RecordStream]. It holds for every later shrink too.
func (g *Growable) RecordStream(stream Stream) error { return g.g.RecordStream(stream.s) }

// Free is [Buffer.Free].
func (g *Growable) Free() error { return g.g.Free() }
