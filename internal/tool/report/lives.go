package report

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cualloc/cualloc/stats/snapshot"
)

const (
	livesBudget = 2_000_000
	mostLives   = 400_000 // the scripts pass over them all at each zoom
	// If not all fit, lives compete only with those born about the same time, so that every
	// stretch of the chart keeps its own.
	lifeParts = 512
	// So many of the largest and of the longest of each part come before the blocks of maps.
	leadingLives = 16

	never = 1<<31 - 1
)

// life is one buffer. It is live from the point born up to, and not including, the point freed.
type life struct {
	born, freed int32
	size        int64 // as requested; the most, if it can grow
	address     snapshot.Addr
	origin      *snapshot.Origin
}

// lifeTable has a list for each field, in order of birth. assets/data.js describes it.
type lifeTable struct {
	Total   int      `json:"total"`
	Traced  bool     `json:"traced"`
	Number  []int32  `json:"number,omitempty"` // from the one before
	Born    []int32  `json:"born,omitempty"`   // likewise
	Span    []int32  `json:"span,omitempty"`
	Step    []int    `json:"step,omitempty"`
	Size    []int64  `json:"size,omitempty"`
	Address []string `json:"address,omitempty"`
	Site    []int    `json:"site,omitempty"`
	Stack   []int    `json:"stack,omitempty"`
	Sites   []string `json:"sites,omitempty"`
}

// keepLives packs as many of lives, which are in order of birth, as fit. It comes after the
// moments, which have the first claim on the table of stacks.
func (a *album) keepLives(lives []life, moments []place) (table packed, kept int) {
	order := byImportance(lives, moments, a.line.Points)
	order = order[:min(len(order), mostLives)]

	_, traced := a.source.(*replays)
	var sites siteTable
	type naming struct{ site, stack int }
	names := map[*snapshot.Origin]naming{nil: {}}
	for _, i := range order {
		o := lives[i].origin
		if _, done := names[o]; !done {
			names[o] = naming{sites.number(a.viewer.sites.Of(o)), a.viewer.stacks.number(o)}
		}
	}
	for {
		t := lifeTable{Total: len(lives), Traced: traced, Sites: sites.names}
		var number, born int32
		for _, i := range slices.Sorted(slices.Values(order)) {
			l, span := lives[i], int32(-1)
			if l.freed != never {
				span = l.freed - l.born
			}
			t.Number, t.Born = append(t.Number, i+1-number), append(t.Born, l.born-born)
			number, born = i+1, l.born
			t.Step, t.Size = append(t.Step, a.line.stepAt(int(l.born))), append(t.Size, l.size)
			t.Span, t.Address = append(t.Span, span), append(t.Address, hex(l.address))
			t.Site, t.Stack = append(t.Site, names[l.origin].site), append(t.Stack, names[l.origin].stack)
		}
		if table = a.packer.pack(t); table.size() <= livesBudget || len(order) == 0 {
			return table, len(order)
		}
		order = order[:len(order)*(livesBudget*9/10/1000)/(table.size()/1000)]
	}
}

// hex makes text of an address, since a script's numbers have only 53 bits.
func hex(address snapshot.Addr) string { return strconv.FormatUint(uint64(address), 16) }

// byImportance returns the indexes of lives: first the leading ones of each part, then those
// that are live at one of the moments, then the rest by their rank in their part.
func byImportance(lives []life, moments []place, points int) []int32 {
	order, ranks := make([]int32, len(lives)), make([]int32, len(lives))
	for i := range order {
		order[i], ranks[i] = int32(i), never
	}
	span := func(l *life) int32 { return min(l.freed, int32(points)) - l.born }
	largest := func(a, b *life) int { return cmp.Or(cmp.Compare(b.size, a.size), cmp.Compare(span(b), span(a))) }
	longest := func(a, b *life) int { return cmp.Or(cmp.Compare(span(b), span(a)), cmp.Compare(b.size, a.size)) }
	for part := range slices.Chunk(order, len(order)/lifeParts+1) {
		for _, compare := range []func(a, b *life) int{largest, longest} {
			slices.SortFunc(part, func(i, j int32) int { return cmp.Or(compare(&lives[i], &lives[j]), cmp.Compare(i, j)) })
			for rank, i := range part {
				ranks[i] = min(ranks[i], int32(rank))
			}
		}
	}
	next := 0 // the first moment that is not before the birth
	for i, l := range lives {
		for next < len(moments) && moments[next].at < int(l.born) {
			next++
		}
		if next < len(moments) && moments[next].at < int(l.freed) {
			ranks[i] = min(ranks[i], leadingLives)
		}
	}
	slices.SortFunc(order, func(i, j int32) int {
		return cmp.Or(cmp.Compare(ranks[i], ranks[j]), cmp.Compare(lives[j].size, lives[i].size), cmp.Compare(i, j))
	})
	return order
}
