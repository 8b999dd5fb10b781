// Package survey takes figures from a walk over the heap's blocks: those of a failure, for package
// oom to explain, and the largest request that could be served. It changes nothing, and waits for
// no work.
package survey

import (
	"cmp"
	"slices"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/internal/units"
)

// Piece is an idle block that a change of settings could put on pages.
type Piece struct {
	Size int64
	Kind ledger.Kind
}

// Failure takes the figures of a request that has failed. There are none if the request is done
// after all.
func Failure(h *heap.Heap, r *heap.Request) (f oom.Figures, pieces []Piece, err error) {
	err = h.Examine(r, func(v heap.View, free int64, noFree error) {
		f = counters(v, h.Settings())
		f.Free, f.NoFree = free, noFree
		pieces = addRequest(&f, v, h.Settings(), r)
	})
	return f, pieces, err
}

func addRequest(f *oom.Figures, v heap.View, config *settings.Config, r *heap.Request) (pieces []Piece) {
	u, arena, rules := v.Usage(), r.Cache.Arena, v.Rules()
	f.Requested, f.Rounded, f.Steps, f.NoAddresses = r.Spec.Size, r.Size, r.Tried, r.NoAddresses
	switch {
	case f.NoFree == nil:
		f.Outside = max(f.Total-f.Free-f.Reserved, 0)
	case r.Refusal == nil: // only a limit said no
		f.Free = max(f.Total-f.Reserved, 0)
	default:
		f.Free = 0
	}
	for _, key := range []string{settings.KeyFraction, settings.KeyLimit, settings.KeyHeadroom} {
		if setting := config.Get(key); setting.Value != "off" {
			f.Limits = append(f.Limits, setting)
		}
	}
	f.Config, f.Holders = config.Values, holders.Summarize(holdingsOnDevice(v))
	f.Capturing, f.HasGraphs, f.InPool = u.Capturing, u.HasGraphs, arena != v.Main() && r.Spec.IsBuffer()
	f.Sleep, f.Waits = sleep(v, r), r.Spec.Call == heap.WaitCall
	_, f.GrowsTo = r.Spec.Growth()
	f.Overflow = oom.Overflow{
		Possible: v.MayOverflow(r),
		Reserved: u.Overflow.ReservedBytes.Current, Allocated: u.Overflow.AllocatedBytes.Current, Refusal: r.HostRefusal,
	}
	f.CanStopSplits = r.Cache.Segmented && rules.MaxSplit == ledger.Unset
	f.ChangedToPages = config.AutoPages && v.Main().Traits.Moves
	f.PoolCanUsePages = f.InPool && r.Cache.Segmented
	// The default's guard has already done what segment_slack would.
	f.CanTrim = r.Cache.Segmented && config.SegmentSlack < 0 && !config.AutoPages && !rules.Uncached && !f.Capturing
	f.CanShrinkPages = !r.Cache.Segmented && !f.Capturing && config.PageSize != ledger.Granule

	idle := addBlocks(f, v, r)
	f.Pieces = int64(len(idle))
	if f.Pieces > 0 {
		f.LargestIdle = idle[0].Size()
	}
	f.Pins, f.Obstacle = pinsOf(idle, f.Idle), obstacleTo(r, idle)
	for _, b := range idle {
		c := heap.CacheOf(b)
		if c.Segmented && c.Arena != v.Main() { // no setting changes a pool's policy
			f.IdleInPools += b.Size()
			continue
		}
		f.MovableInGranules += max(b.Size()-ledger.Granule, 0) // half a page at each end is shared
		if c.Segmented {
			f.IdleInSegments += b.Size()
		}
		if c.Segmented || !f.ChangedToPages { // otherwise pages have had their chance
			pieces = append(pieces, Piece{b.Size(), c.Kind})
		}
	}
	if f.Obstacle == oom.SharedPages && f.ChangedToPages && 2*f.IdleInSegments > f.Idle {
		f.Obstacle = oom.OldSegments
	}
	return pieces
}

func counters(v heap.View, config *settings.Config) oom.Figures {
	u := v.Usage()
	f := oom.Figures{
		Total: u.Total, Reserved: u.Reserved, Allocated: u.Allocated, Pending: u.Pending, Leased: u.Leased, Idle: u.Idle,
		Graphs: u.Reserved - u.Active - u.Idle, Limit: u.Limit, Headroom: config.Headroom,
	}
	if f.Limit == ledger.Unset {
		f.Limit = oom.NoLimit
	}
	return f
}

// Refusal takes the figures of a request that a quota refused. Unlike [Failure] it walks no
// blocks and holds up no miss, since a tenant may fail without end.
func Refusal(h *heap.Heap, over *heap.QuotaError) (f oom.Figures) {
	free, noFree := h.Device().FreeMemory()
	var holdings []holders.Holding
	h.Read(func(v heap.View) { f, holdings = counters(v, h.Settings()), v.HoldingsIn(over) })
	f.Requested, f.Rounded, f.GrowsTo, f.Quota = over.Requested, over.Rounded, over.GrowsTo, &over.Quota
	f.Free, f.NoFree = free, noFree
	if noFree != nil {
		f.Free = max(f.Total-f.Reserved, 0)
	}
	f.Outside = max(f.Total-f.Free-f.Reserved, 0)
	f.Holders = holders.Summarize(holdings)
	return f
}

func sleep(v heap.View, r *heap.Request) oom.Sleep {
	s := oom.Sleep{Asleep: v.Usage().Asleep, Wakes: r.Spec.Wakes(), Pool: r.Cache.Arena.Name}
	for _, a := range v.Arenas() {
		if a.Traits.Moves && a != v.Main() && a != r.Cache.Arena && !a.Asleep() {
			s.Possible += a.Backed()
		}
	}
	return s
}

// holdingsOnDevice leaves out the buffers that sleep or overflowed, since freeing those makes no
// room there.
func holdingsOnDevice(v heap.View) []holders.Holding {
	elsewhere := map[*holders.Holder]holders.Amount{}
	for _, a := range v.Arenas() {
		if !a.OffDevice() {
			continue
		}
		for b := range a.ActiveBlocks {
			if b.Data.State == ledger.Live {
				elsewhere[ledger.HolderOf(b)] = elsewhere[ledger.HolderOf(b)].Plus(holders.Amount{Buffers: 1, Bytes: b.Size()})
			}
		}
	}
	all := v.Holdings()
	for i := range all {
		all[i].Amount = all[i].Minus(elsewhere[all[i].Holder])
	}
	return all
}

// addBlocks returns the idle blocks, largest first.
func addBlocks(f *oom.Figures, v heap.View, r *heap.Request) (idle []*heap.Block) {
	rules := v.Rules()
	divisionWaste := func(size int64) int64 { return rules.Round(size) - units.RoundUp(size, ledger.Alignment) }
	if r.Spec.IsBuffer() {
		f.DivisionWaste = divisionWaste(r.Spec.Size)
	}
	streams := map[*heap.Stream]bool{r.Cache.Stream: true}
	for s := range v.Segments() {
		c, p := heap.CacheOf(s.First()), oom.PinnedSegment{Size: s.Size()}
		if c.Arena.OffDevice() {
			continue
		}
		for b := s.First(); b != nil; b = b.Next() {
			if c.IsFree(b) && !c.Arena.Graph {
				idle = append(idle, b)
				p.Idle += b.Size()
			} else if b.Data.Active() {
				p.Buffers++
				f.DivisionWaste += min(divisionWaste(b.Data.Requested), b.Size()-b.Data.Requested)
				if b.Size() >= rules.MaxSplit && c.Arena == v.Main() {
					f.UnsplitWaste += max(b.Size()-rules.Round(b.Data.Requested), 0)
				}
			}
		}
		if p.Buffers > 0 && c.Kind == ledger.Large {
			streams[c.Stream] = true
			if p.Idle > 0 && c.Segmented {
				f.Pinned = append(f.Pinned, p)
			}
		}
	}
	f.Streams = int64(len(streams))
	slices.SortStableFunc(idle, func(a, b *heap.Block) int { return cmp.Compare(b.Size(), a.Size()) })
	return idle
}

// obstacleTo names what kept r from the idle block that came nearest to serving it.
func obstacleTo(r *heap.Request, idle []*heap.Block) (nearest oom.Obstacle) {
	if r.Cache.Policy.Traits().Moves {
		if r.Spec.IsBuffer() && len(idle) > 0 && idle[0].Size() >= r.Size && heap.CacheOf(idle[0]).Arena != r.Cache.Arena {
			return oom.OtherPool
		}
		return oom.SharedPages
	}
	for _, b := range idle {
		switch c := heap.CacheOf(b); {
		case b.Size() < r.Size:
			return nearest
		case c == r.Cache:
			return oom.Unsplit
		case c.Arena != r.Cache.Arena:
			nearest = oom.OtherPool
		case c.Kind == r.Cache.Kind:
			nearest = oom.OtherStream
		default:
			nearest = max(nearest, oom.OtherKind)
		}
	}
	return nearest
}

// pinsOf returns the holders of the live neighbours of the largest idle blocks, those
// that make up nine tenths of idle memory.
func pinsOf(idle []*heap.Block, idleBytes int64) []holders.Summary {
	var pins []holders.Holding
	seen, left := map[*heap.Block]bool{}, idleBytes-idleBytes/10
	for _, free := range idle {
		if left <= 0 {
			break
		}
		left -= free.Size()
		for _, b := range [2]*heap.Block{free.Prev(), free.Next()} {
			if b != nil && b.Data.State == ledger.Live && !seen[b] {
				seen[b] = true
				pins = append(pins, holders.Holding{Holder: ledger.HolderOf(b), Amount: holders.Amount{Buffers: 1, Bytes: b.Size()}})
			}
		}
	}
	return holders.Summarize(pins)
}
