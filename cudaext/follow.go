package cudaext

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// follower tells what has become of someone else's capture.
//
// The stream by which it was found may be destroyed at any time, so a witness, a stream of our
// own, joins the capture and is asked in its place. It adds no node. The graph holds a user
// object, whose destructor raises a flag.
type follower struct {
	device  *gpu
	witness Stream // 0 once the capture has ended
	flag    flag   // 0 once it was seen raised, or if the driver has no user objects
	gone    bool
}

// FollowCapture serves internal/optional.
func (g gpuInner) FollowCapture(s Stream) (interface {
	Open() bool
	Gone() bool
	Close() error
}, error,
) {
	d := g.device
	d.retire()
	defer g.Unrelax(g.Relax())
	f := &follower{device: d}
	if err := d.within(func() error { return f.attach(s) }); err != nil {
		d.retire(f)
		return nil, fmt.Errorf("following a capture: %w", err)
	}
	return f, nil
}

func (f *follower) attach(s Stream) error {
	info, err := f.device.captureInfo(s)
	if err != nil {
		return err
	}
	if info.status != captureStatusActive {
		f.gone = true
		return nil
	}
	if err := f.tieTo(info.graph); err != nil {
		return err
	}
	return f.join(s)
}

// tieTo leaves graph with the only reference to a user object that raises the flag.
func (f *follower) tieTo(graph graphTemplate) error {
	if cuUserObjectCreate.addr == 0 || cuUserObjectRelease.addr == 0 || cuGraphRetainUserObject.addr == 0 {
		return nil
	}
	flag, raise, err := newFlag()
	if err != nil {
		return err
	}
	var object uintptr
	if err := cuUserObjectCreate.call(uintptr(unsafe.Pointer(&object)), uintptr(flag), raise, 1, userObjectNoDestructorSync); err != nil {
		flag.free()
		return err
	}
	f.flag = flag
	err = cuGraphRetainUserObject.call(uintptr(graph), object, 1, 0)
	return errors.Join(err, cuUserObjectRelease.call(object, 1))
}

// join makes the witness part of the capture of s.
func (f *follower) join(s Stream) (err error) {
	d := f.device
	e, err := d.CreateEvent()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.DestroyEvent(e)) }()
	if f.witness, err = d.CreateStream(); err != nil {
		return err
	}
	order := func(first, then Stream) error {
		if err := d.RecordEvent(e, first); err != nil {
			return err
		}
		return d.WaitEvent(then, e)
	}
	if err := order(s, f.witness); err != nil {
		return err
	}
	// The stream that began the capture may have waited for s for the last time. A witness that
	// depends on nothing leaves nothing unjoined even then.
	err = cuStreamUpdateCaptureDependencies.call(uintptr(f.witness), 0, 0, captureSetDependencies)
	return errors.Join(err, order(f.witness, s))
}

// Open takes the capture for open while the driver does not answer.
func (f *follower) Open() bool {
	if f.witness == 0 {
		return false
	}
	if info, err := f.device.captureInfo(f.witness); err != nil || info.status != captureStatusNone {
		return true
	}
	g := gpuInner{f.device}
	defer g.Unrelax(g.Relax())
	if f.device.DestroyStream(f.witness) == nil { // or else the next call tries again
		f.witness = 0
	}
	return false
}

func (f *follower) Gone() bool {
	if f.flag != 0 && f.flag.raised() {
		f.flag.free()
		f.flag, f.gone = 0, true
	}
	return f.gone
}

func (f *follower) Close() error {
	f.device.retire(f)
	return nil
}

// retire frees what closed followers hold. A witness cannot be destroyed during its capture, nor
// a flag before it is raised, so those wait for the next call.
func (d *gpu) retire(closed ...*follower) {
	d.mu.Lock()
	all := slices.Concat(d.followers, closed)
	d.followers = nil
	d.mu.Unlock() // the last call on a closed device takes it
	all = slices.DeleteFunc(all, func(f *follower) bool {
		f.Open()
		f.Gone()
		return f.witness == 0 && f.flag == 0
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.followers = append(d.followers, all...)
}
