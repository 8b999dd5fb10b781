package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cualloc/cualloc/internal/tool/inspect"
)

const (
	// Of the page's 10 MB, what the timeline, the lives and the moments may take. The
	// stacks have their own budget, and the rest is small.
	drawingBudget = 7_500_000
	// What the moments without a name may take, in bytes and in the blocks that are looked at.
	spreadBytes, spreadWork = 3_000_000, 1_200_000
	mostSpread              = 2000
)

// place says which state is wanted: that at a point of the timeline or, if final, the
// one in which the recording or the replay ended there. A failure empties the cache, and
// a history may not lead to its snapshot's segments, so the two can differ.
type place struct {
	at    int
	final bool
}

func (p place) compare(q place) int {
	if p.at != q.at || p.final == q.final {
		return cmp.Compare(p.at, q.at)
	}
	if p.final {
		return -1
	}
	return 1
}

// source gives the states of a trace or a snapshot.
type source interface {
	// visit calls see for each of places that it reaches, in any order. Only a call of
	// take costs much, and it is valid only until see returns.
	visit(places []place, see func(at place, take func() state)) error
	// overhead is what take costs however few blocks there are, in blocks.
	overhead() int
	// settle returns the first point from at on that is not in the middle of one call.
	settle(at int) int
	// lives returns every buffer, in order of birth.
	lives() []life
}

// moment is a packed [view].
type moment struct {
	At   int    `json:"at"`
	When string `json:"when"`
	View packed `json:"view"`
}

// album collects the moments of a page.
type album struct {
	source source
	line   *timeline
	packer packer
	viewer viewer
	room   int // bytes
	kept   map[place]moment
}

// draw keeps the moments of main, which are in order of importance, then those of further
// failures, and then as many others as are cheap. It returns the states of main and of [fullest].
func (p *Page) draw(from source, line *timeline, main, failures []landmark) (map[place]state, error) {
	a := &album{source: from, line: line, viewer: viewer{sites: inspect.Sites{}}, kept: map[place]moment{}}
	p.Drawing.Timeline = a.packer.pack(line)
	a.room = drawingBudget - livesBudget - p.Drawing.Timeline.size()

	states, wanted := map[place]state{}, placesOf(main)
	if line.Points > 0 {
		wanted = append(wanted, fullest(from, line))
	}
	for _, at := range wanted {
		if _, done := states[at]; done {
			continue
		}
		// A visit of its own, so that it is exactly the state that the figures are of.
		if err := from.visit([]place{at}, func(at place, take func() state) { states[at] = take() }); err != nil {
			return nil, err
		}
	}
	bytes, work := 1, 1
	for i, at := range wanted {
		if _, done := a.kept[at]; !done {
			v := a.viewer.view(states[at])
			if i == 0 {
				p.Opening = opening{main[0].Title, v}
			}
			bytes, work = max(bytes, a.keep(at, v)), max(work, a.work(states[at]))
		}
	}
	if err := a.keepSome(placesOf(failures), a.room*3/4, 2*spreadWork); err != nil {
		return nil, err
	}
	var spread []place
	for _, at := range line.crests(min(mostSpread, min(a.room, spreadBytes)/bytes, spreadWork/work)) {
		at = from.settle(at)
		if _, done := a.kept[place{at, true}]; !done {
			spread = append(spread, place{at: at})
		}
	}
	// These may be larger than the named ones, by which they were counted.
	if err := a.keepSome(spread, min(a.room, spreadBytes*5/4), 2*spreadWork); err != nil {
		return nil, err
	}
	p.publish(a, slices.Concat(main, failures))
	return states, nil
}

func placesOf(marks []landmark) (places []place) {
	for _, mark := range marks {
		places = append(places, mark.place)
	}
	return places
}

func (a *album) work(s state) int {
	work := a.source.overhead()
	for _, segment := range s.segments {
		work += 1 + len(segment.Blocks)
	}
	return work
}

// keep adds a moment if there is room, and returns its size.
func (a *album) keep(at place, v view) int {
	m := moment{at.at, a.line.describe(at.at), a.packer.pack(v)}
	size := m.View.size() + len(m.When) + len(`{"at":33554432,"when":"","view":""},`)
	if size <= a.room {
		a.kept[at], a.room = m, a.room-size
	}
	return size
}

// keepSome skips places whenever it is ahead of its budgets, so that those kept lie evenly.
func (a *album) keepSome(places []place, bytes, work int) error {
	if len(places) == 0 {
		return nil
	}
	var bytesLeft, workLeft int
	return a.source.visit(places, func(at place, take func() state) {
		bytesLeft, workLeft = bytesLeft+bytes/len(places), workLeft+work/len(places)
		if _, done := a.kept[at]; !done && bytesLeft > 0 && workLeft > 0 {
			s := take()
			bytesLeft, workLeft = bytesLeft-a.keep(at, a.viewer.view(s)), workLeft-a.work(s)
		}
	})
}

func (p *Page) publish(a *album, marks []landmark) {
	d, places := &p.Drawing, slices.SortedFunc(maps.Keys(a.kept), place.compare)
	for _, at := range places {
		d.Moments = append(d.Moments, a.kept[at])
	}
	for _, mark := range marks {
		var kept bool
		if mark.Moment, kept = slices.BinarySearchFunc(places, mark.place, place.compare); kept {
			d.Landmarks = append(d.Landmarks, mark)
		}
	}
	lives := a.source.lives()
	table, keptLives := a.keepLives(lives, places)
	d.Lives, d.Stacks, p.Charted = table, a.packer.pack(&a.viewer.stacks), a.line.Points > 1
	p.note(slices.ContainsFunc(p.Opening.View.Holders, func(h holder) bool { return h.Name == inspect.UnknownSite }),
		"A block has no stack if it was allocated before stacks were recorded.")
	p.note(len(d.Landmarks) < len(marks), "To stay small, the page leaves out %d of its %d named moments.", len(marks)-len(d.Landmarks), len(marks))
	p.note(len(places) < a.line.Points, "The page keeps the blocks of %s moments, each the fullest of its part of the chart. A click shows the nearest or, once you zoom in, the buffers of its own event.",
		grouped(len(places)))
	p.note(keptLives < len(lives), "The page keeps the lives of %s of the %s buffers: the largest and the longest-lived of each part of the chart, and then those of its moments.",
		grouped(keptLives), grouped(len(lives)))
}
