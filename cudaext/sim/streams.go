package sim

import (
	"fmt"
	"sync/atomic"

	"github.com/cualloc/cualloc/cudaext"
)

// stream outlives its handle while queued work or an event refers to it.
type stream struct {
	id                uint64 // never reused
	handle            cudaext.Stream
	queued, completed uint64 // counts of entries
	head, tail        *entry
	clock             *clock // what its next entry is ordered after
	lane              *lane  // while it is capturing
	branch            bool   // it runs a branch of a graph that was launched on handle
	disowned          atomic.Bool
}

// position is a point in a stream, with what that is ordered after.
type position struct {
	mark  mark
	clock *clock
}

func (s *stream) position() position { return position{s.mark(), s.clock} }

func (s *stream) mark() mark { return mark{s, s.queued} }

func (s *stream) String() string {
	if s.branch {
		return fmt.Sprintf("a branch of a graph on %v", &stream{handle: s.handle})
	}
	switch s.handle {
	case cudaext.LegacyStream:
		return "the legacy stream"
	case cudaext.PerThreadStream:
		return "the per-thread stream"
	}
	return fmt.Sprintf("stream %#x", uintptr(s.handle))
}

// CreateStream makes a stream that is not ordered with the legacy stream.
func (d *Device) CreateStream() (cudaext.Stream, error) {
	if err := d.begin(CallCreateStream); err != nil {
		return 0, err
	}
	defer d.mu.Unlock()
	d.streamIDs++
	s := &stream{id: d.streamIDs}
	s.handle = cudaext.Stream(d.streams.add(s))
	d.resources.Streams++
	return s.handle, nil
}

// DestroyStream frees the handle for reuse. Work on the stream stays queued.
func (d *Device) DestroyStream(s cudaext.Stream) error {
	if err := d.begin(CallDestroyStream); err != nil {
		return err
	}
	defer d.mu.Unlock()
	if s <= cudaext.PerThreadStream {
		return d.misuse(CallDestroyStream, cudaext.ErrInvalidHandle, "stream %d belongs to the driver", s)
	}
	st, err := d.createdStream(CallDestroyStream, s)
	if err != nil {
		return err
	}
	if st.lane != nil {
		return d.misuse(CallDestroyStream, errIllegalState, "%v is capturing", st)
	}
	st.clock = nil
	d.streams.remove(uint64(s))
	d.resources.Streams--
	return nil
}

// StreamID is cuStreamGetId: a number that, unlike the handle, is never reused. It is 0 while
// the stream is being captured.
func (d *Device) StreamID(s cudaext.Stream) (uint64, error) {
	if err := d.begin(CallStreamID); err != nil {
		return 0, err
	}
	defer d.mu.Unlock()
	st, err := d.stream(CallStreamID, s)
	if err != nil || st.lane != nil {
		return 0, err
	}
	return st.id, nil
}

// SynchronizeStream completes the work on s and all that it is ordered after.
func (d *Device) SynchronizeStream(s cudaext.Stream) error {
	if err := d.begin(CallSynchronizeStream); err != nil {
		return err
	}
	defer d.mu.Unlock()
	st, err := d.stream(CallSynchronizeStream, s)
	if err != nil {
		return err
	}
	if err := d.checkStreamWait(CallSynchronizeStream, st); err != nil {
		return err
	}
	d.epoch.Add(1)
	if st == &d.legacy {
		d.complete(d.perThread.mark())
	}
	d.complete(st.mark())
	return d.broken()
}

// Synchronize completes all queued work.
func (d *Device) Synchronize() error {
	if err := d.begin(CallSynchronize); err != nil {
		return err
	}
	defer d.mu.Unlock()
	if err := d.checkContextWait(CallSynchronize); err != nil {
		return err
	}
	d.epoch.Add(1)
	d.completeAll()
	return d.broken()
}

// HostWaits counts the calls that have waited for work, and those of [Device.Finish].
func (d *Device) HostWaits() uint64 { return d.epoch.Load() - 1 + d.otherWaits.Load() }

// Finish completes all queued work, as if time had passed. It is not a driver
// call, so it is neither counted nor intercepted.
func (d *Device) Finish() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.epoch.Add(1)
	d.completeAll()
}

func (d *Device) stream(c Call, s cudaext.Stream) (*stream, error) {
	switch {
	case s <= cudaext.LegacyStream && d.perThread.lane != nil:
		return nil, d.perThread.lane.capture.ruin(d.misuse(c, errCaptureImplicit, "a stream that the legacy stream waits for is capturing"))
	case s <= cudaext.LegacyStream, d.config.Peer:
		return &d.legacy, nil
	case s == cudaext.PerThreadStream:
		return &d.perThread, nil
	}
	return d.createdStream(c, s)
}

func (d *Device) createdStream(c Call, s cudaext.Stream) (*stream, error) {
	if st := d.streams.get(uint64(s)); st != nil {
		return st, nil
	}
	return nil, d.misuse(c, cudaext.ErrInvalidHandle, "stream %#x was destroyed, or never created on this device", uintptr(s))
}

// orderWithLegacy makes the legacy stream and the blocking streams wait for each
// other. Of those there is one here: all threads share the per-thread stream.
func (d *Device) orderWithLegacy(s *stream) {
	switch s {
	case &d.legacy:
		d.wait(s, d.perThread.mark(), d.perThread.clock)
	case &d.perThread:
		d.wait(s, d.legacy.mark(), d.legacy.clock)
	}
}

// wait orders later entries of s after m, which is itself ordered after earlier.
func (d *Device) wait(s *stream, m mark, earlier *clock) {
	if !m.pending() || m.stream == s || s.clock.seen(m.stream) >= m.seq {
		return
	}
	s.clock = s.clock.join(earlier).join(clockOf(m))
	if s.clock.size() > 2*d.queue.length { // so at least half of its marks are complete
		s.clock = s.clock.pruned()
	}
	e := d.queue.newEntry()
	e.after = m
	d.queue.push(s, e)
}
