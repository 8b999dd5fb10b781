package explain

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	// largestDevice is more than any GPU has, and stands in for a total that is not told.
	largestDevice = 1 * units.TiB
	granule       = 2 * units.MiB
	// sliver is how far the room that a message shows can pass what could be had: sizes in
	// GiB are rounded to 10 MiB, pages take up to 20, and the driver keeps a little back.
	sliver = 32 * units.MiB

	byAHair = "The figures leave room by a hair, but they are rounded, and the last few MiB cannot be had."
)

func explain(m *message) Explanation {
	e := Explanation{
		Cause: Unknown, Line: m.line, Processes: append([]Process{}, m.processes...), Notes: []string{}, Advice: []string{},
		Figures: Figures{
			Requested: m.size(requested), Total: m.size(total), Free: m.size(free), Outside: m.size(outside), Limit: m.size(limit),
			Reserved: m.size(reserved), Allocated: m.size(allocated), Idle: m.size(idle), Pools: m.size(pools), Peak: m.size(peak),
		},
	}
	e.clues = m.clues
	if m.family.explain != nil {
		m.family.explain(m, &e)
	} else {
		explainRow(m, &e)
	}
	e.speakOfVendor()
	return e
}

func (e *Explanation) note(format string, args ...any) {
	e.Notes = append(e.Notes, fmt.Sprintf(format, args...))
}

func (e *Explanation) say(format string, args ...any) {
	e.Advice = append(e.Advice, fmt.Sprintf(format, args...))
}

// or returns the size, or a stand-in if it is not told.
func or(size *int64, otherwise int64) int64 { return *cmp.Or(size, &otherwise) }

// causeOf fills in the figures that all frameworks lack.
func causeOf(f oom.Figures) oom.Cause {
	f.Rounded, f.Config = f.Requested, settings.Values{Fraction: 1, Limit: math.MaxInt64}
	return oom.Diagnose(f).Cause
}

// findOversized names the one cause that needs no figure but the request, if it applies.
func (e *Explanation) findOversized(m *message) bool {
	if m.has(vast) {
		e.Cause, e.Summary = oom.Oversized, "more than 1 EiB was asked for, which is more than any GPU has"
		return true
	}
	f := oom.Figures{Requested: or(e.Requested, 0), Total: or(e.Total, largestDevice), Limit: oom.NoLimit}
	if causeOf(f) != oom.Oversized {
		return false
	}
	e.Cause, e.Summary = oom.Oversized, units.Format(f.Requested)+" is more than the whole device has"
	if e.Total == nil {
		e.Summary = units.Format(f.Requested) + " is more than any GPU has"
	}
	return true
}

// lacks reports whether a figure that the cause depends on is missing, and says which.
func (e *Explanation) lacks(needed ...**int64) bool {
	names := map[**int64]string{
		&e.Requested: "the size of the request", &e.Total: "the size of the device", &e.Free: "what was free",
		&e.Allocated: "what was allocated", &e.Idle: "what was idle", &e.Limit: "the limit",
	}
	var missing []string
	for _, figure := range needed {
		if *figure == nil {
			missing = append(missing, names[figure])
		}
	}
	if len(missing) == 0 {
		return false
	}
	e.Summary = "the message lacks the figures that would tell why"
	if e.Requested != nil {
		e.Summary = units.Format(*e.Requested) + " was refused, and " + e.Summary
	}
	if last := len(missing) - 1; last > 0 {
		missing = []string{strings.Join(missing[:last], ", ") + " or " + missing[last]}
	}
	e.note("It does not tell %s.", missing[0])
	return true
}

// hadRoom reports whether the request was refused with so much room that no cause fits, and says so.
func (e *Explanation) hadRoom(room int64) bool {
	if room < *e.Requested+sliver {
		return false
	}
	e.Summary, e.unexplained = fmt.Sprintf("%s was refused although there was room for %s", units.Format(*e.Requested), units.Format(room)), true
	return true
}

// passLimit names a limit that forbade what the device had room for.
func (e *Explanation) passLimit(held int64) {
	e.Cause, e.Summary = oom.Limit, fmt.Sprintf("%s more would pass the limit of %s", units.Format(*e.Requested), units.Format(*e.Limit))
	e.miss(held + *e.Requested - *e.Limit)
}

// exhaust names the cause where the request does not fit even if nothing is idle.
func (e *Explanation) exhaust(missing int64) {
	e.Cause, e.Shortfall = oom.Exhausted, &missing
	e.Summary = fmt.Sprintf("%s does not fit beside what is allocated; %s is missing", units.Format(*e.Requested), units.Format(missing))
}

func (e *Explanation) miss(bytes int64) {
	if bytes > 0 {
		e.Shortfall = &bytes
	}
}

// diagnose names the cause from the figures of a whole allocator, unless they leave room.
func (e *Explanation) diagnose(f oom.Figures) {
	size := units.Format
	f.Rounded = f.Requested
	room := f.Room()
	if e.hadRoom(room) {
		return
	}
	if room >= f.Requested { // and yet it failed
		e.note(byAHair)
		if less := max(f.Requested-granule, 0); f.Limit != oom.NoLimit && f.Limit-f.Reserved < f.Free {
			f.Limit = f.Reserved + less
		} else {
			f.Free = less
		}
	}
	e.Cause = causeOf(f)
	if e.Cause == oom.Fragmentation && room >= f.Requested && f.Idle+room < f.Requested+sliver {
		// What could really be had is unknown, and so little idle memory need not have made up for it.
		e.Cause, e.Summary = oom.Exhausted, size(f.Requested)+" just fails to fit beside what is allocated"
		return
	}
	e.miss(f.Shortfall())
	switch request := size(f.Requested); e.Cause {
	case oom.Oversized:
		e.Summary = fmt.Sprintf("%s is more than the %s that can be had in all", request, size(f.Total))
	case oom.Limit:
		e.Summary = fmt.Sprintf("%s more would pass the limit of %s", request, size(or(e.Limit, 0)))
	case oom.External:
		e.Summary = fmt.Sprintf("%s does not fit because others hold %s of the device", request, size(f.Outside))
	case oom.Fragmentation:
		e.Summary = fmt.Sprintf("%s is needed and %s is idle, but no piece of that could serve it, and too little more could be reserved", request, size(f.Idle))
		if spare := -f.Shortfall(); spare < f.Allocated/50 {
			e.nearlyFull = true
			e.say("Need less first, since even perfect packing would leave only %s to spare. %s", size(spare), e.dialect().less)
		}
	default:
		e.exhaust(f.Shortfall())
	}
}
