package report

import (
	"fmt"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// OfSnapshot shows the device of w as it was recorded.
func OfSnapshot(name string, w *workload.Workload) (*Page, error) {
	device := w.Device
	file, overflow := inspect.SplitOverflow(w.Snapshot)
	file, sleeping := inspect.SplitSleeping(file)
	r := newRecording(file, device)
	p := &Page{Name: plain(name)}
	p.Source = fmt.Sprintf("A snapshot of device %d with %s, shown as recorded", device, text.Count(len(r.events), "event"))
	if file.Conf != "" {
		p.Source += ", with " + plain(file.Conf)
	}
	p.Source += "."

	line := r.timeline()
	end := landmark{Name: "End", Title: "When the snapshot was taken", place: place{len(r.events), true}}
	marks, failures := []landmark{end}, r.failures()
	if r.allocates {
		marks = append(peakLandmarks(r, line), end)
	}
	count := len(failures)
	marks, earlier := p.withFailures(marks, count, func(i int) (place, string) {
		return place{at: failures[i] + 1}, describeRequest(r.events[failures[i]])
	})
	states, err := p.draw(r, line, marks, earlier)
	if err != nil {
		return nil, err
	}

	if r.allocates {
		p.showPeaks(line)
	} else {
		totals := states[end.place].totals
		p.Figures = []figure{{"Live", units.Format(totals.Requested), "asked for"}, {"Reserved", units.Format(totals.Reserved), "from the driver"}}
	}
	switch last := marks[0].place; {
	case count > 0:
		e := r.events[last.at-1]
		p.showRequest(e.Size, line, last)
		p.explainEvent(e, states[last])
		if err := p.adviseOnRecorded(w); err != nil {
			return nil, err
		}
	case r.allocates:
		p.diagnose(line, states[fullest(r, line)])
	default:
		p.diagnoseEnd(states[end.place])
	}
	if overflow != nil {
		p.showOverflow(overflow.Peak)
	}
	if count == 0 {
		p.sayNoFailure(r.allocates, file.Native)
	}
	if sleeping != nil {
		p.Figures = append(p.Figures, figure{"Asleep at the end", units.Format(sleeping.Reserved), "in pools that sleep"})
	}

	p.noteChange(file.ChangedToPages)
	p.note(!r.allocates, "The history has no allocations, so there is no chart.")
	devices, chosen := len(inspect.Devices(file)), "is the busiest"
	if inspect.FatalFailure(r.events) >= 0 {
		chosen = "one ran out of memory"
	} else if device != inspect.Busiest(w.Snapshot) {
		chosen = "one was asked for"
	}
	p.note(devices > 1, "The file has %d devices. This %s; --from-device picks another.", devices, chosen)
	p.note(r.allocates, "Events give only the size requested, so the slack in a block that was later freed shows as idle.")
	p.note(r.MissingFrees+r.MissingAllocs > 0, "The history does not lead to the final state: it lacks %s and %s, so the chart and the map may be off.",
		text.Count(r.MissingFrees, "free"), text.Count(r.MissingAllocs, "allocation"))
	return p, nil
}

// recording is a [source] that works back from a snapshot's final state.
type recording struct {
	*inspect.Timeline
	events    []snapshot.Event // as the file numbers them, so without annotations
	stepEnds  []int
	allocates bool
}

func newRecording(file *snapshot.Snapshot, device int) *recording {
	r := &recording{}
	if device < len(file.History) {
		r.events = make([]snapshot.Event, 0, len(file.History[device])+1)
		for i, e := range file.History[device] {
			if inspect.CountInFile(file.History[device][i:i+1]) == 1 {
				r.events, r.allocates = append(r.events, e), r.allocates || e.Action == snapshot.Alloc
			} else if e.Action == snapshot.Step {
				r.stepEnds = append(r.stepEnds, len(r.events))
			}
		}
	}
	// One event more parts the state that the history leads to from the final one.
	histories := make([][]snapshot.Event, device+1)
	histories[device] = append(r.events, snapshot.Event{Action: "snapshot"})
	r.Timeline = inspect.NewTimeline(&snapshot.Snapshot{Segments: file.Segments, History: histories}, device)
	return r
}

// timeline has no points if the history has no allocations.
func (r *recording) timeline() *timeline {
	line := newTimeline(len(r.events))
	if !r.allocates {
		return line
	}
	ends := r.stepEnds
	for at, level := range r.Levels()[:len(r.events)+1] {
		for line.add(level.Reserved, level.Live); len(ends) > 0 && ends[0] == at; ends = ends[1:] {
			line.endStep()
		}
	}
	return line
}

// failures returns the indexes of the failed requests.
func (r *recording) failures() (indexes []int) {
	for i, e := range r.events {
		if e.Action == snapshot.OutOfMemory {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func describeRequest(e snapshot.Event) string {
	request := units.Format(e.Size) + " was requested"
	if e.Origin != nil {
		request += " by " + plain(inspect.Site(e.Origin))
	}
	return fmt.Sprintf("%s, with %s free on the device.", request, units.Format(e.Free))
}

// overhead is a pass over the history, which is far quicker for each event than drawing a block.
func (r *recording) overhead() int { return len(r.events) / 100 }

// settle passes the second event of a free that waited for nothing. Between the two, its block
// would seem to wait for another stream.
func (r *recording) settle(at int) int {
	if at > 0 && at < len(r.events) {
		last, next := r.events[at-1], r.events[at]
		if last.Action == snapshot.FreeRequested && next.Action == snapshot.FreeCompleted && last.Addr == next.Addr {
			return at + 1
		}
	}
	return at
}

func (r *recording) lives() []life {
	lives := make([]life, 0, len(r.Lives))
	for _, l := range r.Lives {
		freed := int32(never)
		if l.Freed != inspect.Never {
			freed = l.Freed + 1
		}
		lives = append(lives, life{born: l.Born + 1, freed: freed, size: l.Requested, address: l.Addr, origin: l.Origin})
	}
	return lives
}

// livesAfter numbers the lives that have a block after n events.
func (r *recording) livesAfter(n int) map[snapshot.Addr]int {
	numbers := map[snapshot.Addr]int{}
	for i := 0; i < len(r.Lives) && int(r.Lives[i].Born) < n; i++ {
		if l := &r.Lives[i]; int(l.Done) >= n {
			numbers[l.Addr] = i + 1
		}
	}
	return numbers
}

func (r *recording) visit(places []place, see func(place, func() state)) error {
	for _, at := range places {
		see(at, func() state {
			if at.final {
				return stateOf(r.Final, r.livesAfter(len(r.Events)+1)) // and all that the history missed
			}
			return stateOf(r.At(at.at), r.livesAfter(at.at))
		})
	}
	return nil
}
