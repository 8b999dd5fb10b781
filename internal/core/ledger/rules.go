package ledger

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
)

// PyTorch's sizes.
const (
	// Alignment is the smallest block, and divides every block's size.
	Alignment = 512
	// DriverAlignment is all that cuMemAlloc promises.
	DriverAlignment = 256
	// SmallSize is the largest request that the small caches serve.
	SmallSize = 1 * units.MiB
	// Granule is the unit in which the driver charges.
	Granule = 2 * units.MiB
	// Large requests below ownSegmentSize share segments of large_segment_size_mb.
	ownSegmentSize = 10 * units.MiB
)

// MaxRequest leaves room to round any request up without overflow.
const MaxRequest = 1 << 60

// Unset is the value of a size setting that is not in force.
const Unset = math.MaxInt64

// Kind tells small requests from large ones. Keeping them apart stops a long-lived
// scalar from pinning a large segment.
type Kind uint

// The kinds.
const (
	Small Kind = iota
	Large
)

// KindOf returns the kind of a rounded size.
func KindOf(size int64) Kind {
	if size <= SmallSize {
		return Small
	}
	return Large
}

// The guard of expandable_segments:auto keeps small buffers from pinning large segments.
const (
	// Many buffers may each pin one, so each may leave only a twentieth of what is left of the card.
	guardShare = 20
	// All together they may leave this share of the whole card.
	pinnedShare = 16
	// Less than this is not worth a miss.
	leastGuard = 8 * units.MiB
	// Once this share of the card is reserved, the end of a segment's last granule stays with its buffer.
	crumbsFrom = 32
	// With less than this share of the card left, it is nearly full.
	lastShare = 8
)

// Rules is the settings in the form that a hit wants.
type Rules struct {
	MaxSplit   int64 // blocks from this size on are oversize: never split
	PlainBelow int64 // a smaller block serves any request that it can hold
	divided    bool
	Limit      int64 // on reserved bytes, or Unset
	Ceiling    int64 // the most that could be reserved with the device to ourselves
	Guard      int64 // the bytes before and after each buffer, in debug mode
	Uncached   bool
	Parks      bool // small blocks may be parked; PyTorch's rules and the user's own place each by best fit

	maxWaste   int64   // an oversize request may take a block this much larger
	slack      float64 // segment_slack; negative when off
	sharedSize int64   // of a shared segment, which exists to be split
	crumb      int64   // a smaller rest is not split off a large segment, which a buffer in it would pin
	guarded    bool    // the waste threshold follows from the card
	mostRest   int64   // that threshold, as of the last miss or release
	divisions  [16]int
}

// SetRules applies settings, on a device of total bytes.
func (l *Ledger) SetRules(c *settings.Config, total int64) {
	l.Rules = newRules(c, total)
	l.SetCard(cmp.Or(l.card, total))
}

// SetCard says how much of the device others leave to this allocator.
func (l *Ledger) SetCard(bytes int64) {
	l.card = bytes
	l.setPlainBelow()
}

// setPlainBelow works out the waste threshold. Hits leave it as it is, though they split blocks.
func (l *Ledger) setPlainBelow() {
	r := &l.Rules
	card := min(l.card, r.Ceiling)
	r.mostRest = max(min(l.guard(), card/pinnedShare-l.device.splitBytes.current[Large]), leastGuard)
	switch {
	case l.counts[ChangesToPages] > 0:
		r.PlainBelow = 0
	case r.slack >= 0:
		r.PlainBelow = min(r.MaxSplit, r.sharedSize+1)
	case r.guarded:
		r.PlainBelow, r.crumb = max(r.sharedSize, r.mostRest)+1, 0
		if l.Reserved() >= card/crumbsFrom {
			r.crumb = Granule
		}
	}
}

// guard returns what one buffer may pin, however little the others do.
func (l *Ledger) guard() int64 {
	return max((min(l.card, l.Rules.Ceiling)-l.Reserved())/guardShare, leastGuard)
}

// SegmentSize returns that of a new segment of c for a rounded size. The guard cuts a shared one down
// to what it may pin of the whole card. Each stream may pin one, so the caches divide that among
// them. It matters on a small card, or with many streams.
func (l *Ledger) SegmentSize(c *Cache, size int64) int64 {
	switch r := &l.Rules; {
	case size <= SmallSize || size >= ownSegmentSize:
		return units.RoundUp(size, Granule)
	case r.guardsShared():
		sharers := max(int64(len(c.account.caches))-1, 1) // a lone stream has two caches
		rest := max(max(min(l.card, r.Ceiling)/guardShare, leastGuard)/sharers, Granule)
		return min(r.sharedSize, (size+rest)/Granule*Granule)
	default:
		return r.sharedSize
	}
}

// Crowded reports whether a new segment for size would fit, but on a card so nearly full that the
// guard would not let size pin it.
func (l *Ledger) Crowded(c *Cache, size int64) bool {
	card, segment := min(l.card, l.Rules.Ceiling), l.SegmentSize(c, size)
	left := card - l.Reserved()
	return l.Rules.guardsShared() && segment <= left && left < card/lastShare && segment-size > l.guard()
}

// guardsShared reports whether the guard covers shared segments. A size that the user chose stands.
func (r *Rules) guardsShared() bool { return r.guarded && r.sharedSize == settings.UsualLargeSegment }

func newRules(c *settings.Config, total int64) Rules {
	r := Rules{
		MaxSplit: c.MaxSplitSize, PlainBelow: c.MaxSplitSize, maxWaste: c.MaxNonSplitRounding,
		Limit: c.LimitOn(total), Ceiling: c.CeilingOn(total), Uncached: c.NoCaching,
		divided: c.Divisions != [16]int{}, divisions: c.Divisions,
		slack: c.SegmentSlack, sharedSize: units.RoundUp(c.LargeSegmentSize, Granule),
	}
	r.guarded = c.AutoPages && r.MaxSplit == Unset && r.slack < 0 // the user's own rules come first
	r.Parks = (r.guarded || c.ExpandableSegments) && c.GCThreshold == 0
	if c.Debug {
		r.Guard = DriverAlignment
	}
	return r
}

// Round returns the size of the block that a request needs from a cache.
func (r *Rules) Round(requested int64) int64 {
	if r.divided {
		requested = r.roundToDivision(requested)
	}
	return (requested + Alignment - 1) & -Alignment
}

func (r *Rules) roundToDivision(requested int64) int64 {
	power := bits.Len64(uint64(requested)) - 1
	divisions := int64(r.divisions[min(max(power-20, 0), len(r.divisions)-1)])
	if divisions <= 1 || (requested-1)/Alignment < divisions {
		return requested
	}
	return units.RoundUp(requested, 1<<power/divisions)
}

// BlockSize is Round in any mode.
func (r *Rules) BlockSize(requested int64) int64 {
	if r.Uncached {
		return units.RoundUp(requested+2*r.Guard, DriverAlignment)
	}
	return r.Round(requested + 2*r.Guard)
}

// Allows reports whether max_split_size_mb lets a block serve a request.
func (r *Rules) Allows(blockSize, size int64) bool {
	return blockSize < r.MaxSplit || size >= r.MaxSplit && blockSize-size < r.maxWaste
}

// keepsWhole reports whether size takes all of a free block of a segment, of which rest would be left.
func (r *Rules) keepsWhole(free *Block, size, rest int64) bool {
	return size >= r.MaxSplit || rest < r.crumb && size > r.sharedSize && free.Whole()
}

// Wasteful reports whether size would leave more of the free block b than the waste threshold.
// A buffer in an idle segment far larger than itself keeps all of that from being released.
func (l *Ledger) Wasteful(b *Block, size int64) bool {
	r, rest := &l.Rules, b.Size()-size
	switch {
	case b.Size() <= r.sharedSize || !b.Whole():
		return false
	case r.slack >= 0:
		return rest > r.sharedSize && float64(rest) > r.slack*float64(l.PeakRequested(size))
	}
	return r.guarded && rest > r.mostRest
}

// OverLimit reports whether a limit was lowered to below what is reserved.
func (l *Ledger) OverLimit() bool { return l.Reserved() > max(l.Rules.Ceiling, 0) }
