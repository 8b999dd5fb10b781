// Package advice says what would let a whole workload complete.
//
// The allocator's error sees one moment, so its advice is an estimate that may only move
// the failure. A file also holds what comes after. Here the shortfall is that of the
// workload's peak, and settings are tried, from the least intrusive: tighter packing,
// then a higher limit, then the host's memory. For a PyTorch program, settings on segments
// come first: PyTorch decides alike there, but its expandable_segments is another policy.
//
// Invariants: a setting is recommended only if a replay with it reached the end on the
// same device; a PyTorch program is told only of PyTorch's keys; the answer does not
// depend on the number of cores; and the trials write no file.
package advice

import (
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/tune"
	"github.com/cualloc/cualloc/internal/tool/workload"
)

// Advice is the answer for one failed workload. Sizes are bytes.
type Advice struct {
	PeakLive int64 `json:"peak_live_bytes"`
	// Available is what the device, its other users and the limits leave.
	Available int64 `json:"available_bytes"`
	// Shortfall is by how much live buffers, and what the pools of graphs keep, exceed Available, or 0.
	Shortfall int64 `json:"shortfall_bytes"`
	// Fix has the settings to change, and Conf all of them after that change. Both are
	// empty if none was found.
	Fix  string `json:"fix"`
	Conf string `json:"conf"`
	// Variable is where the program reads its settings.
	Variable string `json:"variable"`
	// Overflow is the most that Fix puts on the host.
	Overflow int64 `json:"peak_overflow_bytes"`
	// Lines say all that in sentences, and are safe to print.
	Lines []string `json:"text"`
	// Caveat is a phrase for a failure that the recorded program did not have, or would not, and is otherwise empty.
	Caveat string `json:"-"`

	recordedLimits []string // the keys of those that the file set, and not the user of the replay
}

// Of advises on a replay of w that ran out of memory.
func Of(w *workload.Workload, failed *replay.Result) (*Advice, error) {
	s, err := newSearch(w, failed)
	if err != nil {
		return nil, err
	}
	found, err := s.run()
	if err != nil {
		return nil, err
	}
	a := &Advice{PeakLive: w.Trace.PeakLive, Available: AvailableAt(failed.OOM), Variable: settings.EnvOwn}
	a.Shortfall = max(max(a.PeakLive, s.besideGraphs())-a.Available, 0)
	a.recordedLimits = s.recordedLimits()
	if s.pytorch {
		a.Variable = settings.EnvPyTorchCUDA
	}
	if found != nil {
		a.Fix, a.Conf, a.Overflow = changes(s.base, found.config), found.config.String(), found.overflow()
		if s.pytorch {
			a.Conf = tune.ForPyTorch(a.Conf)
		}
	}
	if a.Caveat = caveat(w.Trace, failed); a.Caveat != "" {
		a.say("This is a failure %s, so the program may need no change.", a.Caveat)
	}
	s.describe(a, found)
	return a, nil
}

func caveat(t *trace.Trace, failed *replay.Result) string {
	departs := func(kind string) bool {
		return slices.ContainsFunc(failed.Departures, func(d trace.Departure) bool { return d.Kind == kind })
	}
	switch {
	case departs("would_wait"):
		return "in this replay, where the program would have waited for room"
	case departs("failure") && t.Events[failed.Events].Flags&line.Failed == 0:
		return "in this replay, but not in the run"
	}
	return ""
}

// Amend returns a copy of the replay's error with this advice in place of its own.
func (a *Advice) Amend(e *allocator.OOMError) *allocator.OOMError {
	amended := FromFlag(e)
	amended.Advice, amended.Fix = a.Lines, a.Fix
	for i, limit := range amended.Limits {
		if slices.Contains(a.recordedLimits, limit.Key) {
			amended.Limits[i].Source = "the recorded run"
		}
	}
	return amended
}

func (s *search) recordedLimits() (keys []string) {
	recorded := recordedSettings(s.workload)
	for _, limit := range s.failure.Limits {
		if limit.Source == settings.SourceCode && recorded != nil &&
			(limit.Value == recorded.Get(limit.Key).Value || limit.Value != s.base.Get(limit.Key).Value) {
			keys = append(keys, limit.Key)
		}
	}
	return keys
}

// besideGraphs is what the failed request needs with the memory that graphs keep, or 0 if they keep none.
func (s *search) besideGraphs() int64 {
	if e := s.failure; e.Graphs > 0 {
		return e.Allocated + e.Graphs + e.Requested
	}
	return 0
}

// FromFlag returns a copy of a replay's error that names --conf as the source of the
// limits that the allocator was given as code.
func FromFlag(e *allocator.OOMError) *allocator.OOMError {
	amended := *e
	amended.Limits = slices.Clone(e.Limits)
	for i, limit := range amended.Limits {
		if limit.Source == settings.SourceCode {
			amended.Limits[i].Source = "--conf"
		}
	}
	return &amended
}
