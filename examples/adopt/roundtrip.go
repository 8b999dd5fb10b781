package adopt

import (
	"errors"

	"github.com/cualloc/cualloc/allocator"
)

// RoundTrip stands for a user's code: it sends data through two device buffers.
func RoundTrip(from allocator.Source, s allocator.Stream, data []byte) (_ []byte, err error) {
	scope := from.Scope("round trip")
	defer func() { err = errors.Join(err, scope.Close()) }() // frees both, and does not wait

	size := int64(len(data))
	in, err := scope.Alloc(size, s)
	if err != nil {
		return nil, err
	}
	out, err := scope.Alloc(size, s)
	if err != nil {
		return nil, err
	}
	if err := in.CopyFromHost(data); err != nil {
		return nil, err
	}
	if err := from.Owner().Device().Copy(out.Ptr(), in.Ptr(), size, s.Handle()); err != nil {
		return nil, err
	}
	result := make([]byte, size)
	return result, out.CopyToHost(result)
}
