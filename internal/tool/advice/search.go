package advice

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/tune"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	granule = 2 * units.MiB // what the device rounds its charges to

	pages      = settings.PagesPolicy
	leastPages = pages + ",page_size:2MiB"

	// Each kind of remedy gets as many trials as hold eventBudget events, and at least leastTrials.
	eventBudget = 1 << 24
	leastTrials = 3
)

// remedy is a kind of change to the settings.
type remedy uint8

const (
	packing remedy = iota
	higherLimit
	hostMemory
)

// cure is settings with which the workload completed.
type cure struct {
	remedy remedy
	config *settings.Config
	replay *replay.Result
}

func (c *cure) overflow() int64 { return c.replay.Stats.Overflow.ReservedBytes.Peak }

// search tries settings on the device of a failed replay.
type search struct {
	workload *workload.Workload
	failure  *allocator.OOMError
	device   replay.Config
	base     *settings.Config
	limits   *settings.Config // base, with those in force at the failure, since a program can change them
	pytorch  bool             // the program allocates through PyTorch, which lacks our keys and our last steps of recovery

	seen    map[string]bool // configurations that need no trial
	skipped bool            // the budget left some untried
	alone   bool            // it completes as it is, if nobody else holds memory
}

func newSearch(w *workload.Workload, failed *replay.Result) (*search, error) {
	base, err := inForce(failed.Config)
	if err != nil {
		return nil, err
	}
	var changed []string
	for _, limit := range failed.OOM.Limits {
		changed = append(changed, limit.Key+":"+limit.Value)
	}
	limits, err := with(base, changed...)
	if err != nil {
		return nil, err
	}
	return &search{
		workload: w, failure: failed.OOM, base: base, limits: limits.OnDevice(failed.Config.Capacity), seen: map[string]bool{base.String(): true},
		device: replay.Config{Capacity: failed.Config.Capacity, Outside: failed.Config.Outside, Device: failed.Config.Device},
		// Whoever replays PyTorch's file under our keys asks about our allocator.
		pytorch: w.FromPyTorch() && pytorchAccepts(base),
	}, nil
}

// run returns nil if nothing completes.
func (s *search) run() (*cure, error) {
	if s.failure.Quota != nil {
		return nil, nil // only the program can change a quota
	}
	if found, err := s.first(packing, s.packings()); found != nil || err != nil {
		return found, err
	}
	if found, err := s.first(higherLimit, s.higherLimits()); found != nil || err != nil {
		return found, err
	}
	if s.device.Outside > 0 {
		alone := *s
		alone.device.Outside = 0
		found, err := alone.try(s.base)
		if err != nil {
			return nil, err
		}
		s.alone = found != nil
	}
	return s.overflow()
}

// onDevice is what others left of the device at the failure.
func (s *search) onDevice() int64 { return s.failure.Total - s.failure.Outside }

// available is what may be reserved of a device under c.
func available(device replay.Config, c *settings.Config) int64 {
	c = c.OnDevice(device.Capacity)
	return max(min(device.Capacity-device.Outside-c.Headroom, c.LimitOn(device.Capacity)), 0)
}

// AvailableAt is what might be reserved when a request failed.
func AvailableAt(e *allocator.OOMError) int64 {
	bytes := max(e.Total-e.Outside-e.Headroom, 0)
	if e.Limit >= 0 {
		return min(bytes, e.Limit)
	}
	return bytes
}

// packings lists changes that leave the limits alone, the likeliest and smallest first.
func (s *search) packings() []string {
	list := []string{pages, leastPages}
	if guess := s.failure.Fix; s.failure.Cause != allocator.CauseLimit && !strings.Contains(guess, settings.KeyOverflow) {
		list = slices.Insert(list, 0, guess)
	}
	list = slices.Insert(list, 0, settings.AutoPolicy)
	for _, conf := range tune.Confs() {
		if !strings.Contains(conf, settings.KeyFraction) {
			list = append(list, defaultPacking+","+conf)
		}
	}
	if s.pytorch { // its pages follow another policy, so a replay on segments says more
		slices.SortStableFunc(list, func(a, b string) int {
			return cmp.Compare(strings.Count(a, pages), strings.Count(b, pages))
		})
	}
	// A snapshot is replayed without its settings, which may be all that is wrong.
	if recorded := recordedSettings(s.workload); recorded != nil {
		list = slices.Insert(list, 0, packingOf(recorded))
	}
	return list
}

// higherLimits lists limits from a little above the peak to none, and then none with
// tighter packing.
func (s *search) higherLimits() (list []string) {
	if AvailableAt(s.failure) >= s.onDevice() {
		return nil
	}
	least := max(s.workload.Trace.PeakLive, AvailableAt(s.failure))
	for _, share := range []int64{16, 4, 1} {
		if need := units.RoundUp(least+least/share, granule); least < s.onDevice() && need < s.onDevice() {
			list = append(list, s.allowing(need))
		}
	}
	if s.trials() < len(list)+leastTrials {
		list = nil // keep the trials for what is likeliest to complete
	}
	if s.limitChanged() { // "off" is what the run began with, and so would override nothing
		list = append(list, s.allowing(s.onDevice()))
	}
	list = append(list, noLimits)
	for _, conf := range s.packings() {
		list = append(list, noLimits+","+conf)
	}
	return list
}

// limitChanged reports whether the program changed a limit as it ran.
func (s *search) limitChanged() bool { return s.limits.String() != s.base.String() }

// allowing changes only the limits that forbid need.
func (s *search) allowing(need int64) string {
	var fix []string
	if share := float64(need) / float64(s.device.Capacity); share > s.limits.Fraction {
		fix = append(fix, fmt.Sprintf("%s:%g", settings.KeyFraction, math.Ceil(100*share)/100))
	}
	if need > s.limits.Limit {
		fix = append(fix, settings.KeyLimit+":"+units.Exact(need))
	}
	if left := s.onDevice() - need; left < s.limits.Headroom {
		fix = append(fix, settings.KeyHeadroom+":"+units.Exact(left/granule*granule))
	}
	return strings.Join(fix, ",")
}

// overflow tries the host's memory alone, then with pages, then with no limits.
func (s *search) overflow() (*cure, error) {
	var least *cure
	try := func(change string) (*replay.Result, error) {
		found, err := s.first(hostMemory, []string{change})
		if found == nil {
			return nil, err
		}
		least = found
		return found.replay, nil
	}
	for _, beside := range []string{"", pages, noLimits} {
		if _, err := tune.LeastOverflow(beside, s.device.Capacity, try); least != nil || err != nil {
			return least, err
		}
	}
	return nil, nil
}

func (s *search) trials() int {
	return max(eventBudget/max(len(s.workload.Trace.Events), 1), leastTrials)
}

// first returns the first change in the list with which the workload completes, or nil.
func (s *search) first(kind remedy, list []string) (*cure, error) {
	var configs []*settings.Config
	for _, change := range list {
		c, err := with(s.base, change)
		if err != nil || s.seen[c.String()] || !s.worthTrying(c) { // a candidate can be invalid beside the user's settings
			continue
		}
		if len(configs) == s.trials() {
			s.skipped = true
			break
		}
		s.seen[c.String()], configs = true, append(configs, c)
	}
	// The first usually completes, so it runs alone.
	for size := 1; len(configs) > 0; size = min(2*size, runtime.GOMAXPROCS(0)) {
		batch := configs[:min(size, len(configs))]
		configs = configs[len(batch):]
		cures, errs := make([]*cure, len(batch)), make([]error, len(batch))
		var wg sync.WaitGroup
		for i, c := range batch {
			wg.Go(func() { cures[i], errs[i] = s.try(c) })
		}
		wg.Wait()
		for i, found := range cures {
			if errs[i] != nil {
				return nil, errs[i]
			} else if found != nil {
				found.remedy = kind
				return found, nil
			}
		}
	}
	return nil, nil
}

func (s *search) worthTrying(c *settings.Config) bool {
	most := s.device
	if s.workload.Trace.Run != nil {
		most.Outside = 0 // in a recording, others can give memory back
	}
	if s.workload.Trace.PeakLive-c.OnDevice(most.Capacity).HostOverflow > available(most, c) {
		return false
	}
	// PyTorch ignores the threshold without a fraction.
	return !s.pytorch || pytorchAccepts(c) && (c.GCThreshold == s.base.GCThreshold || c.GCThreshold == 0 || c.Fraction < 1)
}

// try returns nil if the workload does not complete under c.
func (s *search) try(c *settings.Config) (*cure, error) {
	cfg := s.device
	cfg.Confs = []string{c.String()}
	r, inPyTorch, err := tune.Replay(s.workload.Trace, cfg, available(s.device, c))
	if err != nil {
		return nil, fmt.Errorf("replaying with %q: %w", c.String(), err)
	}
	if r.OOM == nil && (!s.pytorch || c.ExpandableSegments || inPyTorch) {
		return &cure{config: c, replay: r}, nil
	}
	return nil, nil
}
