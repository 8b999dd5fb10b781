package report

import (
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/replay"
)

// granted follows the live bytes of a replay that goes on past failures. A trace counts a
// failed request as live until the next events undo it. On the chart, that would be a peak
// that no map has, and one probe for a petabyte would flatten all the rest.
type granted struct {
	events  []trace.Event
	last    replay.Entry // with the live bytes that were granted
	refused bool         // a failed request is not undone yet
}

// live returns the live bytes after an event, and by how much it changed them.
func (g *granted) live(e replay.Entry) (live, grown int64) {
	event := g.events[e.Index]
	if event.Flags&line.Failed != 0 && event.Flags&line.Also == 0 && e.Live > g.last.Live {
		g.refused = e.Allocated <= g.last.Allocated && e.Reserved <= g.last.Reserved
	}
	if g.refused = g.refused && e.Live > g.last.Live; g.refused {
		e.Live = g.last.Live
	}
	grown, g.last = e.Live-g.last.Live, e
	return e.Live, grown
}
