package oom

import (
	"strings"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	usePages      = "expandable_segments:True"
	useLeastPages = "page_size:2MiB"
	// usualSlack is the share in settings.UsualSegmentSlack.
	usualSlack = 0.03
)

// packing is settings that would have left less idle memory out of a request's reach.
type packing struct{ fix, effect string }

// tighterPacking returns the cheapest under which the request could be expected to fit,
// with so much still to be had from the driver. Its fix is empty if there is none.
func (d *Diagnosis) tighterPacking(room int64) packing {
	const finer = "Small pages strand less beside each live buffer, but take longer to map."
	// On the least pages, each of a stream's two caches strands the end of one.
	fitsLeastPages := d.MovableInGranules+room-2*d.Streams*granule >= d.Rounded
	switch {
	case d.ChangedToPages && d.CanUsePages && d.IdleInSegments > 0 && d.Movable+room-(d.Streams-1)*strandedPerCache >= d.Rounded:
		return packing{usePages, "which uses pages from the start. Buffers from before the change to pages cannot move."}
	case d.CanShrinkPages && d.MovableInGranules-d.IdleInSegments+room-2*d.Streams*granule >= d.Rounded:
		return packing{useLeastPages, "which lets more of the idle memory move. " + finer}
	case !d.ChangedToPages && d.CanUsePages && d.Movable+room-(d.Streams-1)*strandedPerCache >= d.Rounded:
		return packing{usePages, "which moves idle memory to where it is needed."}
	case d.CanUsePages && fitsLeastPages:
		return packing{usePages + "," + useLeastPages, "which moves idle memory to where it is needed. " + finer}
	case d.CanTrim && room+d.sparedBySlack() >= d.Rounded:
		return packing{settings.UsualSegmentSlack, "which keeps smaller buffers out of large idle segments, and releases those."}
	}
	return packing{}
}

// adviseOnPolicies names what no setting can add: a pool's policy, and the default.
func (d *Diagnosis) adviseOnPolicies() {
	if d.Cause == Oversized || d.Capturing || d.Shortfall() > 0 || d.Room() >= d.Rounded {
		return
	}
	switch {
	case d.PoolCanUsePages && d.IdleInPools > 0:
		d.say("Create this pool with allocator.Pages, whose idle memory can move. No setting changes a pool's policy.")
	case d.IdleInPools+d.Room() >= d.Rounded:
		d.say("Pools of Segments hold %s of the idle memory. Create them with allocator.Pages, which can give it up.", units.Format(d.IdleInPools))
	case !d.Config.AutoPages && strings.HasPrefix(d.Fix, usePages):
		d.say("Or try removing expandable_segments from the settings. The default keeps to segments until the device is full.")
	}
}

// sparedBySlack estimates the idle bytes that segment_slack would have kept from being pinned.
func (d *Diagnosis) sparedBySlack() (bytes int64) {
	// The slack is a share of the live peak, which was at most all that could be reserved.
	slack := max(int64(usualSlack*float64(d.Reserved+d.Room())), 20*units.MiB)
	for _, p := range d.Pinned {
		// The first buffer gets a segment of its own, which may be larger by the slack, and so may the others.
		bytes += max(p.Idle-p.Buffers*slack, 0)
	}
	return bytes
}
