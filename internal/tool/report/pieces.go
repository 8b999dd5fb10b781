package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

const (
	// A block below this share of reserved bytes is a sliver: the map has about as
	// many pixels from end to end. No two runs of slivers that are both below it are
	// neighbours, which bounds the pieces.
	sliverShare = 16000
	// Slivers stay apart while the map has no more blocks than this.
	fewBlocks = 4000
	// The most that sites may add to a moment, or to the lives.
	siteBudget = 256 * units.KiB
)

// piece is a block, or a run of slivers.
type piece struct {
	size, live, pending, asked int64
	blocks                     int // of a run
	holder, site               int
	holders                    int   // of a run: a bit for each
	end                        int64 // of its last block, from the start of that block's segment

	address snapshot.Addr // of a block
	origin  *snapshot.Origin
	begins  *snapshot.Segment // the last that begins in it
	pin     int               // the site of the largest block in use there
}

// pieces has a list for each field, which packs far better than a list of records.
type pieces struct {
	Size    []int64 `json:"size"`
	Idle    []int64 `json:"idle"`
	Pending []int64 `json:"pending"`
	Slack   []int64 `json:"slack"`
	Blocks  []int   `json:"blocks"`
	Holder  []int   `json:"holder"`
	Holders []int   `json:"holders"`
	Site    []int   `json:"site"`
	Gap     []int64 `json:"gap"`
	Life    []int   `json:"life"` // from that of the block in use before
}

// extent is a segment of the map. First and Address count from the one before, which packs better.
type extent struct {
	First   int    `json:"first"` // the piece in which it begins
	Address uint64 `json:"address,string"`
	Size    int64  `json:"size"`
	Stream  string `json:"stream,omitempty"`
	Pages   bool   `json:"pages,omitempty"`
	Private bool   `json:"private,omitempty"`
	// What keeps it from the driver, if it has idle memory:
	Used   int64 `json:"used,omitempty"`
	Blocks int   `json:"blocks,omitempty"`
	Pin    int   `json:"pin,omitempty"`
}

// cut lays the blocks end to end, and merges slivers. rank gives a holder's row. The first
// idle block of largestIdle bytes is never merged, so that the page can point at it.
func cut(segments []snapshot.Segment, largestIdle int64, rank func(*snapshot.Origin) int) []piece {
	var reserved, least int64
	blocks := 0
	for _, s := range segments {
		for _, b := range s.Blocks {
			reserved += b.Size
		}
		blocks += len(s.Blocks)
	}
	if blocks > fewBlocks {
		least = reserved/sliverShare + 1
	}
	cuts, open := make([]piece, 0, min(blocks, fewBlocks)), false // whether the last may grow
	for i := range segments {
		begins := &segments[i]
		for _, b := range segments[i].Blocks {
			if b.Size <= 0 {
				continue
			}
			p, sliver := piece{size: b.Size, end: int64(b.Addr-segments[i].Addr) + b.Size, address: b.Addr, begins: begins}, b.Size < least
			begins = nil
			switch b.State {
			case snapshot.Live:
				p.live, p.asked, p.origin, p.holder = b.Size, b.Requested, b.Origin, rank(b.Origin)
			case snapshot.Pending:
				p.pending, p.asked, p.origin, p.holder = b.Size, b.Requested, b.Origin, rank(b.Origin)
			case snapshot.Idle:
				if b.Size == largestIdle {
					sliver, largestIdle = false, 0
				}
			}
			if sliver && open {
				cuts[len(cuts)-1].absorb(p)
			} else {
				cuts = append(cuts, p)
			}
			open = sliver && cuts[len(cuts)-1].size < least
		}
	}
	return cuts
}

// absorb leaves the run in the colour of what is largest when it joins.
func (p *piece) absorb(next piece) {
	p.holders, p.end = p.holders|1<<p.holder|1<<next.holder, next.end
	if next.live+next.pending > p.live+p.pending {
		p.holder = next.holder
	}
	p.blocks = max(p.blocks, 1) + 1
	p.size, p.live, p.pending = p.size+next.size, p.live+next.live, p.pending+next.pending
	p.asked, p.origin, p.begins = 0, nil, cmp.Or(next.begins, p.begins)
}

// pins returns the blocks in use in a segment that also has idle ones, and the largest of them.
func pins(s *snapshot.Segment) (bytes int64, blocks int, largest snapshot.Block) {
	for _, b := range s.Blocks {
		if b.State != snapshot.Idle {
			if bytes, blocks = bytes+b.Size, blocks+1; b.Size > largest.Size {
				largest = b
			}
		}
	}
	if blocks == len(s.Blocks) {
		return 0, 0, snapshot.Block{}
	}
	return bytes, blocks, largest
}

// nameSites gives blocks and pinned segments their sites, the largest first until the
// budget is spent.
func nameSites(cuts []piece, sites inspect.Sites) []string {
	type wanted struct {
		size   int64
		origin *snapshot.Origin
		number *int
	}
	wants := make([]wanted, 0, len(cuts))
	for i := range cuts {
		p := &cuts[i]
		if p.origin != nil {
			wants = append(wants, wanted{p.size, p.origin, &p.site})
		}
		if p.begins != nil {
			if _, _, largest := pins(p.begins); largest.Origin != nil {
				wants = append(wants, wanted{p.begins.Size, largest.Origin, &p.pin})
			}
		}
	}
	slices.SortFunc(wants, func(a, b wanted) int { return cmp.Compare(b.size, a.size) })
	var table siteTable
	for _, w := range wants {
		*w.number = table.number(sites.Of(w.origin))
	}
	return table.names
}

// siteTable numbers sites from 1. Once its budget is spent, new ones share a number.
type siteTable struct {
	names   []string
	numbers map[string]int
	spent   int
}

func (t *siteTable) number(site string) int {
	if t.numbers == nil {
		t.numbers = map[string]int{}
	}
	if t.numbers[site] == 0 && t.spent > siteBudget {
		site = "(site left out, to keep the page small)"
	}
	if t.numbers[site] == 0 {
		name := plain(site)
		encoded, _ := json.Marshal(name) // any string can be
		t.names, t.spent = append(t.names, name), t.spent+len(encoded)
		t.numbers[site] = len(t.names)
	}
	return t.numbers[site]
}

func columns(cuts []piece, lifeAt map[snapshot.Addr]int) (c pieces, extents []extent) {
	var first, life int
	var address snapshot.Addr
	var end int64
	for i, p := range cuts {
		var slack int64
		if p.asked > 0 {
			slack = p.size - p.asked
		}
		c.Size, c.Idle, c.Pending = append(c.Size, p.size), append(c.Idle, p.size-p.live-p.pending), append(c.Pending, p.pending)
		c.Slack, c.Blocks = append(c.Slack, slack), append(c.Blocks, p.blocks)
		c.Holder, c.Site = append(c.Holder, p.holder), append(c.Site, p.site)
		before := life
		if p.blocks == 0 && p.holder > 0 {
			life = lifeAt[p.address]
		}
		c.Life = append(c.Life, life-before)
		if p.begins != nil {
			end = 0
		}
		c.Holders, c.Gap, end = append(c.Holders, p.holders), append(c.Gap, p.end-p.size-end), p.end
		if s := p.begins; s != nil {
			e := extent{First: i - first, Address: uint64(s.Addr - address), Size: s.Size, Pages: s.Expandable, Private: s.Pool != [2]int64{}, Pin: p.pin}
			if e.Used, e.Blocks, _ = pins(s); s.Stream != 0 {
				e.Stream = fmt.Sprint(s.Stream)
			}
			extents, first, address = append(extents, e), i, s.Addr
		}
	}
	return c, extents
}
