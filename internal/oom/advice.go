package oom

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	noDivisions = "roundup_power2_divisions:off"

	// contextBytes is about the most that a CUDA context takes by itself.
	contextBytes = 640 * units.MiB
	// strandedPerCache is what a cache leaves unused of its last page or segment.
	strandedPerCache = 20 * units.MiB
)

func (d *Diagnosis) say(format string, args ...any) {
	d.Advice = append(d.Advice, fmt.Sprintf(format, args...))
}

func (d *Diagnosis) advise() {
	switch {
	case d.Step.Growth != nil:
		d.say("Look for a leak first: %v", d.Step.Growth)
	case d.Step.Outlier:
		d.say("This step needs at least %s, where a typical one takes %s. That is one large input, not a leak: split it or skip it.",
			units.Format(d.Step.Used), units.Format(d.Step.Typical))
	}
	switch d.Cause {
	case Oversized:
		d.say("Check the shape and element size behind this request. No setting will help.")
	case Limit:
		d.adviseOnLimits()
	case External:
		d.adviseOnOthers()
	case Fragmentation:
		d.adviseOnFragments()
	case Exhausted:
		d.adviseOnShortfall()
	}
	if d.Waits && !d.Config.WaitForOthers && d.Cause == External {
		d.say("To wait until they give it back, set wait_for_others:True.")
	}
}

func (d *Diagnosis) adviseOnLimits() {
	if d.NoFree != nil {
		d.say("Raise the limit if the device has the memory, or use a smaller batch.")
		return
	}
	free, more := wholeGranules(d.Free), units.RoundUp(d.Rounded, granule)
	var fix []string
	if more > free && (d.overLimit() == 0 || d.LargestIdle < d.Rounded) {
		tighter := d.tighterPacking(free)
		if tighter.fix == "" {
			d.say("Lifting the limit is not enough, since the idle memory is in pieces. Use a smaller batch.")
			return
		}
		fix = []string{tighter.fix}
	}
	// A higher limit also leaves more in the cache for later buffers to pin, so add a quarter.
	more = min(free, units.RoundUp(more+(d.Reserved+more)/4+d.Streams*strandedPerCache, granule))
	need := d.Reserved + more
	if float64(need) > d.Config.Fraction*float64(d.Total) {
		fix = append(fix, fmt.Sprintf("%s:%g", settings.KeyFraction, min(1, math.Floor(100*float64(need)/float64(d.Total)+1)/100)))
	}
	if need > d.Config.Limit {
		fix = append(fix, settings.KeyLimit+":"+units.Exact(need))
	}
	if left := wholeGranules(d.Free - more); d.Free-d.Headroom < more && left > 0 {
		fix = append(fix, settings.KeyHeadroom+":"+units.Exact(left))
	} else if d.Free-d.Headroom < more {
		fix = append(fix, settings.KeyHeadroom+":off")
	}
	d.Fix = strings.Join(fix, ",")
	d.say("Set %s to make room for this request. To stay within the limit, the program must need at least %s less.", d.Fix, units.Format(d.Shortfall()))
}

// heldByProcesses is what NVML says that other processes hold, or 0 if it cannot
// tell them from this one.
func (d *Diagnosis) heldByProcesses() (bytes int64) {
	if !slices.ContainsFunc(d.Processes, func(p cudaext.Process) bool { return p.Self }) {
		return 0
	}
	for _, p := range d.Processes {
		if !p.Self {
			bytes += max(p.Bytes, 0)
		}
	}
	return bytes
}

func (d *Diagnosis) adviseOnOthers() {
	const library = "make it take memory on demand or cap it. TensorFlow and XLA, for example, take most of the device at start-up unless told not to."
	self := slices.IndexFunc(d.Processes, func(p cudaext.Process) bool { return p.Self && p.Bytes >= 0 })
	if self < 0 {
		d.say("Run nvidia-smi. If another process holds the memory, stop it or use another device. If this process does, it is another library in it: %s", library)
	} else {
		// Whoever holds a quarter of it is named.
		own := max(d.Processes[self].Bytes-d.Reserved, 0)
		inLibrary, elsewhere := 4*(own-contextBytes) >= d.Outside, 4*(d.Outside-own) >= d.Outside
		if elsewhere && len(d.Processes) > 1 {
			d.say("Another process holds %s: stop it, or use another device.", units.Format(d.Outside-own))
		} else if elsewhere {
			d.say("The driver, or a process that NVML does not show here, holds %s. Run nvidia-smi on the host, or use another device.", units.Format(d.Outside-own))
		}
		if inLibrary {
			d.say("Another library or allocator in this process holds about %s: %s", units.Format(own), library)
		} else if !elsewhere {
			d.say("Most of that is probably this process's CUDA context, which cannot be freed. Use a smaller batch or a larger device.")
		}
	}
	if d.Idle+d.roomIn(d.Free+d.Outside) < d.Rounded {
		d.say("Even then the limit would forbid this request, so it must be lifted too.")
	} else if tighter := d.tighterPacking(d.Room()); d.Room() < d.Rounded && tighter.fix != "" {
		d.Fix = tighter.fix
		d.say("Or set %s, which fits this request into the idle memory.", d.Fix)
	}
}

// lacksAddresses reports whether address space alone was missing.
func (d *Diagnosis) lacksAddresses() bool { return d.NoAddresses && d.Room() >= d.Rounded }

func (d *Diagnosis) adviseOnFragments() {
	switch tighter, threshold := d.tighterPacking(d.Room()), d.splitThreshold(); {
	case d.Capturing && d.Room() < d.Rounded:
		d.say("Call EmptyCache before the capture, or capture a smaller batch.")
	case d.lacksAddresses() && d.InPool:
		d.say("Use a pool of Segments, which needs less address space.")
	case d.lacksAddresses():
		d.Fix = "expandable_segments:False"
		d.say("Set %s, which needs less address space.", d.Fix)
	case d.Room() >= d.Rounded:
		d.say("Try again: someone else may have held the memory for a moment. Otherwise the driver's own memory is in pieces, and a smaller batch is needed.")
	case d.Obstacle == Unsplit:
		d.Fix = "max_split_size_mb:off"
		d.say("Set %s, so that the idle piece may be split.", d.Fix)
	case tighter.fix != "":
		d.Fix = tighter.fix
		d.say("Set %s, %s", d.Fix, tighter.effect)
	case threshold > 0:
		d.Fix = fmt.Sprint("max_split_size_mb:", threshold/units.MiB)
		d.say("Set %s, which keeps smaller buffers out of large segments.", d.Fix)
	case d.Obstacle == OtherStream:
		d.say("Allocate on the stream that has the idle memory, or use a smaller batch.")
	case d.Obstacle == OtherPool:
		d.say("Allocate from the pool that has the idle memory, free the buffers that pin it, or use a smaller batch.")
	case d.PoolCanUsePages && d.IdleInPools > 0: // adviseOnPolicies has the remedy
	case d.nearlyFull():
		d.say("Free some buffers, or use a smaller batch or model. No setting is sure to help: even perfect packing would leave only %s to spare.",
			units.Format(-d.Shortfall()))
	default:
		d.say("Allocate long-lived buffers before short-lived ones, so that they do not end up between them, or use a smaller batch. "+
			"No setting is sure to help: perfect packing would leave %s to spare.", units.Format(-d.Shortfall()))
	}
}

// splitThreshold returns a max_split_size_mb, in bytes, that would have kept enough
// segments from being pinned, or 0. It is for devices that have no pages.
func (d *Diagnosis) splitThreshold() int64 {
	if !d.CanStopSplits || d.CanUsePages || d.PoolCanUsePages {
		return 0
	}
	bySize := func(a, b PinnedSegment) int { return cmp.Compare(b.Size, a.Size) }
	room := d.Room()
	for _, p := range slices.SortedFunc(slices.Values(d.Pinned), bySize) {
		threshold := int64(1) << (bits.Len64(uint64(p.Size)) - 1)
		if threshold <= strandedPerCache {
			break
		}
		// Each buffer that is kept out needs a segment elsewhere.
		if room += p.Idle - p.Buffers*strandedPerCache; room >= d.Rounded {
			return threshold
		}
	}
	return 0
}

func (d *Diagnosis) adviseOnShortfall() {
	if d.NoFree != nil {
		d.say("Free some buffers, or use a smaller batch or model.")
		return
	}
	var fix []string
	var waste int64
	if d.DivisionWaste > 0 {
		fix, waste = append(fix, noDivisions), d.DivisionWaste
	}
	// Other sizes would lie otherwise, and only pages can use whatever that leaves idle.
	if d.CanUsePages && (!d.Config.AutoPages || d.UnsplitWaste > 0) {
		fix, waste = append(fix, usePages), waste+d.UnsplitWaste
	}
	switch short := units.Format(d.Shortfall()); {
	case waste > 0 && d.Movable+d.Room()+waste-(d.Streams+1)*strandedPerCache >= d.Rounded:
		d.Fix = strings.Join(fix, ",")
		d.say("Rounding takes %s, which is more than is missing. Set %s to round less.", units.Format(waste), d.Fix)
	case d.Capturing:
		d.say("Nothing is released during a graph capture. Free %s or more and call EmptyCache before it, or capture a smaller batch.", short)
	case d.leasesAreInTheWay():
		d.say("Free %s or more, or use a smaller batch or model.", short)
	case d.Graphs+d.Pending-d.Leased >= d.Shortfall() && d.HasGraphs:
		d.say("Close the pool of a graph that is no longer needed, or use a smaller batch or model.")
	case waste >= d.Shortfall():
		d.say("Free %s or more, or use a smaller batch or model. Rounding takes %s, but less of it is not sure to be enough.", short, units.Format(waste))
	case d.heldByProcesses() >= d.Shortfall():
		d.say("No setting will help: have another process free %s or more, or use a smaller batch or model.", short)
	case d.onlyCrumbs():
		d.say("Free %s or more, or use a smaller batch or model. No setting is sure to help, since any packing leaves crumbs.", short)
	case d.Shortfall() > d.Allocated:
		d.say("No setting will help, and neither will freeing buffers: use a smaller batch or model, or a larger device.")
	default:
		d.say("No setting will help: free %s or more, or use a smaller batch or model.", short)
	}
}
