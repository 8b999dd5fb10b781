package allocator

// CopyFromHost copies data to the start of the buffer; use [Buffer.Slice] for another place. The
// copy follows the work queued on the buffer's stream and on those recorded on it, and has
// completed on return. For copies that do not wait, see package pinned.
//
// It copies nothing and gives [ErrSize] if data is longer than the buffer, [ErrNotLive] if that was
// freed, [ErrAsleep] while its pool sleeps, and [ErrCapture] while one of those streams is being captured.
//
// An adopted stream may be gone, so for a buffer of one the copy first waits for the whole device,
// and gives ErrCapture during any capture.
func (b Buffer) CopyFromHost(data []byte) error { return b.x.CopyFromHost(data) }

// CopyToHost fills data from the start of the buffer, and returns when data holds the bytes. It has
// the order and the checks of [Buffer.CopyFromHost].
func (b Buffer) CopyToHost(data []byte) error { return b.x.CopyToHost(data) }
