package snapshot

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/format/pickle"
)

func (r *reader) segments(list pickle.Value) []Segment {
	var segments []Segment
	for i, v := range r.list(list, "segments") {
		if r.isNone(v) {
			continue
		}
		if segments = append(segments, r.segment(v)); r.failedIn("segment", i) {
			break
		}
	}
	return segments
}

func (r *reader) segment(record pickle.Value) (s Segment) {
	var total, blocks pickle.Value
	var allocated, active int64
	for key, v := range r.fields(record) {
		switch key {
		case "device":
			s.Device = r.device(v)
		case "address":
			s.Addr = Addr(r.handle(v, key))
		case "total_size":
			total, s.Size = v, r.size(v, key)
		case "allocated_size":
			allocated, _ = r.doc.Int(v)
		case "active_size":
			active, _ = r.doc.Int(v)
		case "stream":
			s.Stream = Stream(r.handle(v, key))
		case "segment_type":
			s.Small = r.doc.Text(v) == "small"
		case "is_expandable":
			flag, _ := r.doc.Int(v)
			s.Expandable = flag != 0
		case onHostKey:
			flag, _ := r.doc.Int(v)
			s.OnHost = flag != 0
		case asleepKey:
			flag, _ := r.doc.Int(v)
			s.Asleep = flag != 0
		case "segment_pool_id":
			s.Pool = r.poolID(v, key)
		case "blocks":
			blocks = v
		}
	}
	if r.isNone(total) {
		r.failf(`no "total_size": this is not a memory snapshot's segment`)
	}
	r.checkRange(s.Addr, s.Size)

	next := s.Addr
	records := r.list(blocks, "blocks")
	s.Blocks = make([]Block, 0, len(records))
	for i, v := range records {
		if r.isNone(v) {
			continue
		}
		b := r.block(v, next)
		if r.failedIn("block", i) {
			return s
		}
		s.Blocks, next = append(s.Blocks, b), b.Addr+Addr(b.Size)
	}
	if len(s.Blocks) == 0 { // stripped to save space: the totals are all there is
		allocated = max(allocated, 0)
		pending := max(active, allocated) - allocated
		s.Blocks = []Block{
			{Addr: s.Addr, Size: allocated, Requested: allocated, State: Live},
			{Addr: s.Addr + Addr(allocated), Size: pending, Requested: pending, State: Pending},
		}
	}
	r.tile(&s)
	return s
}

// block reads a block, which is at addr unless it says otherwise.
func (r *reader) block(record pickle.Value, addr Addr) Block {
	b := Block{Addr: addr, Requested: -1}
	var frames, label, history pickle.Value
	for key, v := range r.fields(record) {
		switch key {
		case "address":
			b.Addr = Addr(r.handle(v, key))
		case "size":
			b.Size = r.size(v, key)
		case "requested_size":
			b.Requested = r.size(v, key)
		case "state":
			b.State = stateNamed(r.doc.Text(v))
		case "frames":
			frames = v
		case "user_metadata":
			label = v
		case "history":
			history = v
		}
	}
	if b.State == Idle { // its request and frames are those of an earlier life
		b.Requested = 0
		return b
	}
	if lives := r.doc.Items(history); len(lives) > 0 { // the oldest schema, newest first
		for key, v := range r.fields(lives[0]) {
			if key == "frames" && r.isNone(frames) {
				frames = v
			} else if key == "real_size" && b.Requested < 0 {
				b.Requested = r.size(v, key)
			}
		}
	}
	if b.Requested > b.Size {
		r.overstated++
	}
	if b.Requested < 0 || b.Requested > b.Size {
		b.Requested = b.Size
	}
	b.Origin = r.origins.find(label, frames)
	return b
}

func stateNamed(name string) State {
	switch {
	case name == "active_pending_free", name == "active_awaiting_free":
		return Pending
	case strings.HasPrefix(name, "active"):
		return Live
	}
	return Idle
}

// tile orders the blocks of s, and makes idle blocks of what they leave out.
func (r *reader) tile(s *Segment) {
	s.Blocks = slices.DeleteFunc(s.Blocks, func(b Block) bool { return b.Size == 0 })
	byAddr := func(a, b Block) int { return cmp.Compare(a.Addr, b.Addr) }
	slices.SortFunc(s.Blocks, byAddr)
	var gaps []Block
	next, end := s.Addr, s.Addr+Addr(s.Size)
	for _, b := range s.Blocks {
		if b.Addr < next || b.Addr > end || Addr(b.Size) > end-b.Addr {
			r.failf("the block of %d bytes at %#x overlaps another or lies outside the segment", b.Size, b.Addr)
			return
		}
		if b.Addr > next {
			gaps = append(gaps, Block{Addr: next, Size: int64(b.Addr - next)})
		}
		next = b.Addr + Addr(b.Size)
	}
	if next < end {
		gaps = append(gaps, Block{Addr: next, Size: int64(end - next)})
	}
	s.Blocks = append(s.Blocks, gaps...)
	slices.SortFunc(s.Blocks, byAddr)
}
