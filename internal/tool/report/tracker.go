package report

import (
	"slices"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/stats/snapshot"
)

var growableOrigin = &snapshot.Origin{Label: "a growable buffer, at its largest"}

// tracker collects the lives of a trace's buffers as it is replayed.
type tracker struct {
	events []trace.Event
	lives  []life
	slots  []tenant
}

// tenant is the buffer in a slot of the trace.
type tenant struct {
	life   int   // from 1, or 0 if there is none
	length int64 // if it can grow
}

func newTracker(t *trace.Trace) *tracker {
	return &tracker{events: t.Events, slots: make([]tenant, t.Slots)}
}

// follow takes an event, and the live bytes that it was granted.
func (t *tracker) follow(e replay.Entry, grown int64) {
	if e.Address == 0 { // it names no buffer, or one that is empty or was refused
		return
	}
	event, point := t.events[e.Index], int32(e.Index+1)
	switch slot := &t.slots[event.Slot]; {
	case e.Op == line.Alloc || e.Op == line.Growable:
		l := life{born: point, freed: never, size: event.Bytes, address: snapshot.Addr(e.Address)}
		if e.Op == line.Growable {
			l.size, l.origin = 0, growableOrigin
		}
		t.lives = append(t.lives, l)
		*slot = tenant{life: len(t.lives)}
	case slot.life == 0:
	case e.Op == line.Resize:
		l := &t.lives[slot.life-1]
		slot.length += grown
		l.size = max(l.size, slot.length)
	case e.Op == line.Free:
		t.lives[slot.life-1].freed, *slot = point, tenant{}
	}
}

// number returns that of the life that an event began, from 1, or 0.
func (t *tracker) number(event int) int {
	i, found := slices.BinarySearchFunc(t.lives, event+1, func(l life, born int) int { return int(l.born) - born })
	if !found {
		return 0
	}
	return i + 1
}
