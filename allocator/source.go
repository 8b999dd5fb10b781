package allocator

import "context"

// Source is where buffers come from: an [*Allocator], a [*Pool] or a [*Scope]. Code that takes a
// Source leaves it to its caller whether its memory has a label, a quota or a pool.
type Source interface {
	Alloc(size int64, stream Stream) (Buffer, error)
	TryAlloc(size int64, stream Stream) (buf Buffer, ok bool, err error)
	AllocWait(ctx context.Context, stream Stream, sizes ...int64) ([]Buffer, error)
	Scope(label string) *Scope
	// Owner returns the allocator behind the source, which has the device and the streams.
	// It is nil for a nil pointer.
	Owner() *Allocator
}

var _ = []Source{(*Allocator)(nil), (*Pool)(nil), (*Scope)(nil)}

// Owner returns a itself, as a [Source] must.
func (a *Allocator) Owner() *Allocator { return a }

// Owner returns the allocator that the pool belongs to.
func (p *Pool) Owner() *Allocator {
	if p == nil {
		return nil
	}
	return p.a
}

// Owner returns the allocator that the scope belongs to.
func (s *Scope) Owner() *Allocator {
	if s == nil {
		return nil
	}
	return s.a
}
