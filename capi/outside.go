//go:build cgo && linux

package capi

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

// An allocator can record only the streams of its own device. So uses on other devices are
// kept here. At the free, a stream of the buffer's device waits for an event of each, and the
// buffer is recorded on that stream. The host waits only where that fails.

// use is a stream of another device. Its legacy stream stands for the per-thread ones too.
type use struct {
	ordinal int
	stream  cudaext.Stream
}

// unknownUse is one on a stream that could not be recorded.
var unknownUse = use{ordinal: -1}

// outside has the uses of live buffers that their allocators do not know of.
var outside struct {
	sync.Mutex
	uses   map[allocator.Buffer][]use
	count  atomic.Int64           // of buffers, for the frees that have no such use
	opened map[int]cudaext.Device // those that were used while they had no allocator
}

func addUse(buf allocator.Buffer, u use) {
	outside.Lock()
	defer outside.Unlock()
	if outside.uses == nil {
		outside.uses = map[allocator.Buffer][]use{}
	}
	if !slices.Contains(outside.uses[buf], u) {
		outside.uses[buf] = append(outside.uses[buf], u)
	}
	outside.count.Store(int64(len(outside.uses)))
}

// allowForOutsideUses makes it safe to free buf, or returns why it is not.
func (s *source) allowForOutsideUses(buf allocator.Buffer) error {
	outside.Lock()
	uses := outside.uses[buf]
	outside.Unlock()
	if uses == nil {
		return nil
	}
	for _, u := range uses {
		if err := s.allowFor(buf, u); err != nil {
			return err
		}
	}
	outside.Lock()
	defer outside.Unlock()
	delete(outside.uses, buf)
	outside.count.Store(int64(len(outside.uses)))
	return nil
}

func (s *source) allowFor(buf allocator.Buffer, u use) error {
	if u == unknownUse {
		return s.waitForDevices()
	}
	dev, err := deviceAt(u.ordinal)
	if err != nil {
		return err
	}
	if isCapturing(dev, u.stream) {
		return fmt.Errorf("%w: it is used on stream %#x of device %d, which is being captured; free it after the graph's last launch",
			allocator.ErrCapture, uintptr(u.stream), u.ordinal)
	}
	if s.relayEvent(buf, dev, u.stream) == nil {
		return nil
	}
	return dev.Synchronize()
}

// errCaptureImplicit is the answer for the legacy stream while one that is ordered with it is captured.
const errCaptureImplicit cudaext.Result = 906

func isCapturing(dev cudaext.Device, stream cudaext.Stream) bool {
	graphs, err := dev.Graphs()
	if err != nil {
		return false
	}
	capturing, err := graphs.IsCapturing(stream)
	return capturing || errors.Is(err, errCaptureImplicit)
}

// deviceAt returns a device on which the program has a context.
func deviceAt(ordinal int) (cudaext.Device, error) {
	if s, _ := find(key(ordinal)); s != nil {
		return s.allocator.Device(), nil
	}
	outside.Lock()
	defer outside.Unlock()
	if dev := outside.opened[ordinal]; dev != nil {
		return dev, nil
	}
	dev, err := cudaext.Open(ordinal)
	if err != nil {
		return nil, err
	}
	if outside.opened == nil {
		outside.opened = map[int]cudaext.Device{}
	}
	outside.opened[ordinal] = dev
	return dev, nil
}

// relayEvent keeps buf from reuse until the work that is now queued on a stream of dev is complete.
func (s *source) relayEvent(buf allocator.Buffer, dev cudaext.Device, stream cudaext.Stream) (err error) {
	relay, err := s.relay.get(s.allocator)
	if err != nil {
		return err
	}
	event, err := dev.CreateEvent()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.DestroyEvent(event)) }()
	if err := dev.RecordEvent(event, stream); err != nil {
		return err
	}
	if err := s.allocator.Device().WaitEvent(relay.Handle(), event); err != nil {
		return err
	}
	return buf.RecordStream(relay)
}

func (s *source) waitForDevices() error {
	err := s.allocator.Device().Synchronize()
	for other := range inUse {
		if other.allocator != s.allocator {
			err = errors.Join(err, other.allocator.Device().Synchronize())
		}
	}
	return err
}

// relay is the stream that waits for other devices. It is made at first use.
type relay struct {
	stream atomic.Pointer[allocator.Stream]
}

func (r *relay) get(a *allocator.Allocator) (allocator.Stream, error) {
	if stream := r.stream.Load(); stream != nil {
		return *stream, nil
	}
	stream, err := a.NewStream() // under no lock, since a pressure callback may free
	if err != nil || r.stream.CompareAndSwap(nil, &stream) {
		return stream, err
	}
	if err := stream.Retire(); err != nil {
		return stream, err
	}
	return r.get(a)
}

func (r *relay) retire() {
	if stream := r.stream.Swap(nil); stream != nil {
		_ = stream.Retire() // otherwise closing the allocator destroys it
	}
}
