package order_test

import (
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
)

// device has streams whose work completes when a test says so, or when the host waits for it.
// Any call that a tracker has no business making panics.
type device struct {
	cudaext.Device
	calls    []string
	failures map[string]error // by call; each happens once
	marks    map[cudaext.Event]mark
	// The marks of each stream, and how many of them are complete.
	recorded, complete [streams + 1]int
	waits              uint64
}

// mark is the n-th recording on a stream.
type mark struct {
	stream cudaext.Stream
	n      int
}

func (d *device) call(format string, args ...any) error {
	call := fmt.Sprintf(format, args...)
	d.calls = append(d.calls, call)
	defer delete(d.failures, call)
	return d.failures[call]
}

func (d *device) RecordEvent(e cudaext.Event, s cudaext.Stream) error {
	if err := d.call("record %d on %s", e, stream(s)); err != nil {
		return err
	}
	d.recorded[s]++
	d.marks[e] = mark{s, d.recorded[s]}
	return nil
}

// QueryEvent calls an event complete that was never recorded, as the driver does.
func (d *device) QueryEvent(e cudaext.Event) (bool, error) {
	if err := d.call("query %d", e); err != nil {
		return false, err
	}
	m := d.marks[e]
	return m.n <= d.complete[m.stream], nil
}

func (d *device) SynchronizeEvent(e cudaext.Event) error {
	if err := d.call("wait for %d", e); err != nil {
		return err
	}
	m := d.marks[e]
	d.complete[m.stream] = max(d.complete[m.stream], m.n)
	d.waits++
	return nil
}

func (d *device) Synchronize() error {
	if err := d.call("wait for all"); err != nil {
		return err
	}
	d.complete = d.recorded
	d.waits++
	return nil
}

func (d *device) HostWaits() uint64 { return d.waits }
