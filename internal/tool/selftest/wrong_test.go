package selftest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/optional"
	"github.com/cualloc/cualloc/internal/seal"
)

// Each of these devices is wrong in one way.
type (
	ignoresWaitEvent  struct{ cudaext.Device }
	ignoresStreamWait struct{ cudaext.Device }
	ignoresEventWait  struct{ cudaext.Device }
	alwaysDone        struct{ cudaext.Device }
	neverDone         struct{ cudaext.Device }
	losesLaunches     struct{ cudaext.Device }
	noLaunch          struct{ cudaext.Graphs }
)

func (ignoresWaitEvent) WaitEvent(cudaext.Stream, cudaext.Event) error { return nil }
func (ignoresStreamWait) SynchronizeStream(cudaext.Stream) error       { return nil }
func (ignoresEventWait) SynchronizeEvent(cudaext.Event) error          { return nil }
func (alwaysDone) QueryEvent(cudaext.Event) (bool, error)              { return true, nil }
func (neverDone) QueryEvent(cudaext.Event) (bool, error)               { return false, nil }
func (noLaunch) Launch(cudaext.Graph, cudaext.Stream) error            { return nil }

func (d losesLaunches) Graphs() (cudaext.Graphs, error) {
	graphs, err := d.Device.Graphs()
	return noLaunch{graphs}, err
}

// waitsLate looks at an event when the stream's next read is due, not at WaitEvent.
type waitsLate struct {
	cudaext.Device
	waits map[cudaext.Stream]cudaext.Event
}

func (d waitsLate) WaitEvent(s cudaext.Stream, e cudaext.Event) error {
	d.waits[s] = e
	return nil
}

func (waitsLate) DestroyEvent(cudaext.Event) error { return nil }

func (d waitsLate) CopyToHost(dst []byte, src cudaext.Ptr, s cudaext.Stream) (err error) {
	if e, ok := d.waits[s]; ok {
		delete(d.waits, s)
		err = d.Device.WaitEvent(s, e)
	}
	return errors.Join(err, d.Device.CopyToHost(dst, src, s))
}

// splitsLegacy takes the legacy stream's second handle for another stream.
type splitsLegacy struct {
	cudaext.Device
	other cudaext.Stream
}

func (d splitsLegacy) CopyToHost(dst []byte, src cudaext.Ptr, s cudaext.Stream) error {
	if s == cudaext.LegacyStream {
		s = d.other
	}
	return d.Device.CopyToHost(dst, src, s)
}

// handleAsID gives a stream the id of every earlier one with its handle.
type handleAsID struct{ optional.Calls }

func (handleAsID) StreamID(s cudaext.Stream) (uint64, error) { return uint64(s), nil }

// withCalls wraps a device's optional calls in a T.
func withCalls[T ~struct{ optional.Calls }](d *fast) cudaext.Device {
	d.Seal = seal.Around(T{optional.Of(d)})
	return d
}

// hidesCaptures says that no stream is being captured.
type hidesCaptures struct{ optional.Calls }

func (hidesCaptures) CaptureID(cudaext.Stream) (uint64, error) { return 0, nil }

func (hidesCaptures) Watch(cudaext.Stream) func() (uint64, error) { return nil }

// endsGraphsEarly destroys a user object with the graph that was captured, not with its executables.
type (
	endsGraphsEarly struct{ optional.Calls }
	goneAtTheEnd    struct{ optional.Follower }
)

func (d endsGraphsEarly) FollowCapture(s cudaext.Stream) (optional.Follower, error) {
	f, err := d.Calls.FollowCapture(s)
	return goneAtTheEnd{f}, err
}

func (f goneAtTheEnd) Gone() bool { return !f.Open() }

// neverRelaxes has no relaxed capture mode.
type neverRelaxes struct{ optional.Calls }

func (neverRelaxes) Relax() int32  { return 0 }
func (neverRelaxes) Unrelax(int32) {}

// wrongMemory wraps a device's virtual memory.
type wrongMemory struct {
	cudaext.Device
	wrap func(cudaext.VirtualMemory) cudaext.VirtualMemory
}

func (d wrongMemory) VirtualMemory() (cudaext.VirtualMemory, error) {
	vm, err := d.Device.VirtualMemory()
	return d.wrap(vm), err
}

// ownPages gives each mapping memory of its own.
type ownPages struct{ cudaext.VirtualMemory }

func (vm ownPages) Map(p cudaext.Ptr, size int64, _ cudaext.Page) error {
	page, err := vm.Create(size)
	if err != nil {
		return err
	}
	return errors.Join(vm.VirtualMemory.Map(p, size, page), vm.Release(page))
}

// harmsRunningWork calls harm if something is unmapped while a kernel runs.
type harmsRunningWork struct {
	cudaext.VirtualMemory
	dev  *fast
	harm func(unmapped cudaext.Ptr, size int64) error
}

func (vm harmsRunningWork) Unmap(p cudaext.Ptr, size int64) error {
	for _, e := range vm.dev.held {
		if done, _ := vm.dev.QueryEvent(e); !done {
			return errors.Join(vm.harm(p, size), vm.VirtualMemory.Unmap(p, size))
		}
	}
	return vm.VirtualMemory.Unmap(p, size)
}

func unmapHarms(d *fast, harm func(cudaext.Ptr, int64) error) cudaext.Device {
	return wrongMemory{d, func(vm cudaext.VirtualMemory) cudaext.VirtualMemory { return harmsRunningWork{vm, d, harm} }}
}

func TestWrongDevicesFailTheirRows(t *testing.T) {
	const wrongByte = `byte \d+ of`
	for _, c := range []struct {
		name   string
		wrap   func(*fast) cudaext.Device
		fails  string
		detail string
		passes string // a neighbouring row, which the fault leaves alone
	}{
		{"ignores WaitEvent", func(d *fast) cudaext.Device { return ignoresWaitEvent{d} },
			"event/orders-streams event/wait-outlives-record virtual/alias patterns/segments patterns/pages driver/aliases-agree",
			`(byte \d+ of|the views of a page differ)`, "event/synchronize"},
		{"waits for an event's later record", func(d *fast) cudaext.Device { return waitsLate{d, map[cudaext.Stream]cudaext.Event{}} },
			"event/wait-outlives-record", wrongByte, "event/orders-streams"},
		{"reuses stream ids", withCalls[handleAsID],
			"stream/ids-are-not-reused foreign/segments foreign/pages", `(byte \d+ of|a new stream has the id)`, "stream/synchronize-destroyed"},
		{"hides captures", withCalls[hidesCaptures],
			"graph/capture-ids capture/undeclared-segments capture/undeclared-pages", `.*(a new capture has the id|byte \d+ of|ILLEGAL_ADDRESS)`, "capture/segments"},
		{"ends graphs early", withCalls[endsGraphsEarly],
			"graph/user-object capture/undeclared-segments capture/undeclared-pages", `.*(an executable of the graph exists|byte \d+ of|ILLEGAL_ADDRESS)`, "graph/witness"},
		{"never relaxes", withCalls[neverRelaxes],
			"graph/poll-beside-capture graph/alloc-beside-capture virtual/map-beside-capture", `.*not inside Relaxed`, "graph/capture-ids"},
		{"ignores SynchronizeStream", func(d *fast) cudaext.Device { return ignoresStreamWait{d} },
			"stream/synchronize", wrongByte, "event/synchronize"},
		{"ignores SynchronizeEvent", func(d *fast) cudaext.Device { return ignoresEventWait{d} },
			"event/synchronize stream/destroy-while-busy", `(byte \d+ of|an event is pending)`, "stream/synchronize"},
		{"reports events done early", func(d *fast) cudaext.Device { return alwaysDone{d} },
			"event/query patterns/segments patterns/pages", wrongByte, "event/new-is-complete"},
		{"never reports an event done", func(d *fast) cudaext.Device { return neverDone{d} },
			"event/query event/synchronize", `an event is pending`, "event/orders-streams"},
		{"has two legacy streams", func(d *fast) cudaext.Device {
			other, _ := d.CreateStream()
			return splitsLegacy{d, other}
		}, "stream/legacy-handles", wrongByte, "stream/synchronize"},
		{"has aliases that disagree", func(d *fast) cudaext.Device {
			return wrongMemory{d, func(vm cudaext.VirtualMemory) cudaext.VirtualMemory { return ownPages{vm} }}
		}, "virtual/alias driver/aliases-agree", `(byte \d+ of|the views of a page differ)`, "virtual/adjacent-pages"},
		{"faults running work at an unmap", func(d *fast) cudaext.Device {
			return unmapHarms(d, func(cudaext.Ptr, int64) error {
				d.FailNext(sim.CallCopy, cudaext.ErrIllegalAddress)
				return nil
			})
		}, "virtual/unmap-old-alias", `.*ILLEGAL_ADDRESS`, "virtual/move"},
		{"loses running work's writes at an unmap", func(d *fast) cudaext.Device {
			return unmapHarms(d, func(p cudaext.Ptr, size int64) error {
				before := make([]byte, size)
				return errors.Join(d.CopyToHost(before, p, 0), d.Synchronize(), d.CopyToDevice(p, before, 0), d.Synchronize())
			})
		}, "virtual/unmap-old-alias", wrongByte, "virtual/move"},
		{"loses launches of graphs", func(d *fast) cudaext.Device { return losesLaunches{d} },
			"graph/replay capture/segments", `(byte \d+ of|replay 1 gave a wrong result)`, "copy/round-trip"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for name := range strings.FieldsSeq(c.fails) {
				report, out := only(t, c.wrap(newFast(false)), name)
				if requireLines(t, out, name+` +FAIL +`+c.detail); report.OK {
					t.Errorf("passed:\n%s", out)
				}
			}
			_, out := only(t, c.wrap(newFast(false)), c.passes)
			requireLines(t, out, c.passes+` +ok`)
		})
	}
}

func named(report Report, result status) (names []string) {
	for _, row := range report.Rows {
		if row.Result == result {
			names = append(names, row.Name)
		}
	}
	return names
}

// rowsOfOrder leaves out kernels/unload-with-work-queued, which the simulator skips.
var rowsOfOrder = strings.Fields(`alloc/free-with-work-queued copy/source-reusable stream/legacy-handles stream/synchronize
	stream/synchronize-all stream/destroy-while-busy stream/synchronize-destroyed event/synchronize event/query event/orders-streams
	event/wait-outlives-record virtual/alias host/free-with-copy-queued host/mapped graph/replay graph/user-object virtual/unmap-old-alias virtual/map-beside-work patterns/segments patterns/pages
	growable/segments growable/pages foreign/segments foreign/pages driver/aliases-agree`)

func TestCorrectFastDevices(t *testing.T) {
	for instant, want := range map[bool][]string{false: nil, true: rowsOfOrder} {
		if instant && testing.Short() {
			continue
		}
		report, out := only(t, newFast(instant), "")
		if got := named(report, inconclusive); !report.OK || !slices.Equal(got, want) || report.Inconclusive != len(want) {
			t.Errorf("with long kernels instant (%v), %q are inconclusive, want %q:\n%s", instant, got, want, out)
		}
		if instant {
			requireLines(t, out, `event/query +inconclusive a kernel of 80ms had finished`, fmt.Sprintf(`PASS: .* skipped, %d inconclusive in`, len(want)))
		}
	}
}

// oneQueue runs all streams in the order of the calls, which hides that it ignores waits.
type oneQueue struct{ ignoresWaitEvent }

func (d oneQueue) CopyToHost(dst []byte, src cudaext.Ptr, s cudaext.Stream) error {
	return errors.Join(d.Synchronize(), d.Device.CopyToHost(dst, src, s))
}

func TestHiddenFaultIsNoPass(t *testing.T) {
	for _, dev := range []cudaext.Device{ignoresWaitEvent{newFast(true)}, oneQueue{ignoresWaitEvent{newFast(false)}}} {
		_, out := only(t, dev, "event/orders-streams")
		requireLines(t, out, `event/orders-streams +inconclusive`)
	}
}

func TestInconclusiveCheckIsTriedAgain(t *testing.T) {
	for _, name := range []string{"event/orders-streams", "driver/aliases-agree"} {
		dev := newFast(true)
		dev.Intercept(func(call sim.Call) error {
			if call == sim.CallDestroyStream { // as the first try ends
				dev.instant = false
			}
			return nil
		})
		_, out := only(t, dev, name)
		requireLines(t, out, name+` +ok`)
	}
}
