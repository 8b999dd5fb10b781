package report

import (
	"fmt"
	"slices"
)

// mostBuckets lets the chart be zoomed some sixty times before it shows its buckets.
const mostBuckets = 1 << 16

// timeline is reserved and live bytes at each point, where point n is the state after n
// events. A bucket of Width points keeps its extremes, so no peak is lost.
type timeline struct {
	Points   int     `json:"points"`
	Width    int     `json:"width"`
	Reserved []int64 `json:"reserved"`
	Live     []int64 `json:"live"`
	Floor    []int64 `json:"floor"`
	Offset   []int   `json:"offset"` // in each bucket, of the point with the most live
	Step     []int   `json:"step"`   // of that point
	Stepped  bool    `json:"stepped"`
	Ceiling  int64   `json:"ceiling"`
	// Stopped is the point at which a replay failed, or 0. From there on, live bytes are
	// those of a replay with room, and none count as reserved.
	Stopped int `json:"stopped"`

	stepEnds               []int // the last point of each step
	peakLive, peakReserved point // the first to reach each
	fullest                point // of those with the most reserved, the one with the most live
}

type point struct {
	at             int
	reserved, live int64
}

func newTimeline(events int) *timeline { return &timeline{Width: events/mostBuckets + 1} }

// add takes the next point.
func (t *timeline) add(reserved, live int64) {
	p, offset, step := point{t.Points, reserved, live}, t.Points%t.Width, len(t.stepEnds)+1
	t.Points++
	if offset == 0 {
		t.Reserved, t.Live, t.Floor = append(t.Reserved, reserved), append(t.Live, live), append(t.Floor, live)
		t.Offset, t.Step = append(t.Offset, 0), append(t.Step, step)
	}
	i := len(t.Live) - 1
	t.Reserved[i], t.Floor[i] = max(t.Reserved[i], reserved), min(t.Floor[i], live)
	if live > t.Live[i] {
		t.Live[i], t.Offset[i], t.Step[i] = live, offset, step
	}
	if live > t.peakLive.live {
		t.peakLive = p
	}
	if reserved > t.peakReserved.reserved {
		t.peakReserved, t.fullest = p, p
	} else if reserved == t.fullest.reserved && live > t.fullest.live {
		t.fullest = p
	}
}

// endStep ends a step with the latest point.
func (t *timeline) endStep() { t.stepEnds, t.Stepped = append(t.stepEnds, t.Points-1), true }

// stepAt returns the step of a point, from 1.
func (t *timeline) stepAt(at int) int {
	ended, _ := slices.BinarySearch(t.stepEnds, at)
	return ended + 1
}

// describe names a point by the event that led to it, counted from 0 as in replay's log.
func (t *timeline) describe(at int) string {
	switch {
	case at == 0:
		return "the start"
	case t.Stepped:
		return fmt.Sprintf("event %s, step %s", grouped(at-1), grouped(t.stepAt(at)))
	}
	return "event " + grouped(at-1)
}

// crests divides the timeline into at most n parts, and returns the point of each that
// has the most live bytes. Those are the ones that people click on. However early a
// failure comes, what leads up to it gets a third of the parts.
func (t *timeline) crests(n int) []int {
	played := t.Stopped / t.Width
	if 3*played >= len(t.Live) {
		played = 0
	}
	early := t.crestsIn(0, played, n/3)
	return append(early, t.crestsIn(played, len(t.Live), n-len(early))...)
}

func (t *timeline) crestsIn(first, end, n int) []int {
	n = min(n, end-first)
	points := make([]int, n)
	for part := range points {
		from, to := first+part*(end-first)/n, first+(part+1)*(end-first)/n
		i := from + slices.Index(t.Live[from:to], slices.Max(t.Live[from:to]))
		points[part] = i*t.Width + t.Offset[i]
	}
	return points
}
