package workload

import (
	"slices"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Failure is a request that ran out of memory in the recorded run.
type Failure struct {
	Bytes int64 `json:"bytes"`
	// Needed is the bytes then live, and the request.
	Needed int64 `json:"needed_bytes"`
	// Survived says that allocations followed, and Counted that the trace has the request.
	Survived bool `json:"survived"`
	Counted  bool `json:"counted"`
	// Only a snapshot tells what the device had free, and that with what was reserved.
	Free, Available int64 `json:"-"`
}

// Failure returns the last of the recorded run, or nil.
func (w *Workload) Failure() *Failure {
	if w.Snapshot == nil {
		return lastFailure(w.Trace)
	}
	if w.Device >= len(w.Snapshot.History) || !slices.ContainsFunc(w.Snapshot.History[w.Device], isFailure) {
		return nil
	}
	onDevice, _ := inspect.SplitOverflow(w.Snapshot)
	onDevice, _ = inspect.SplitSleeping(onDevice)
	t := inspect.NewTimeline(onDevice, w.Device)
	for i, e := range slices.Backward(t.Events) {
		if isFailure(e) {
			const most = 1 << 61 // so that the sums cannot overflow
			then, fatal := t.Levels()[i], inspect.FatalFailure(t.Events) >= 0
			return &Failure{
				Bytes: e.Size, Needed: then.Live + min(e.Size, most), Survived: !fatal, Counted: fatal,
				Free: e.Free, Available: then.Reserved + min(e.Free, most),
			}
		}
	}
	return nil
}

func lastFailure(t *trace.Trace) (last *Failure) {
	if t.Run == nil {
		return nil
	}
	meter, before := trace.NewMeter(t), int64(0)
	for _, e := range t.Events {
		live := meter.Next()
		if e.Flags&line.Failed != 0 {
			last = &Failure{Bytes: live - before, Needed: live, Counted: true}
		} else if last != nil && e.Op == line.Alloc {
			last.Survived = true
		}
		before = live
	}
	return last
}

func isFailure(e snapshot.Event) bool { return e.Action == snapshot.OutOfMemory }

// HadRoom reports whether the device had a whole segment free, so that a limit refused.
func (f *Failure) HadRoom() bool {
	const sharedSegment, granule = 20 * units.MiB, 2 * units.MiB
	return f.Free/granule*granule >= max(f.Bytes, sharedSegment)
}

// FailedElsewhere lists the snapshot's other devices that ran out of memory.
func (w *Workload) FailedElsewhere() (devices []int) {
	if w.Snapshot == nil {
		return nil
	}
	for device, events := range w.Snapshot.History {
		if device != w.Device && slices.ContainsFunc(events, isFailure) {
			devices = append(devices, device)
		}
	}
	return devices
}

// FromPyTorch reports whether PyTorch's own allocator made the recording.
func (w *Workload) FromPyTorch() bool { return w.Snapshot != nil && !w.Snapshot.Native }
