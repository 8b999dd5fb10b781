package tune

import (
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
)

// trial is a replay at one capacity.
type trial struct {
	ours, pytorch           bool // who completes
	reserved, micros, waits int64
	departures              []trace.Departure
}

func ours(t trial) bool    { return t.ours }
func pytorch(t trial) bool { return t.pytorch }

// search finds the cards for one candidate. It remembers its trials, and after an
// error every trial fails.
type search struct {
	candidate
	config *settings.Config
	trace  *trace.Trace
	trials map[int64]trial // by capacity
	err    error

	beyondPyTorch bool
}

// evaluate returns nil if c completes on no device.
func evaluate(t *trace.Trace, c candidate, capacity int64) (*Outcome, error) {
	config, _, err := settings.Load([]string{c.conf()}, nil)
	if err != nil {
		return nil, err
	}
	s := &search{candidate: c, config: config, trace: t, trials: map[int64]trial{}, beyondPyTorch: beyondPyTorch(t)}
	top := int64(replay.DefaultCapacity)
	if !s.try(top).ours {
		top = replay.MaxCapacity
	}
	roomy := s.try(top)
	if !roomy.ours {
		return nil, s.err
	}
	given := roomy
	if capacity > 0 {
		given = s.try(capacity)
	}
	least := func(completes func(trial) bool) int64 {
		completesOn := func(capacity int64) bool { return completes(s.infer(capacity)) }
		found := replay.Bisect(top, completesOn)
		if below := capacity / granule * granule; below < found && completes(s.try(below)) {
			return replay.Bisect(below, completesOn) // more memory can make a workload fail
		}
		return found
	}

	o := &Outcome{
		Conf: c.conf(), MinCapacity: least(ours), Fits: given.ours,
		Reserved: roomy.reserved, RoomyMicros: roomy.micros, PyTorch: c.carry(),
	}
	costed := s.try(o.MinCapacity)
	if capacity > 0 && given.ours {
		costed = given
	}
	o.DriverMicros, o.Waits, o.departures = costed.micros, costed.waits, costed.departures
	if o.PyTorch == Same && s.beyondPyTorch {
		o.PyTorch = OurFeatures
	}
	if o.PyTorch == Same {
		if roomy.pytorch {
			o.PyTorchMinCapacity, o.PyTorchFits = least(pytorch), given.pytorch
			o.PyTorchMicros = s.try(o.PyTorchMinCapacity).micros
		}
		if o.PyTorchMinCapacity != o.MinCapacity || o.PyTorchFits != o.Fits {
			o.PyTorch = OurRecovery
		}
	}
	return o, s.err
}

// infer is try, unless a completed trial on a larger card never went near this
// capacity. Then the driver gives the same answers and no collection runs, so segments
// do the same. Pages and the default's guard go by the size of the card, and may not; nor may a
// recording, which can hold pages or set a limit as a share.
func (s *search) infer(capacity int64) trial {
	if _, tried := s.trials[capacity]; tried || s.pages || s.auto || s.beyondPyTorch || s.trace.Run != nil {
		return s.try(capacity)
	}
	undisturbed := s.config.CeilingOn(capacity)
	if s.threshold > 0 {
		undisturbed = int64(s.threshold * float64(undisturbed))
	}
	for larger, t := range s.trials {
		if t.ours && larger > capacity && t.reserved <= undisturbed && t.pytorch == (s.carry() == Same) {
			return t
		}
	}
	return s.try(capacity)
}

func (s *search) try(capacity int64) trial {
	t, tried := s.trials[capacity]
	if tried || s.err != nil || s.config.CeilingOn(capacity) < s.trace.PeakLive {
		return t
	}
	r, inPyTorch, err := Replay(s.trace, replay.Config{Capacity: capacity, Confs: []string{s.conf()}}, s.config.CeilingOn(capacity))
	if err != nil {
		s.err = fmt.Errorf("replaying with %q: %w", s.conf(), err)
		return t
	}
	t = trial{r.OOM == nil, s.carry() == Same && inPyTorch, r.PeakDriver, r.Calls.ModelledTime().Microseconds(), r.Calls.HostWaits(), r.Departures}
	s.trials[capacity] = t
	return t
}

// Alone returns t for a search over cards. A replay on a card of exactly the run's size gives others
// what they took in the run, and a search that met that size would take it for too small.
func Alone(t *trace.Trace) *trace.Trace {
	if t.Run == nil || !slices.ContainsFunc(t.Hints, func(h trace.Hint) bool { return h.Op == line.Outside && h.Value != t.Run.Outside }) {
		return t
	}
	alone, run := *t, *t.Run
	alone.Run, run.Total = &run, 0
	return &alone
}
