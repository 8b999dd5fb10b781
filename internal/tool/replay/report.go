package replay

import "github.com/cualloc/cualloc/internal/format/trace"

// Report is the JSON form of a [Result]: the peer's fields in the peer's order,
// and oom_cause, the modelled times, pages, overflow, refusals and departures.
type Report struct {
	Capacity       int64             `json:"capacity"`
	Events         int               `json:"events"`
	Steps          int               `json:"steps"`
	OOMEvent       *int              `json:"oom_event"`
	OOMMessage     *string           `json:"oom_message"`
	OOMCause       *string           `json:"oom_cause"`
	PeakLive       int64             `json:"peak_live_bytes"`
	PeakDriver     int64             `json:"peak_driver_bytes"`
	Calls          Calls             `json:"driver_calls"`
	SteadyCalls    *Calls            `json:"driver_calls_steady"`
	Modelled       int64             `json:"modelled_driver_us"`
	SteadyModelled *int64            `json:"modelled_driver_us_steady"`
	Pages          PageCounts        `json:"pages"`
	Config         map[string]any    `json:"config"`
	PeakRequested  int64             `json:"peak_requested_bytes"`
	PeakAllocated  int64             `json:"peak_allocated_bytes"`
	PeakReserved   int64             `json:"peak_reserved_bytes"`
	PeakOverflow   int64             `json:"peak_overflow_bytes"`
	MemoryStats    map[string]int64  `json:"memory_stats"`
	Refusals       int               `json:"quota_refusals"`
	Departures     []trace.Departure `json:"departures"`
}

// PageCounts is what happened to pages; all zero with segments.
type PageCounts struct {
	Created  int64 `json:"created"`
	Moved    int64 `json:"moved"`
	Released int64 `json:"released"`
	// Changed says that the allocator began on segments, and changed to pages.
	Changed bool `json:"changed"`
}

// Report returns the JSON form of r.
func (r *Result) Report() (*Report, error) {
	inForce, err := r.Config.settings()
	if err != nil {
		return nil, err
	}
	report := &Report{
		Capacity:      r.Config.Capacity,
		Events:        r.Events,
		Steps:         r.Steps,
		PeakLive:      r.PeakLive,
		PeakDriver:    r.PeakDriver,
		Calls:         r.Calls,
		SteadyCalls:   r.SteadyCalls,
		Modelled:      r.Calls.ModelledTime().Microseconds(),
		Pages:         PageCounts{r.Stats.Pages.Created, r.Stats.Pages.Moved, r.Stats.Pages.Released, r.Stats.ChangedToPages},
		Config:        inForce.PeerJSON(),
		PeakRequested: r.Stats.RequestedBytes.All.Peak,
		PeakAllocated: r.Stats.AllocatedBytes.All.Peak,
		PeakReserved:  r.Stats.ReservedBytes.All.Peak,
		PeakOverflow:  r.Stats.Overflow.ReservedBytes.Peak,
		MemoryStats:   r.Stats.Map(),
		Refusals:      r.Refusals,
		Departures:    append([]trace.Departure{}, r.Departures...),
	}
	if r.SteadyCalls != nil {
		report.SteadyModelled = new(r.SteadyCalls.ModelledTime().Microseconds())
	}
	if r.OOM != nil {
		report.OOMEvent, report.OOMMessage, report.OOMCause = new(r.Events), new(r.OOM.Error()), new(string(r.OOM.Cause))
	}
	return report, nil
}
