package inspect

import "github.com/cualloc/cualloc/stats/snapshot"

// Report is what a snapshot says, summed over devices unless it names one.
type Report struct {
	Totals
	Conf    string         `json:"conf"`
	Waste   Waste          `json:"waste"`
	Holders []Holder       `json:"holders"`
	Devices []DeviceReport `json:"devices"`
	// ChangedToPages says that the allocator began on segments, and changed to pages.
	ChangedToPages bool `json:"changed_to_pages,omitempty"`
	// Overflow is nil if nothing went to the host.
	Overflow *Overflow `json:"overflow,omitempty"`
	// Sleeping is nil if no pool sleeps.
	Sleeping *Sleeping `json:"sleeping,omitempty"`
	// Pinned is nil if the file has no pinned host memory.
	Pinned *Pinned `json:"pinned,omitempty"`
}

// DeviceReport is the final state of one device, and its history in brief.
type DeviceReport struct {
	Device int `json:"device"`
	Totals
	Streams  int `json:"streams"` // that own a segment
	Events   int `json:"events"`
	Failures int `json:"failures"`
	// Where the history and the final state disagree, so that Peak may be off:
	MissingFrees  int `json:"missing_frees"`
	MissingAllocs int `json:"missing_allocs"`
	// Peak and LastFailure are nil if the history does not tell.
	Peak        *Peak    `json:"peak"`
	LastFailure *Failure `json:"last_failure"`
}

// Peak has the highest levels of a history, which may come at different times.
type Peak struct {
	Reserved  int64    `json:"reserved_bytes"`
	Requested int64    `json:"requested_bytes"`
	Event     int      `json:"after_events"` // when Requested was first reached
	Holders   []Holder `json:"holders"`      // at that moment
}

// Failure is a request that ran out of memory.
type Failure struct {
	Event    int    `json:"event"`
	Bytes    int64  `json:"bytes"`
	Free     int64  `json:"device_free_bytes"`
	Site     string `json:"site"`
	State    Totals `json:"state"`
	Survived bool   `json:"survived"` // allocations followed
}

// Describe reports on a snapshot.
func Describe(s *snapshot.Snapshot) *Report {
	s, overflow := SplitOverflow(s)
	s, sleeping := SplitSleeping(s)
	r := &Report{Sum(s.Segments), s.Conf, WasteOf(s.Segments), Holders(s.Segments), []DeviceReport{}, s.ChangedToPages, overflow, sleeping, PinnedOf(s)}
	for _, device := range Devices(s) {
		r.Devices = append(r.Devices, NewTimeline(s, device).describe())
	}
	return r
}

func (t *Timeline) describe() DeviceReport {
	streams := map[snapshot.Stream]bool{}
	for _, s := range t.Final {
		streams[s.Stream] = true
	}
	r := DeviceReport{Device: t.Device, Totals: Sum(t.Final), Streams: len(streams), Events: CountInFile(t.Events)}
	r.MissingFrees, r.MissingAllocs = t.MissingFrees, t.MissingAllocs
	allocates, failed := false, 0
	for i, e := range t.Events {
		switch e.Action {
		case snapshot.Alloc:
			allocates = true
		case snapshot.OutOfMemory:
			r.Failures, failed = r.Failures+1, i
		}
	}
	if allocates {
		r.Peak = t.peak()
	}
	if r.Failures > 0 {
		e := t.Events[failed]
		r.LastFailure = &Failure{CountInFile(t.Events[:failed]), e.Size, e.Free, Site(e.Origin), Sum(t.At(failed)), FatalFailure(t.Events) < 0}
	}
	return r
}

// Highest returns the peaks of the history, without holders and with an index into Events.
func (t *Timeline) Highest() *Peak {
	var p Peak
	for n, level := range t.Levels() {
		p.Reserved = max(p.Reserved, level.Reserved)
		if level.Live > p.Requested {
			p.Requested, p.Event = level.Live, n
		}
	}
	return &p
}

func (t *Timeline) peak() *Peak {
	p := t.Highest()
	p.Holders, p.Event = Holders(t.rolledBack(p.Event)), CountInFile(t.Events[:p.Event])
	return p
}

// Difference is the second of two snapshots less the first.
type Difference struct {
	Totals
	Waste   Waste    `json:"waste"`
	Holders []Holder `json:"holders"` // those that changed, by the size of the change
}

// Compare returns what changed from a to b.
func Compare(a, b *Report) Difference {
	return Difference{
		Totals: Totals{
			Segments:    b.Segments - a.Segments,
			Blocks:      b.Blocks - a.Blocks,
			Reserved:    b.Reserved - a.Reserved,
			Active:      b.Active - a.Active,
			Allocated:   b.Allocated - a.Allocated,
			Requested:   b.Requested - a.Requested,
			LargestIdle: b.LargestIdle - a.LargestIdle,
		},
		Waste: Waste{
			Total:      b.Waste.Total - a.Waste.Total,
			Fragmented: b.Waste.Fragmented - a.Waste.Fragmented,
			Cached:     b.Waste.Cached - a.Waste.Cached,
			Mapped:     b.Waste.Mapped - a.Waste.Mapped,
			Private:    b.Waste.Private - a.Waste.Private,
			Pending:    b.Waste.Pending - a.Waste.Pending,
			Rounding:   b.Waste.Rounding - a.Waste.Rounding,
			Pins:       subtract(b.Waste.Pins, a.Waste.Pins),
		},
		Holders: subtract(b.Holders, a.Holders),
	}
}

func subtract(from, less []Holder) []Holder {
	sums := tally{}
	for _, h := range from {
		sums.add(h.Site, h.Bytes, h.Blocks)
	}
	for _, h := range less {
		sums.add(h.Site, -h.Bytes, -h.Blocks)
	}
	return sums.ranked()
}
