package sim

import (
	"sync/atomic"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/optional"
)

// These calls serve internal/optional. They are on the allocator's fast paths, and are neither
// counted nor intercepted.

var captureIDs atomic.Uint64

func (d inner) CaptureID(s cudaext.Stream) (uint64, error) {
	if s <= cudaext.LegacyStream || d.config.Peer {
		return 0, nil
	}
	if d.openCaptures.Load() == 0 && !d.mayFail.Load() && d.streams.get(uint64(s)) != nil {
		return 0, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.captureID(s)
}

func (d *Device) captureID(s cudaext.Stream) (uint64, error) {
	c, err := d.captureOf(s)
	switch {
	case c == nil:
		return 0, err
	case c.ruined != nil:
		return optional.RuinedCapture, nil //nolint:nilerr // that it is ruined is the answer
	}
	return c.id, nil
}

func (d inner) Watch(s cudaext.Stream) func() (uint64, error) {
	if s == cudaext.PerThreadStream {
		return func() (uint64, error) { return d.CaptureID(s) }
	}
	st := d.streams.get(uint64(s))
	if st == nil || st.disowned.Load() {
		return nil
	}
	return func() (uint64, error) {
		if d.openCaptures.Load() == 0 {
			return 0, nil
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.streams.get(uint64(s)) != st {
			return 0, nil
		}
		return d.captureID(s)
	}
}

// Disown makes s stand for a stream that another library has created.
func (d inner) Disown(s cudaext.Stream) { d.streams.get(uint64(s)).disowned.Store(true) }

// captureOf returns the open capture that s is part of, if any.
func (d *Device) captureOf(s cudaext.Stream) (*capture, error) {
	if err := d.broken(); err != nil || s <= cudaext.LegacyStream {
		return nil, err
	}
	st, err := d.stream(CallIsCapturing, s)
	if err != nil || st.lane == nil {
		return nil, err
	}
	return st.lane.capture, nil
}

func (d inner) FollowCapture(s cudaext.Stream) (optional.Follower, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c, err := d.captureOf(s)
	if err != nil {
		return nil, err
	}
	if c == nil || c.ruined != nil {
		c = &capture{ended: true}
	}
	return follower{d.Device, c}, nil
}

type follower struct {
	d *Device
	c *capture
}

func (f follower) Open() bool {
	f.d.mu.Lock()
	defer f.d.mu.Unlock()
	return !f.c.ended
}

func (f follower) Gone() bool {
	f.d.mu.Lock()
	defer f.d.mu.Unlock()
	return f.c.ended && !f.c.alive && !f.c.last.mark.pending()
}

func (follower) Close() error { return nil }

// How Relax has noted its caller.
const (
	notNoted int32 = iota
	notedEarly
	notedByName
)

// Relax does not find out who calls while no capture is open, since that takes microseconds. If
// one opens before Unrelax, every goroutine passes for relaxed until then.
func (d inner) Relax() int32 {
	switch {
	case d.config.Peer:
		return notNoted
	case d.openCaptures.Load() == 0:
		d.relaxedEarly.Add(1)
		return notedEarly
	}
	caller := currentGoroutine()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.relaxed[caller]++
	return notedByName
}

func (d inner) Unrelax(noted int32) {
	switch noted {
	case notedEarly:
		d.relaxedEarly.Add(-1)
	case notedByName:
		d.unrelax(currentGoroutine())
	}
}
