// Package oom says why memory ran out and what will help, as a pure function of
// [Figures]. It takes no lock and calls no driver, so a live allocator and a report on a
// recorded failure give the same answer.
//
// A setting is recommended only where the figures say that the request would have fitted
// with it. A setting also changes where earlier buffers would have gone, which the
// figures cannot show, so each estimate leaves a margin.
package oom

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/internal/track/steps"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats"
)

// Cause is why memory ran out. Package allocator documents the values.
type Cause string

// The causes. The first that applies is named.
const (
	Oversized     Cause = "oversized"
	Limit         Cause = "limit"
	External      Cause = "external"
	Fragmentation Cause = "fragmentation"
	Exhausted     Cause = "exhausted"
)

// Causes lists them all.
var Causes = []Cause{Oversized, Limit, External, Fragmentation, Exhausted}

// NoLimit is [Figures.Limit] when none is set.
const NoLimit = -1

// granule is the unit in which the driver charges.
const granule = 2 * units.MiB

// Figures is the moment of a failure. Sizes are bytes. The first group is documented in
// allocator.OOMError; the rest may be left zero where it is not known.
type Figures struct {
	Requested, Rounded                         int64
	Total, Free, Outside                       int64
	Reserved, Allocated, Pending, Idle, Graphs int64
	Leased, LargestIdle, Limit, Headroom       int64
	Limits                                     []settings.Setting
	Holders, Pins                              []holders.Summary
	Processes                                  []cudaext.Process
	Steps                                      []string
	Quota                                      *stats.Quota

	Step        steps.Report // the one that is under way
	Overflow    Overflow
	Sleep       Sleep
	GrowsTo     int64 // the length that a growable buffer asked for, or 0
	Config      settings.Values
	NoProcesses error // why Processes is nil
	NoFree      error // why Free is a guess
	NoAddresses bool  // the driver refused to reserve some
	Capturing   bool
	Waits       bool // the call would wait for room, as AllocWait does
	HasGraphs   bool // some pool is a graph's
	InPool      bool // the request is for a pool, whose policy no setting changes
	// ChangedToPages says that expandable_segments:auto has made its change.
	ChangedToPages bool
	// CanUsePages says that a setting would put the request, or the buffers before it, on pages.
	CanUsePages bool
	// CanStopSplits says that max_split_size_mb is off, and would apply to the request.
	CanStopSplits bool
	// CanTrim says the same of segment_slack, and CanShrinkPages that the request is on
	// pages that may be larger than the least.
	CanTrim, CanShrinkPages bool

	// PoolCanUsePages says that the request is for a pool of Segments, on a device that has pages.
	PoolCanUsePages bool
	// The idle bytes in the allocator's own segments, and in those of pools that could be on pages.
	IdleInSegments, IdleInPools int64

	Pieces   int64 // of idle memory
	Movable  int64 // the idle bytes that pages could be expected to move
	Streams  int64 // those with large live blocks, and the request's
	Obstacle Obstacle
	Pinned   []PinnedSegment
	// What roundup_power2_divisions and max_split_size_mb add to the live blocks and the request.
	DivisionWaste, UnsplitWaste int64
	// MovableInGranules is Movable for pages of the least size.
	MovableInGranules int64
}

// PinnedSegment is a large segment with both live and idle blocks.
type PinnedSegment struct{ Size, Idle, Buffers int64 }

// Obstacle is why no idle block served a request.
type Obstacle uint8

// The obstacles.
const (
	TooSmall Obstacle = iota
	OtherKind
	OtherStream
	OtherPool
	Unsplit
	SharedPages
	OldSegments
)

// Diagnosis is the figures and what follows from them.
type Diagnosis struct {
	Figures
	Cause  Cause
	Advice []string
	Fix    string // the settings that the advice recommends, or empty
}

// Diagnose names the cause and gives advice.
func Diagnose(f Figures) Diagnosis {
	d := Diagnosis{Figures: f, Cause: f.cause()}
	if f.Quota != nil {
		d.adviseOnQuota()
		return d
	}
	d.advise()
	d.adviseOnLeases()
	d.adviseOnSleep()
	d.adviseOnOverflow()
	if d.Fix != "" {
		d.say("Add the setting to %s in the program's environment, or to allocator.WithConf in its code.", settings.EnvOwn)
	}
	d.adviseOnPolicies()
	return d
}

func (f *Figures) cause() Cause {
	switch {
	case f.Quota != nil:
		return Limit
	case max(f.Requested, f.GrowsTo) > f.Total:
		return Oversized
	case f.usableIdle()+wholeGranules(f.Free) >= f.Rounded && f.Shortfall() > 0:
		return Limit
	case 4*f.Outside >= f.Total && f.Idle+wholeGranules(f.Free+f.Outside) >= f.Rounded:
		return External
	case f.Shortfall() <= 0:
		return Fragmentation
	}
	return Exhausted
}

func wholeGranules(bytes int64) int64 { return max(bytes, 0) / granule * granule }

// Room is what could still be reserved.
func (f *Figures) Room() int64 { return f.roomIn(f.Free) }

// roomIn is what the limits would let us reserve of so many free bytes.
func (f *Figures) roomIn(free int64) int64 {
	room := free - f.Headroom
	if f.Limit != NoLimit {
		room = min(room, f.Limit-f.Reserved)
	}
	return wholeGranules(room)
}

// Shortfall is how much more memory the request needs, even with perfect packing.
func (f *Figures) Shortfall() int64 { return f.Rounded - f.usableIdle() - f.Room() + f.overLimit() }

// onlyCrumbs reports whether the request would fit only in idle memory that is too little for any
// packing to recover: every policy leaves the ends of some pages or segments.
func (f *Figures) onlyCrumbs() bool {
	return f.Room() < f.Rounded && f.Rounded <= f.Idle+f.Room() && AreCrumbs(f.Idle, f.Reserved)
}

// AreCrumbs reports whether so little idle memory is what any allocator leaves.
func AreCrumbs(idle, reserved int64) bool { return idle < max(reserved/1000, granule) }

func (f *Figures) usableIdle() int64 {
	if f.onlyCrumbs() {
		return 0
	}
	return f.Idle
}

// overLimit is the reserved bytes that a lowered limit no longer allows to be used.
func (f *Figures) overLimit() (bytes int64) {
	if f.Headroom > 0 {
		bytes = f.Reserved - (f.Total - f.Headroom)
	}
	if f.Limit != NoLimit {
		bytes = max(bytes, f.Reserved-f.Limit)
	}
	return max(bytes, 0)
}
