package tensor

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/optional"
)

// borrowing is a loan and the work that must end before it is returned, since the lender may
// reuse the memory at once. The root's goroutine notes each use as it is queued. So a loan that is
// dropped needs nothing of the stream, which by then may be captured or destroyed.
type borrowing struct {
	engine   *engine
	ptr      cudaext.Ptr
	giveBack func() error // may be nil

	mu      sync.Mutex
	event   cudaext.Event // after the last use outside a capture; 0 before the first
	unknown bool          // the driver failed to note a use, so only the root's Close will do
}

// noteUse covers the work that is queued so far on the engine's stream, given what noteCapture said of it.
func (b *borrowing) noteUse(capture uint64, err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil && capture == 0 {
		err = b.markStream()
	}
	b.unknown = b.unknown || err != nil
	return err
}

// markStream needs mu.
func (b *borrowing) markStream() (err error) {
	dev := b.engine.device
	if b.event == 0 {
		if b.event, err = dev.CreateEvent(); err != nil {
			return err
		}
	}
	return dev.RecordEvent(b.event, b.engine.stream.Handle())
}

// awaitsClose reports whether there may be work on the memory that the event does not cover.
func (b *borrowing) awaitsClose() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.unknown
}

// settle waits for the work and returns the loan, on any goroutine.
func (b *borrowing) settle() error {
	if b.awaitsClose() {
		<-b.engine.closing
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// Relaxed, or the wait would ruin a capture in global mode, as might the lender's own calls.
	dev := b.engine.device
	defer optional.Of(dev).Unrelax(optional.Of(dev).Relax())
	var err error
	switch {
	case b.engine.isClosing():
		err = dev.Synchronize()
	case b.event != 0:
		err = dev.SynchronizeEvent(b.event)
	}
	if err != nil {
		err = fmt.Errorf("the loan is not returned, since waiting for its work failed: %w", err)
	} else if b.giveBack != nil {
		err = b.giveBack()
	}
	if b.event != 0 {
		err = errors.Join(err, dev.DestroyEvent(b.event))
	}
	return err
}
