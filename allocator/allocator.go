package allocator

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync/atomic"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/debug"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/idle"
	"github.com/cualloc/cualloc/internal/core/pages"
	"github.com/cualloc/cualloc/internal/core/pressure"
	"github.com/cualloc/cualloc/internal/core/record"
	"github.com/cualloc/cualloc/internal/core/segments"
	"github.com/cualloc/cualloc/internal/core/waitq"
	"github.com/cualloc/cualloc/internal/fault"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/track/history"
	"github.com/cualloc/cualloc/internal/track/steps"
	"github.com/cualloc/cualloc/internal/units"
)

// Allocator caches the memory of one device. Get the process's own from [Default], or make one with [New].
type Allocator struct {
	heap   heap.Heap
	device cudaext.Device
	logger *slog.Logger
	queue  *waitq.Queue

	isDefault  bool
	idleStream idleStream

	recorder  *record.Recorder
	overflow  overflowRouter
	guards    debug.Guards
	idle      idle.Timer
	observers pressure.Hooks[*OOMError]

	steps     steps.Tracker
	peaks     history.Window
	stopTrace atomic.Pointer[func() error] // of the latest trace
	dumping   atomic.Bool                  // a snapshot is being saved for an error
}

// New returns an allocator for dev. It reserves nothing until it is used.
func New(dev cudaext.Device, opts ...Option) (*Allocator, error) {
	if isNil(dev) {
		return nil, errors.New("cualloc: the device is nil")
	}
	config, warnings, logger, err := loadSettings(opts)
	if err != nil {
		return nil, heap.Failed("cualloc", err)
	}
	if _, _, err := dev.MemInfo(); err != nil {
		return nil, fmt.Errorf("cualloc: the device is not usable: %w", err)
	}
	config = config.OnDevice(dev.Info().TotalBytes)
	a := &Allocator{device: dev, logger: logger}
	a.connect(config)
	if err := a.start(config); err != nil {
		return nil, fmt.Errorf("cualloc: the device is not usable: %w", err)
	}
	if config.TraceFile != "" {
		if err := a.traceToFile(config.TraceFile); err != nil {
			return nil, errors.Join(err, a.heap.Close().Err)
		}
	}
	a.idle.Update()
	settings.Log(logger, warnings...)
	a.warnIfOverflowIgnored(0)
	a.warnIfUnwritable("")
	return a, nil
}

// connect joins the rooms of the core.
func (a *Allocator) connect(config *settings.Config) {
	h := &a.heap
	recorder, watched := record.New(h, a.device)
	a.recorder, a.queue, a.overflow.Heap, a.overflow.a = recorder, waitq.New(h), h, a
	a.guards = debug.Guards{Heap: h, Report: func(o debug.Overrun) error { return (*GuardError)(&o) }}
	a.idle = idle.Timer{Heap: h, Log: func(err error) {
		a.logger.Error("cualloc: releasing idle memory", "key", "release_after_idle", "error", err)
	}}
	h.Init(a.device, watched, config, heap.Owner{
		Observer: recorder, Overflow: &a.overflow, Guards: a.guards, Fail: a.outOfMemory, Refuse: a.overQuota, FellBack: a.logFallback,
		// Handlers are the user's code, and this may be the goroutine of the runtime's cleanups.
		Log: func(err error) { go a.logger.Error("cualloc: freeing a dropped buffer", "error", err) },
	})
}

func isNil(dev cudaext.Device) bool {
	v := reflect.ValueOf(dev)
	return dev == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// start chooses the policy of the allocator's own memory.
func (a *Allocator) start(config *settings.Config) error {
	switch {
	case config.AutoPages && !config.NoCaching:
		return a.heap.Start(segments.Cached, pages.Factory)
	case !config.ExpandableSegments:
		return a.heap.Start(Segments.factory(config), nil)
	}
	noPages := a.heap.Start(Pages.factory(config), nil)
	if noPages == nil || fault.IsSticky(noPages) {
		return noPages
	}
	err := a.heap.Start(Segments.factory(config), nil)
	if err == nil && config.Get(settings.KeySegmentSlack).Source == settings.SourceDefault {
		_, err = a.heap.Configure(settings.UsualSegmentSlack) // the nearest thing to pages
	}
	a.logger.Warn("cualloc: expandable_segments has no effect, and segments are used: the device's virtual memory calls do not work",
		"key", "expandable_segments", "source", config.Get("expandable_segments").Source, "reason", noPages,
		settings.KeySegmentSlack, a.heap.Settings().Get(settings.KeySegmentSlack).Value)
	return err
}

func (a *Allocator) logFallback(noPages error) {
	if noPages == nil {
		a.logger.Info("cualloc: the device is full, so new memory now comes in pages that can move; this is logged once", "key", "expandable_segments")
		return
	}
	a.logger.Warn("cualloc: the device is full and its virtual memory calls do not work, so idle segments are trimmed instead; this is logged once",
		"key", "expandable_segments", "reason", noPages, settings.KeySegmentSlack, a.heap.Settings().Get(settings.KeySegmentSlack).Value)
}

// Device returns the device that the allocator was made for.
func (a *Allocator) Device() cudaext.Device { return a.device }

// Alloc returns size bytes for use on stream. They are not cleared, and the
// caller must free them. Zero bytes gives the empty buffer. When there is no room
// after every step of recovery, the error is an [*OOMError].
func (a *Allocator) Alloc(size int64, stream Stream) (Buffer, error) {
	x, err := a.heap.Alloc(size, stream.s, nil)
	return Buffer{x}, err
}

// EmptyCache waits for pending frees and returns idle memory to the driver, for
// other libraries and processes to use. The allocator does this by itself before
// it fails, so it never makes room for the allocator's own buffers.
func (a *Allocator) EmptyCache() error { return a.heap.EmptyCache() }

// AllowPeer lets work on another device read and write this allocator's buffers, those
// of the past and of the future. It fails with errors.ErrUnsupported if the hardware
// cannot.
//
// RecordStream knows only this device's streams. Before freeing a buffer that a peer
// uses, make the buffer's own stream wait for an event of the peer's.
func (a *Allocator) AllowPeer(peer cudaext.Device) error {
	if isNil(peer) {
		return errors.New("cualloc: the peer is nil")
	}
	return a.heap.AllowPeer(peer)
}

// Check recomputes every counter and index from the blocks. An error is a bug in
// the allocator. It blocks all other calls while it walks every block.
func (a *Allocator) Check() error { return a.heap.Check() }

// Close refuses further allocations, fails those that wait, and returns idle memory
// to the driver. If buffers are still live it returns a [*LeakError]; they and the
// streams stay valid, and freeing the last one releases the rest. The same holds for
// the pools of graphs. Close may be called again, and never closes the device.
//
// An allocator from [Default] is shared, so it stays open. There Close only completes the trace, if one is being written.
func (a *Allocator) Close() (err error) {
	if a.isDefault {
		return a.endTrace()
	}
	a.queue.Close()
	a.heap.Collect(pressure.Always) // a dropped collected buffer is no leak
	// Deferred, since the trace's writer may panic.
	defer func() {
		left := a.heap.Close()
		a.idle.Update()
		if left.Live.Buffers > 0 {
			err = errors.Join(err, &LeakError{left.Live.Buffers, left.Live.Bytes, holdersFrom(left.Holders)})
		}
		if left.Graphs > 0 {
			err = errors.Join(err, fmt.Errorf("cualloc: never closed: %s with the memory of a graph", text.Count(left.Graphs, "pool")))
		}
		if left.Leased > 0 {
			err = errors.Join(err, fmt.Errorf("cualloc: other processes still have %s open; close again once they are done, and only then close the device",
				units.Format(left.Leased)))
		}
		err = errors.Join(err, left.Err)
	}()
	return a.endTrace()
}

func (a *Allocator) endTrace() error {
	if stop := a.stopTrace.Swap(nil); stop != nil {
		return (*stop)()
	}
	return nil
}
