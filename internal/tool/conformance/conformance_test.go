package conformance_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/conformance"
)

// The run on the mock library is in package cudaext, since a process that has
// loaded the mock cannot reach a GPU.

// capacity also shows that the checks stay small.
const capacity = 16 << 20

func skippedOnSimulator(check conformance.Check) error {
	if strings.HasPrefix(check.Name, "kernels/") {
		return conformance.ErrSkipped
	}
	return nil
}

func TestSimulator(t *testing.T) {
	for _, check := range conformance.Checks() {
		t.Run(check.Name, func(t *testing.T) {
			dev := sim.New(capacity, sim.OtherProcesses())
			want := skippedOnSimulator(check)
			if err := check.Run(dev); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
			if err := dev.Err(); (err != nil) != (check.Misuses && want == nil) {
				t.Errorf("Misuses is %v, and the simulator saw: %v", check.Misuses, err)
			}
			if held := dev.Resources(); held != (sim.Resources{}) {
				t.Errorf("leaked %+v", held)
			}
		})
	}
}

func TestPeerChecksSkipOnSimulatorsAndLeakNothing(t *testing.T) {
	dev := sim.New(capacity)
	for _, check := range conformance.PeerChecks(sim.New(capacity, sim.Ordinal(1))) {
		if err := check.Run(dev); !errors.Is(err, conformance.ErrSkipped) {
			t.Errorf("%s: got %v, want a skip", check.Name, err)
		}
	}
	if held, err := dev.Resources(), dev.Err(); err != nil || held != (sim.Resources{}) {
		t.Errorf("got %v, and leaked %+v", err, held)
	}
}

func TestGPU(t *testing.T) {
	dev, err := cudaext.Open(0)
	if errors.Is(err, cudaext.ErrNoDriver) || errors.Is(err, cudaext.ErrStubDriver) ||
		errors.Is(err, cudaext.ErrNoDevice) || errors.Is(err, cudaext.ErrOldDriver) {
		testenv.NoGPU(t, err)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, check := range conformance.Checks() {
		t.Run(check.Name, func(t *testing.T) {
			if err := check.Run(dev); errors.Is(err, conformance.ErrSkipped) {
				testenv.NoGPU(t, err)
			} else if errors.Is(err, conformance.ErrInconclusive) {
				t.Log(err)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
	if err := dev.Close(); err != nil {
		t.Error(err)
	}
}

func TestWithoutVirtualMemoryOnlyItsChecksSkip(t *testing.T) {
	for _, check := range conformance.Checks() {
		want := skippedOnSimulator(check)
		if strings.HasPrefix(check.Name, "virtual/") {
			want = conformance.ErrSkipped
		}
		if err := check.Run(sim.New(capacity, sim.NoVirtualMemory())); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", check.Name, err, want)
		}
	}
}

func TestFailedCallIsReportedAndLeaksNothing(t *testing.T) {
	calls := []sim.Call{sim.CallAlloc, sim.CallCreateEvent, sim.CallCopy, sim.CallFill, sim.CallCreate, sim.CallMap, sim.CallSetAccess,
		sim.CallSetPeerAccess, sim.CallAllowPeer, sim.CallHostAlloc, sim.CallCapture, sim.CallLaunchGraph, sim.CallRelaxed, sim.CallIsCapturing,
		sim.CallStreamID, sim.CallExportMemory}
	for _, call := range calls[:testenv.Size(len(calls), 4)] {
		for _, check := range conformance.Checks() {
			dev := sim.New(capacity)
			dev.FailNext(call, cudaext.ErrUnknown)
			err := check.Run(dev)
			if reached := dev.Count(call) > 0; reached != errors.Is(err, cudaext.ErrUnknown) {
				t.Errorf("%s with %v failing (reached: %v): got %v", check.Name, call, reached, err)
			}
			if held := dev.Resources(); held != (sim.Resources{}) {
				t.Errorf("%s with %v failing leaked %+v", check.Name, call, held)
			}
		}
	}
}

type (
	ignoresWaitEvent struct{ cudaext.Device }
	ignoresHostWaits struct{ cudaext.Device }
	alwaysDone       struct{ cudaext.Device }
	listsTwice       struct{ cudaext.Device }
	fillsShort       struct{ cudaext.Device }
)

func (ignoresWaitEvent) WaitEvent(cudaext.Stream, cudaext.Event) error { return nil }
func (ignoresHostWaits) SynchronizeStream(cudaext.Stream) error        { return nil }
func (ignoresHostWaits) SynchronizeEvent(cudaext.Event) error          { return nil }
func (alwaysDone) QueryEvent(cudaext.Event) (bool, error)              { return true, nil }

func (d listsTwice) Processes() ([]cudaext.Process, error) {
	list, err := d.Device.Processes()
	return append(list, list...), err
}

func (d fillsShort) Fill(p cudaext.Ptr, value byte, size int64, s cudaext.Stream) error {
	return d.Device.Fill(p, value, size&^3, s)
}

func TestBrokenDevicesAreCaught(t *testing.T) {
	for _, c := range []struct {
		dev  cudaext.Device
		want []string
	}{
		{ignoresWaitEvent{sim.New(capacity)}, []string{"event/orders-streams", "event/wait-outlives-record", "virtual/alias", "graph/fork-and-join", "graph/capture-ids", "graph/witness", "graph/forbidden-calls"}},
		{ignoresHostWaits{sim.New(capacity)}, []string{"stream/synchronize", "stream/destroy-while-busy", "event/synchronize", "event/query",
			"graph/poll-beside-capture", "graph/events-around-capture"}},
		{alwaysDone{sim.New(capacity)}, []string{"event/query", "graph/ruined-capture"}},
		{listsTwice{sim.New(capacity, sim.OtherProcesses())}, []string{"processes"}},
		{fillsShort{sim.New(capacity)}, []string{"alloc/aligned-and-disjoint", "copy/exact-range"}},
	} {
		var failed []string
		for _, check := range conformance.Checks() {
			if err := check.Run(c.dev); !errors.Is(err, skippedOnSimulator(check)) && !errors.Is(err, conformance.ErrInconclusive) {
				failed = append(failed, check.Name)
			}
		}
		if !slices.Equal(failed, c.want) {
			t.Errorf("%T failed %q, want %q", c.dev, failed, c.want)
		}
	}
}
