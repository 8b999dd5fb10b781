package allocator

import (
	"cmp"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/overflow"
	"github.com/cualloc/cualloc/internal/core/pages"
	"github.com/cualloc/cualloc/internal/core/survey"
	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/stats"
)

// Cause is why memory ran out.
type Cause string

// The causes. An error names the first that applies.
const (
	// CauseOversized: the request is larger than the device.
	CauseOversized Cause = "oversized"
	// CauseLimit: the device has the memory, but a limit or the headroom forbids it. It is also
	// the cause whenever the quota of a scope refuses, whatever the device has.
	CauseLimit Cause = "limit"
	// CauseExternal: others hold at least a quarter of the device, and without them
	// the request would fit.
	CauseExternal Cause = "external"
	// CauseFragmentation: idle and free memory cover the request, but not in one piece.
	CauseFragmentation Cause = "fragmentation"
	// CauseExhausted: live buffers leave too little, or only crumbs that no packing would recover.
	CauseExhausted Cause = "exhausted"
)

// OOMError reports an allocation for which there was no room. Sizes are bytes.
// It matches cudaext.ErrOutOfMemory under errors.Is. Its text is for people and may
// change; docs/troubleshooting.md explains it.
type OOMError struct {
	Cause     Cause
	Requested int64
	Rounded   int64 // the block that the request needs

	Total       int64 // the device's size
	Free        int64 // what the driver says is left; a guess, as the text then says, if it does not
	Outside     int64 // held by anyone but this allocator
	Reserved    int64
	Allocated   int64
	Pending     int64 // freed, and waiting for another stream or process
	Leased      int64 // the part of Pending that another process has open
	Idle        int64 // reserved, and not allocated, pending or kept for graphs
	Graphs      int64 // free, but kept for CUDA graphs
	LargestIdle int64 // the largest free block, on any stream
	Limit       int64 // the most that may be reserved, or -1
	Headroom    int64
	// Limits are the settings behind Limit and Headroom, and where they were made.
	Limits []Setting
	// Quota is set if that of a scope refused. Holders are then those within the scope, and
	// nothing was searched or tried.
	Quota *stats.Quota

	Holders []Holder // of all live buffers on the device, largest first
	Pins    []Holder // those that keep idle memory from being released or joined
	// Processes are those on the device, or nil where NVML cannot tell.
	Processes []cudaext.Process
	// Growth is set if MarkStep has seen memory grow from step to step, and Outlier if
	// this step needs far more than those before it.
	Growth  *Growth
	Outlier bool

	// ChangedToPages says that expandable_segments:auto had changed to pages, at this request or before.
	ChangedToPages bool

	Steps  []string // the steps of recovery that were tried
	Advice []string
	// Fix is the settings that the advice recommends, for WithConf or CUALLOC_CONF,
	// or empty if no setting will help.
	Fix string

	refusal error
	details oom.Figures // for the text
}

// Unwrap returns the driver's own error, or cudaext.ErrOutOfMemory where a limit
// kept the request from the driver.
func (e *OOMError) Unwrap() error { return cmp.Or[error](e.refusal, cudaext.ErrOutOfMemory) }

// Error returns one plain sentence, then the figures, then the advice.
func (e *OOMError) Error() string {
	d := oom.Diagnosis{Figures: e.details, Cause: oom.Cause(e.Cause), Advice: e.Advice}
	d.Requested, d.Rounded, d.Total, d.Free, d.Outside = e.Requested, e.Rounded, e.Total, e.Free, e.Outside
	d.Reserved, d.Allocated, d.Pending, d.Idle, d.Graphs = e.Reserved, e.Allocated, e.Pending, e.Idle, e.Graphs
	d.Leased = e.Leased
	d.LargestIdle, d.Limit, d.Headroom, d.Processes, d.Steps = e.LargestIdle, e.Limit, e.Headroom, e.Processes, e.Steps
	d.Limits = convert(e.Limits, func(s Setting) settings.Setting { return settings.Setting(s) })
	d.Holders, d.Pins, d.Quota, d.ChangedToPages = summaries(e.Holders), summaries(e.Pins), e.Quota, e.ChangedToPages
	return d.Text()
}

func newOOMError(d oom.Diagnosis, refusal error) *OOMError {
	return &OOMError{
		Cause: Cause(d.Cause), Requested: d.Requested, Rounded: d.Rounded, Total: d.Total, Free: d.Free, Outside: d.Outside,
		Reserved: d.Reserved, Allocated: d.Allocated, Pending: d.Pending, Leased: d.Leased, Idle: d.Idle, Graphs: d.Graphs,
		LargestIdle: d.LargestIdle, Limit: d.Limit, Headroom: d.Headroom, Limits: settingsFrom(d.Limits),
		Holders: holdersFrom(d.Holders), Pins: holdersFrom(d.Pins), Processes: d.Processes, Quota: d.Quota,
		Growth: growthFrom(d.Step.Growth), Outlier: d.Step.Outlier, ChangedToPages: d.ChangedToPages,
		Steps: d.Steps, Advice: d.Advice, Fix: d.Fix, refusal: refusal, details: d.Figures,
	}
}

// outOfMemory explains a failed request, counts it and tells the observers.
// It returns nil if the cache serves the request after all.
func (a *Allocator) outOfMemory(r *heap.Request) error {
	f, err := a.figures(r)
	if err != nil || r.Done() {
		return err
	}
	e := newOOMError(oom.Diagnose(f), r.Refusal)
	a.heap.CountFailure(r, string(e.Cause), e.Free)
	a.recorder.Flush() // the program may well exit now
	a.saveSnapshot(f.Config.SnapshotOnOOM)
	a.observers.Call(&a.heap.Pressure.Runs, e)
	return e
}

// figures returns all that a diagnosis of r needs, unless r is done after all.
func (a *Allocator) figures(r *heap.Request) (oom.Figures, error) {
	f, idle, err := survey.Failure(&a.heap, r)
	if err != nil || r.Done() {
		return f, err
	}
	f.Overflow.Bound = overflow.Bound(&a.heap)
	if f.Outside > 0 {
		f.Processes, f.NoProcesses = a.device.Processes()
	}
	_, noPages := a.device.VirtualMemory()
	f.CanUsePages = noPages == nil && !f.InPool && !f.Capturing && !f.Config.ExpandableSegments && !f.Config.NoCaching
	if noPages != nil || f.Config.NoCaching {
		f.PoolCanUsePages, f.IdleInPools = false, 0
	}
	live := f.Allocated + f.Overflow.Allocated + f.Sleep.Asleep
	if !f.Sleep.Wakes {
		live += f.Rounded
	}
	f.Movable, f.Step = pages.Movable(idle), a.steps.Unfinished(live)
	if _, noHost := a.device.HostMemory(); noHost != nil {
		f.Overflow.Refusal = noHost
	} else if available, err := a.device.HostAvailable(); err == nil {
		f.Overflow.HostAvailable = max(available, 1)
	}
	return f, nil
}
