package report

import (
	"cmp"
	"slices"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/stats/snapshot"
)

const listedHolders = 15

// view is all that the page shows of one moment. assets/data.js describes it.
type view struct {
	Reserved int64 `json:"reserved"`
	Live     int64 `json:"live"`
	Active   int64 `json:"active"`
	OnHost   int64 `json:"onHost"`
	Asleep   int64 `json:"asleep"`
	Roomy    bool  `json:"roomy,omitempty"`

	Holders []holder `json:"holders,omitempty"`
	Waste   []cause  `json:"waste,omitempty"`

	SegmentCount int      `json:"segmentCount"`
	Pieces       pieces   `json:"pieces"`
	Segments     []extent `json:"segments,omitempty"`
	Sites        []string `json:"sites,omitempty"`
}

type holder struct {
	Name    string   `json:"name"`
	Bytes   int64    `json:"bytes"`
	Pending int64    `json:"pending,omitempty"`
	Blocks  int      `json:"blocks"`
	Rest    bool     `json:"rest,omitempty"` // it stands for all that have no row
	Callers []caller `json:"callers,omitempty"`
}

type cause struct {
	Name    string `json:"name"`
	Meaning string `json:"meaning"`
	Bytes   int64  `json:"bytes"`
}

// viewer remembers what it has named, since stacks are long and moments share them.
type viewer struct {
	sites  inspect.Sites
	stacks stacks
}

func (w *viewer) view(s state) view {
	v := view{Live: s.totals.Requested, Active: s.totals.Active, OnHost: s.onHost, Asleep: s.asleep, Roomy: s.roomy}
	if !s.roomy {
		v.Reserved, v.SegmentCount = s.totals.Reserved, s.totals.Segments
		for _, c := range inspect.WasteOf(withoutOrigins(s.segments)).Causes() {
			if c.Bytes > 0 {
				v.Waste = append(v.Waste, cause{c.Name, c.Meaning, c.Bytes})
			}
		}
	}
	var rows map[string]int
	v.Holders, rows = w.holders(s.segments)
	cuts := cut(s.segments, s.totals.LargestIdle, func(o *snapshot.Origin) int { return rows[w.sites.Of(o)] })
	v.Sites = nameSites(cuts, w.sites)
	v.Pieces, v.Segments = columns(cuts, s.lifeAt)
	return v
}

// withoutOrigins spares [inspect.WasteOf] the reading of every stack at every moment.
func withoutOrigins(segments []snapshot.Segment) []snapshot.Segment {
	segments = slices.Clone(segments)
	for i := range segments {
		segments[i].Blocks = slices.Clone(segments[i].Blocks)
		for j := range segments[i].Blocks {
			segments[i].Blocks[j].Origin = nil
		}
	}
	return segments
}

// holders returns the table, and each site's row in it, from 1.
func (w *viewer) holders(segments []snapshot.Segment) (table []holder, rows map[string]int) {
	held := map[string][]snapshot.Block{}
	for _, segment := range segments {
		for _, b := range segment.Blocks {
			if b.State != snapshot.Idle {
				site := w.sites.Of(b.Origin)
				held[site] = append(held[site], b)
			}
		}
	}
	for site, blocks := range held {
		h := holder{Name: site}
		h.add(blocks)
		table = append(table, h)
	}
	slices.SortFunc(table, func(a, b holder) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name)) })

	rows, listed := make(map[string]int, len(table)), min(len(table), listedHolders)
	rest := holder{Name: text.Count(len(table)-listed, "other"), Rest: true}
	for i, h := range table {
		if rows[h.Name] = min(i, listed) + 1; i < listed {
			table[i].Name, table[i].Callers = plain(h.Name), w.stacks.callers(held[h.Name])
		} else {
			rest.add(held[h.Name])
		}
	}
	if rest.Blocks > 0 {
		table = append(table[:listed:listed], rest)
	}
	return table, rows
}

func (h *holder) add(blocks []snapshot.Block) {
	for _, b := range blocks {
		if h.Bytes, h.Blocks = h.Bytes+b.Size, h.Blocks+1; b.State == snapshot.Pending {
			h.Pending += b.Size
		}
	}
}
