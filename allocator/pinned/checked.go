package pinned

import (
	"cmp"
	"fmt"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
)

// CopyToBuffer is [Buffer.CopyToDevice] to the start of dst, which must be live and at
// least as long. Both buffers may be freed at once.
//
// If stream is not dst's own, the copy runs after the work queued there so far and before what is
// queued there later. For a copy that overlaps with other work, allocate dst on stream.
// If dst's own is adopted, and so may be gone, the call first waits for the whole device.
func (b Buffer) CopyToBuffer(dst allocator.Buffer, stream allocator.Stream) error {
	return b.copyWith(dst, stream, b.CopyToDevice)
}

// CopyFromBuffer is [Buffer.CopyFromDevice] from the start of src, with the checks and
// the order of [Buffer.CopyToBuffer].
func (b Buffer) CopyFromBuffer(src allocator.Buffer, stream allocator.Stream) error {
	return b.copyWith(src, stream, b.CopyFromDevice)
}

func (b Buffer) copyWith(other allocator.Buffer, stream allocator.Stream, queue func(cudaext.Ptr, cudaext.Stream) error) error {
	if b.owner == nil {
		return nil
	}
	var err error
	b.owner.locked(func() { err = b.checkLive() })
	switch {
	case err != nil:
		return err
	case !other.Live():
		return fmt.Errorf("%w: the device's %v have been freed", ErrNotLive, other)
	case other.Len() < b.size:
		return fmt.Errorf("%w: a copy of %d bytes would overrun the device's %v", ErrSize, b.size, other)
	}
	if err := bridge.OrderBefore(other, stream); err != nil {
		return err
	}
	err = queue(other.Ptr(), stream.Handle())
	return cmp.Or(err, bridge.OrderAfter(other, stream)) // also after an error, since the copy may be queued
}
