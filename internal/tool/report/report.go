// Package report makes one self-contained HTML page about a trace or a snapshot.
//
// A trace is replayed. A snapshot is shown as it was recorded. Both come down to a
// timeline and to a [source] of the segments at any point of it. The page keeps some of
// those moments, each with its map, holders and waste worked out here, so the scripts
// only draw. The named ones come first: the failure, the two peaks and the end.
// Beside the moments it keeps the [life] of each buffer, which blocks name by its number.
//
// After a failure that the run did not get past, a trace's page shows the buffers that the
// program would have had, and nothing as reserved. A snapshot lacks the device's size and
// limit, so its diagnosis cannot tell others' memory from a small card. Without JavaScript
// the page has only the diagnosis and the first moment's tables.
//
// The page's size is bounded whatever the input: the timeline has a fixed number of
// buckets, slivers of the map are merged, lists and strings are cut, and moments and lives
// are kept only while there is room. Text from the input passes through [plain] and
// then html/template or textContent, and the page's policy admits only its own style and
// script, and no network.
package report

import (
	"fmt"
	"strconv"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

const longestText = 240

// plain cuts twice, since escapes make text longer.
func plain(s string) string { return text.Clip(text.Printable(text.Clip(s, longestText)), longestText) }

func percent(part, whole int64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1)))
}

// grouped writes a count with commas, as the scripts do.
func grouped(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// state is the memory at one moment.
type state struct {
	segments       []snapshot.Segment
	totals         inspect.Totals
	onHost, asleep int64 // allocated, and in none of the above
	// lifeAt gives the number of the life in the block in use at an address, from 1, or 0.
	lifeAt map[snapshot.Addr]int
	// roomy says that it is from past a failure. Its segments then have only the blocks in
	// use, since what is reserved with no limit says nothing about this device.
	roomy bool
}

func stateOf(segments []snapshot.Segment, lifeAt map[snapshot.Addr]int) state {
	return state{segments: segments, totals: inspect.Sum(segments), lifeAt: lifeAt}
}

func (s state) idle() int64 { return s.totals.Reserved - s.totals.Active }

func (p *Page) note(applies bool, format string, args ...any) {
	if applies {
		p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
	}
}

func (p *Page) showRequest(bytes int64, line *timeline, failed place) {
	detail := "at " + line.describe(failed.at)
	if !failed.final {
		detail += "; not counted as live"
	}
	p.Figures = append(p.Figures, figure{"Failed request", units.Format(bytes), detail})
}

// showPeaks gives the figures of a timeline.
func (p *Page) showPeaks(line *timeline) {
	live, reserved := line.peakLive, line.peakReserved
	p.Figures = []figure{
		{"Peak live", units.Format(live.live), "asked for, at " + line.describe(live.at)},
		{"Peak reserved", units.Format(reserved.reserved), "from the driver, at " + line.describe(reserved.at)},
	}
	if line.Stopped > 0 {
		if p.Figures[1].Detail += ", before the failure"; live.at >= line.Stopped {
			p.Figures[0].Detail += ", had there been room"
		}
	} else if reserved.reserved >= live.live && live.live > 0 {
		p.Figures = append(p.Figures, figure{"Efficiency", percent(live.live, reserved.reserved), "peak live over peak reserved"})
	}
}
