package tune

import (
	"slices"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
)

// Carry says whether a result holds for PyTorch's allocator too.
type Carry string

// Whether a result carries over and, if not, why.
const (
	Same          Carry = "same"
	OurDefault    Carry = "auto"      // PyTorch has no guard, and never changes to pages
	OurRecovery   Carry = "recovery"  // PyTorch gives up sooner, and so needs another card
	OurPages      Carry = "pages"     // PyTorch's expandable segments follow another policy
	OurCollection Carry = "threshold" // PyTorch ignores the threshold without a fraction
	OurSlack      Carry = "slack"     // PyTorch has no segment_slack
	OurFeatures   Carry = "features"  // the workload uses what PyTorch does otherwise, or not at all
)

func (c candidate) carry() Carry {
	switch {
	case c.auto:
		return OurDefault
	case c.pages:
		return OurPages
	case c.segmentSlack != "":
		return OurSlack
	case c.threshold > 0 && c.fraction == 0:
		return OurCollection
	}
	return Same
}

// beyondPyTorch reports whether t has calls that PyTorch's allocator does not follow alike. A
// snapshot's captures only stand for private pools, which it has too.
func beyondPyTorch(t *trace.Trace) bool {
	return t.Format >= 2 && slices.ContainsFunc(t.Events, func(e trace.Event) bool {
		return e.Op == line.Growable || e.Op == line.Retire || e.Op == line.Sleep ||
			e.Op == line.Pool && e.Flags&line.Pages != 0 || e.Op == line.Capture && t.Run != nil
	})
}

// PyTorch's segments: blocks between these sizes share one, and others get whole granules.
const (
	sharedAbove = 1 * units.MiB
	sharedBelow = 10 * units.MiB
	granule     = 2 * units.MiB
)

// Replay is replay.Run, and also says whether PyTorch would have completed, provided that
// cfg is on segments and has only its keys. usable is the most that may be reserved.
func Replay(t *trace.Trace, cfg replay.Config, usable int64) (r *replay.Result, inPyTorch bool, err error) {
	conf, _, err := settings.Load(cfg.Confs, nil)
	if err != nil {
		return nil, false, err
	}
	follower := shadow{events: t.Events, usable: usable, sharedSegment: units.RoundUp(conf.LargeSegmentSize, granule)}
	r, err = replay.Run(t, cfg, follower.observe)
	return r, err == nil && follower.completes(r), err
}

// shadow follows a replay on segments, to tell whether PyTorch would have completed it.
//
// Segments decide as PyTorch does until it gives up. Then they search the cache again,
// which leaves a miss with no new segment, and ask for a smaller segment, which leaves
// less than the sizes that PyTorch asks for.
type shadow struct {
	events                []trace.Event
	usable, sharedSegment int64

	allocated       int64
	segments, bytes int64
	doubtful        bool
}

func (s *shadow) observe(e replay.Entry) {
	size := e.Allocated - s.allocated
	s.allocated = e.Allocated
	if e.Op != line.Alloc || !e.Grew {
		return
	}
	// This is either rounding or the whole of a smaller segment, if there was room for no more.
	if size == sharedBelow && s.events[e.Index].Bytes < size && e.Reserved-size+s.sharedSegment > s.usable {
		s.doubtful = true
	}
	if sharedAbove < size && size < sharedBelow {
		size = s.sharedSegment
	}
	size = (size + granule - 1) / granule * granule
	s.segments, s.bytes = s.segments+1, s.bytes+size
}

func (s *shadow) completes(r *replay.Result) bool {
	return r.OOM == nil && !s.doubtful && r.Stats.Misses == r.Stats.DeviceAllocs &&
		s.segments == r.Stats.DeviceAllocs && s.bytes == r.Stats.ReservedBytes.All.Added
}
