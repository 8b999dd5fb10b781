package sim

import (
	"bytes"
	"maps"
	"runtime"

	"github.com/cualloc/cualloc/cudaext"
)

// The driver's results for what capture forbids.
const (
	errIllegalState       cudaext.Result = 401
	errCaptureUnsupported cudaext.Result = 900
	errCaptureInvalidated cudaext.Result = 901
	errCaptureMerge       cudaext.Result = 902
	errCaptureUnjoined    cudaext.Result = 904
	errCaptureIsolation   cudaext.Result = 905
	errCaptureImplicit    cudaext.Result = 906
	errCapturedEvent      cudaext.Result = 907
)

// capture is a graph in the making.
type capture struct {
	graph
	id      uint64
	owner   goroutine
	members []*lane // the first began it
	ruined  error   // the call that did it
	ended   bool
}

// lane is a stream's part in a capture.
type lane struct {
	capture *capture
	stream  *stream
	index   int
	// seen says how much of each lane this one's next step comes after. Joining
	// the capture counts as one, and so does each piece of work.
	seen map[*lane]int
}

// capturedRecord is the state of an event that was last recorded in a capture.
type capturedRecord struct {
	capture *capture
	step    int
	seen    map[*lane]int
}

func (c *capture) join(s *stream) {
	l := &lane{capture: c, stream: s, index: c.lanes}
	l.seen = map[*lane]int{l: 1}
	s.lane = l
	c.members = append(c.members, l)
	c.lanes++
}

// add appends a step, unless the capture is ruined.
func (l *lane) add(c Call, s step) error {
	if l.capture.ruined != nil {
		return l.capture.invalidated(c)
	}
	s.lane = l.index
	l.capture.steps = append(l.capture.steps, s)
	return nil
}

func (c *capture) invalidated(call Call) error {
	return callError(call, errCaptureInvalidated, "an earlier call ruined the capture (%v)", c.ruined)
}

func (c *capture) ruin(err error) error {
	if c.ruined == nil {
		c.ruined = err
	}
	return err
}

func (l *lane) addWork(e *entry) error {
	l.seen[l]++
	e.spans = nil // each launch finds the memory anew
	return l.add(e.call, step{kind: workStep, work: e})
}

func (l *lane) record(ev *event) error {
	if err := l.add(CallRecordEvent, step{kind: recordStep}); err != nil {
		return err
	}
	ev.mark, ev.clock = mark{}, nil
	ev.captured = &capturedRecord{l.capture, len(l.capture.steps) - 1, maps.Clone(l.seen)}
	return nil
}

// waitInCapture is WaitEvent where the stream or the event is captured.
func (d *Device) waitInCapture(s *stream, record *capturedRecord) error {
	switch {
	case record == nil:
		return s.lane.capture.ruin(d.misuse(CallWaitEvent, errCaptureIsolation,
			"%v is capturing, and the event was not recorded in that capture", s))
	case record.capture.ended:
		err := d.misuse(CallWaitEvent, errCapturedEvent, "the event was last recorded in a capture that has ended")
		if s.lane != nil {
			return s.lane.capture.ruin(err)
		}
		return err
	case s == &d.legacy:
		return record.capture.ruin(d.misuse(CallWaitEvent, errCaptureImplicit, "the legacy stream cannot join a capture"))
	case s.lane == nil:
		record.capture.join(s)
	case s.lane.capture != record.capture:
		err := d.misuse(CallWaitEvent, errCaptureMerge, "%v and the event belong to different captures", s)
		return s.lane.capture.ruin(record.capture.ruin(err))
	}
	for l, n := range record.seen {
		s.lane.seen[l] = max(s.lane.seen[l], n)
	}
	return s.lane.add(CallWaitEvent, step{kind: waitStep, record: record.step})
}

// checkUnsafe refuses a call that only a relaxed thread may make during a capture.
func (d *Device) checkUnsafe(c Call) error {
	if len(d.captures) == 0 || d.relaxedEarly.Load() > 0 {
		return nil
	}
	caller := currentGoroutine()
	if d.relaxed[caller] > 0 {
		return nil
	}
	var err error
	for _, open := range d.captures {
		if d.config.ThreadLocal && open.owner != caller {
			continue
		}
		if err == nil {
			err = d.misuse(c, errCaptureUnsupported, "a capture is open, and the caller is not inside Relaxed")
		}
		_ = open.ruin(err)
	}
	return err
}

// checkContextWait refuses a call that waits for every stream during a capture.
func (d *Device) checkContextWait(c Call) error {
	if len(d.captures) == 0 {
		return nil
	}
	err := d.misuse(c, errCaptureUnsupported, "it waits for the whole context, and a capture is open")
	for _, open := range d.captures {
		_ = open.ruin(err)
	}
	return err
}

// checkStreamWait refuses a call that waits for s, if a capture forbids that.
func (d *Device) checkStreamWait(c Call, s *stream) error {
	if s.lane != nil {
		return s.lane.capture.ruin(d.misuse(c, errCaptureUnsupported, "it waits for %v, which is capturing", s))
	}
	return d.checkUnsafe(c)
}

// checkObservable refuses a query of ev or a wait for it, if a capture forbids that.
func (d *Device) checkObservable(c Call, ev *event) error {
	if ev.captured != nil {
		return ev.captured.capture.ruin(d.misuse(c, errCapturedEvent, "the event was last recorded in a capture"))
	}
	return d.checkUnsafe(c)
}

// beginUnsafe is begin for the calls that checkUnsafe guards.
func (d *Device) beginUnsafe(c Call) error {
	if err := d.begin(c); err != nil {
		return err
	}
	err := d.checkUnsafe(c)
	if err != nil {
		d.mu.Unlock()
	}
	return err
}

// goroutine stands in for a thread. That is exact for the capture mode, because
// the binding's Relaxed keeps a goroutine and its thread together.
type goroutine string

// currentGoroutine reads the number from "goroutine 7 [running]:".
func currentGoroutine() goroutine {
	var buffer [32]byte
	text := bytes.TrimPrefix(buffer[:runtime.Stack(buffer[:], false)], []byte("goroutine "))
	number, _, _ := bytes.Cut(text, []byte(" "))
	return goroutine(number)
}
