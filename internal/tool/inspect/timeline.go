// Package inspect explains snapshots: what memory looked like at any event, who held
// it, and why some of it was wasted.
//
// A snapshot is sure only of its end. Its history may begin mid-run, and may have been
// trimmed or stopped early. A [Timeline] reconciles the two once, into the life of each
// allocation, and everything else is derived from that. Nothing here fails: what does
// not add up is counted, so that callers can say so.
//
// Strings come from the file as they are. Whoever shows them must escape them.
package inspect

import (
	"cmp"
	"slices"

	"github.com/cualloc/cualloc/stats/snapshot"
)

// Before is the index of whatever happened before the history began. What happened
// after its end has the index len(Events), and what never did has [Never].
const (
	Before = -1
	Never  = 1<<31 - 1
)

// Life is one allocation, from the event that made it to the one that let its
// memory be reused.
type Life struct {
	Addr      snapshot.Addr
	Requested int64
	// Size is that of the block if it lasts to the end. Otherwise it is the request,
	// rounded, since events do not say.
	Size              int64
	Stream            snapshot.Stream
	Origin            *snapshot.Origin
	Born, Freed, Done int32 // indexes of events
}

// Timeline is the history of one device.
type Timeline struct {
	Device int
	Events []snapshot.Event
	Final  []snapshot.Segment // by address
	// Lives is ordered by birth, and by address among those born outside the history.
	Lives []Life

	// Where the history and the final state disagree:
	MissingFrees  int // allocations that are gone, though no event freed them
	MissingAllocs int // blocks or frees at an address that the history left free
}

// Devices returns the ordinals that have segments or events, in order.
func Devices(s *snapshot.Snapshot) []int {
	var devices []int
	for _, segment := range s.Segments {
		devices = append(devices, segment.Device)
	}
	for device, events := range s.History {
		if len(events) > 0 {
			devices = append(devices, device)
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

// Busiest returns the device that matters most: one that ends in a failure, else the one
// with the most allocations in its history, else with the most memory reserved.
func Busiest(s *snapshot.Snapshot) int {
	reserved := map[int]int64{}
	for _, segment := range s.Segments {
		reserved[segment.Device] += segment.Size
	}
	best, most := 0, []int64(nil)
	for _, device := range Devices(s) {
		var failed, allocs int64
		events := eventsOf(s, device)
		if FatalFailure(events) >= 0 {
			failed = 1
		}
		for _, e := range events {
			if e.Action == snapshot.Alloc || e.Action == snapshot.OutOfMemory {
				allocs++
			}
		}
		if score := []int64{failed, allocs, reserved[device]}; slices.Compare(score, most) > 0 {
			best, most = device, score
		}
	}
	return best
}

// FatalFailure returns the index of the last failure if no allocation followed, or -1.
// The program needed that request. The others it did without, as when it probes for a
// workspace or a batch size.
func FatalFailure(events []snapshot.Event) int {
	for i, e := range slices.Backward(events) {
		switch e.Action {
		case snapshot.OutOfMemory:
			return i
		case snapshot.Alloc:
			return -1
		}
	}
	return -1
}

// CountInFile counts events as a file lists them: without those that are annotations there.
func CountInFile(events []snapshot.Event) (n int) {
	for _, e := range events {
		switch e.Action {
		case snapshot.Step, snapshot.StreamRetired, snapshot.PoolReleased:
		default:
			n++
		}
	}
	return n
}

func eventsOf(s *snapshot.Snapshot, device int) []snapshot.Event {
	if device >= len(s.History) {
		return nil
	}
	return s.History[device]
}

// NewTimeline follows every allocation of a device.
func NewTimeline(s *snapshot.Snapshot, device int) *Timeline {
	t := &Timeline{Device: device, Events: eventsOf(s, device)}
	for _, segment := range s.Segments {
		if segment.Device == device {
			t.Final = append(t.Final, segment)
		}
	}
	slices.SortStableFunc(t.Final, segmentsByAddr)

	latest := map[snapshot.Addr]int{} // index into Lives
	for i, e := range t.Events {
		t.follow(latest, int32(i), e)
	}
	t.reconcile(latest)
	slices.SortStableFunc(t.Lives, func(a, b Life) int {
		return cmp.Or(cmp.Compare(a.Born, b.Born), cmp.Compare(a.Addr, b.Addr))
	})
	return t
}

func segmentsByAddr(a, b snapshot.Segment) int { return cmp.Compare(a.Addr, b.Addr) }

// blockRounding gives the size of a block that is gone by the end: events have only its request.
const blockRounding = 512

func (t *Timeline) follow(latest map[snapshot.Addr]int, i int32, e snapshot.Event) {
	if e.Action != snapshot.Alloc && e.Action != snapshot.FreeRequested && e.Action != snapshot.FreeCompleted {
		return
	}
	index, seen := latest[e.Addr]
	if !seen || e.Action == snapshot.Alloc {
		if seen {
			t.end(&t.Lives[index], i)
		}
		size := (e.Size + blockRounding - 1) / blockRounding * blockRounding
		index, latest[e.Addr] = len(t.Lives), len(t.Lives)
		t.Lives = append(t.Lives, Life{e.Addr, e.Size, size, e.Stream, nil, Before, Never, Never})
	}
	switch life := &t.Lives[index]; {
	case e.Action == snapshot.Alloc:
		life.Born, life.Origin = i, e.Origin
	case life.Done != Never:
		if e.Action == snapshot.FreeCompleted {
			t.MissingAllocs++
		}
	case e.Action == snapshot.FreeRequested:
		life.Freed = min(life.Freed, i)
	default:
		life.Freed, life.Done = min(life.Freed, i), i
	}
}

// end closes a life that must be over by event i. If only the completion of its free
// is missing, as when such events are filtered out, the request stands for it.
func (t *Timeline) end(life *Life, i int32) {
	if life.Done != Never {
		return
	}
	if life.Freed == Never {
		life.Freed = i
		t.MissingFrees++
	}
	life.Done = life.Freed
}

// reconcile matches what the history leaves allocated with the final blocks.
func (t *Timeline) reconcile(latest map[snapshot.Addr]int) {
	after := int32(len(t.Events))
	for _, segment := range t.Final {
		for _, b := range segment.Blocks {
			if b.State == snapshot.Idle {
				continue
			}
			index, seen := latest[b.Addr]
			delete(latest, b.Addr)
			if seen && t.Lives[index].Freed != Never && b.State == snapshot.Live {
				t.end(&t.Lives[index], after)
			}
			if !seen || t.Lives[index].Done != Never {
				life := Life{b.Addr, cmp.Or(b.Requested, b.Size), 0, segment.Stream, nil, Before, Never, Never}
				if seen {
					life.Born = after
					t.MissingAllocs++
				}
				index, t.Lives = len(t.Lives), append(t.Lives, life)
			}
			life := &t.Lives[index]
			life.Size, life.Origin = b.Size, cmp.Or(life.Origin, b.Origin)
			if b.State == snapshot.Pending && life.Freed == Never {
				life.Freed = life.Born
			}
		}
	}
	for _, index := range latest {
		t.end(&t.Lives[index], after)
	}
}

// Growth returns what an event adds to the reserved bytes.
func Growth(e snapshot.Event) int64 {
	switch e.Action {
	case snapshot.SegmentAlloc, snapshot.SegmentMap:
		return e.Size
	case snapshot.SegmentFree, snapshot.SegmentUnmap:
		return -e.Size
	}
	return 0
}

// Level is the memory in use at one moment.
type Level struct {
	Reserved int64
	Live     int64 // as requested, and not yet freed
}

// Levels returns the level after n events, for each n from 0 to len(Events).
func (t *Timeline) Levels() []Level {
	levels := make([]Level, len(t.Events)+1)
	change := func(event int32, bytes int64) {
		if int(event) < len(t.Events) {
			levels[event+1].Live += bytes
		}
	}
	for _, life := range t.Lives {
		change(life.Born, life.Requested)
		change(life.Freed, -life.Requested)
	}
	var reserved int64
	for _, segment := range t.Final {
		reserved += segment.Size
	}
	for i := len(t.Events); i > 0; i-- {
		levels[i].Reserved = max(reserved, 0)
		reserved -= Growth(t.Events[i-1])
	}
	levels[0].Reserved = max(reserved, 0)
	for i := range t.Events {
		levels[i+1].Live += levels[i].Live
	}
	return levels
}
