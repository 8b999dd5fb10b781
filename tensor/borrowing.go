package tensor

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/optional"
)

// graphPoll is how often a loan that has ended asks whether its graphs are gone.
const graphPoll = 50 * time.Millisecond

// borrowing is a loan and the work that must end before it is returned, since the lender may
// reuse the memory at once. The root's goroutine notes each use as it is queued. So a loan that is
// dropped needs nothing of the stream, which by then may be captured or destroyed.
type borrowing struct {
	engine   *engine
	ptr      cudaext.Ptr
	giveBack func() error // may be nil

	mu      sync.Mutex
	event   cudaext.Event                // after the last use outside a capture; 0 before the first
	graphs  map[uint64]optional.Follower // by capture, of those that used the memory
	unknown bool                         // the driver failed to note a use, so only the root's Close will do
}

// noteUse covers the work queued so far on the engine's stream.
func (b *borrowing) noteUse() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.markStream()
	b.unknown = b.unknown || err != nil
	return err
}

// markStream needs mu.
func (b *borrowing) markStream() error {
	dev, stream := b.engine.device, b.engine.stream.Handle()
	capture, err := optional.Of(dev).CaptureID(stream)
	switch {
	case err != nil || b.graphs[capture] != nil:
		return err
	case capture != 0:
		graph, err := optional.Of(dev).FollowCapture(stream)
		if err == nil {
			b.graphs[capture] = graph
		}
		return err
	case b.event == 0:
		if b.event, err = dev.CreateEvent(); err != nil {
			return err
		}
	}
	return dev.RecordEvent(b.event, stream)
}

// end is for the root's goroutine, when the last tensor is freed.
func (b *borrowing) end(sh *share) error {
	var err error
	if !b.engine.retired() {
		err = b.noteUse() // the program's own kernels count too
	}
	if b.held() {
		sh.leaveLater()
		return err
	}
	return sh.leave()
}

// held reports whether there may be work on the memory that the event does not cover.
func (b *borrowing) held() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, graph := range b.graphs {
		if !graph.Gone() {
			return true
		}
	}
	return b.unknown
}

// settle waits for the work and returns the loan, on any goroutine.
func (b *borrowing) settle() error {
	for b.held() && !b.engine.isClosing() {
		select {
		case <-b.engine.closing:
		case <-time.After(graphPoll):
		}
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
	for _, graph := range b.graphs {
		err = errors.Join(err, graph.Close())
	}
	if b.event != 0 {
		err = errors.Join(err, dev.DestroyEvent(b.event))
	}
	return err
}
