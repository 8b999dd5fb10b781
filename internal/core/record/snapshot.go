package record

import (
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/track/history"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Snapshot returns every segment and block, and the history. Other calls wait while the
// blocks are copied.
func (r *Recorder) Snapshot() *snapshot.Snapshot {
	device := r.device.Info().Ordinal
	s := &snapshot.Snapshot{History: make([][]snapshot.Event, device+1)}
	origins := history.Origins{}

	var events []history.Event
	r.heap.WithoutGrowth(func() {
		r.heap.Read(func(v heap.View) {
			addBlocks(s, v, device, origins)
			addPools(s, v)
			events, s.Conf, s.ChangedToPages = r.history.Events(), r.heap.Settings().Explicit(), r.changedToPages
		})
	})
	s.History[device] = origins.Convert(events)
	origins.Resolve()
	return s
}

func addBlocks(s *snapshot.Snapshot, v heap.View, device int, origins history.Origins) {
	for b := range v.Blocks {
		// Each run of blocks with memory behind them is a segment, as in PyTorch.
		c := heap.CacheOf(b)
		if !c.IsBacked(b) {
			continue
		}
		if !c.IsBacked(b.Prev()) {
			s.Segments = append(s.Segments, snapshot.Segment{
				Device: device, Addr: snapshot.Addr(b.Addr()), Stream: snapshot.Stream(streamOf(b)),
				Small: c.Kind == ledger.Small, Expandable: c.Policy.Traits().Moves, Pool: [2]int64{0, c.Arena.ID},
				OnHost: c.Arena.Traits.OnHost, Asleep: c.Arena.Asleep(),
			})
		}
		block := snapshot.Block{Addr: snapshot.Addr(b.Addr()), Size: b.Size()}
		switch b.Data.State {
		case ledger.Live:
			block.State, block.Requested, block.Origin = snapshot.Live, b.Data.Requested, origins.Of(ledger.HolderOf(b))
		case ledger.Pending:
			block.State, block.Requested = snapshot.Pending, b.Data.Requested
		}
		last := &s.Segments[len(s.Segments)-1]
		last.Size, last.Blocks = last.Size+b.Size(), append(last.Blocks, block)
	}
}

func addPools(s *snapshot.Snapshot, v heap.View) {
	for _, a := range v.Arenas() {
		if a != v.Main() && !a.Traits.OnHost {
			s.Pools = append(s.Pools, snapshot.Pool{
				ID: [2]int64{0, a.ID}, Label: a.Name, Pages: a.Traits.Moves, Graph: a.Graph, Asleep: a.Asleep(), Closed: a.Closed,
			})
		}
	}
	for _, q := range v.QuotasByLabel() {
		s.Quotas = append(s.Quotas, snapshot.Quota{Label: q.Label, Used: q.UsedBytes, Limit: q.LimitBytes})
	}
}
