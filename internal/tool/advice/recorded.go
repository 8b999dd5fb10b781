package advice

import (
	"strings"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
)

// Recorded is the last failure of the recorded run, and whether a replay repeats it.
type Recorded struct {
	*workload.Failure
	// Allowed is the memory that the program could have had, or 0 if the file does not tell.
	Allowed int64 `json:"allowed_bytes"`
	// Repeated says that a replay in that memory, under the recorded settings, fails too.
	Repeated bool `json:"repeated"`

	replay *replay.Result
}

// Repeat replays w as it ran. It returns nil if the run had no failure.
func Repeat(w *workload.Workload) (*Recorded, error) {
	f := w.Failure()
	if f == nil {
		return nil, nil
	}
	r, conf := &Recorded{Failure: f}, recordedSettings(w)
	device := replay.AsRecorded(w.Trace)
	switch {
	case conf == nil:
		return r, nil
	case w.Snapshot == nil:
	case conf.Fraction < 1, strings.Contains(conf.String(), "%"): // a snapshot lacks the device's size
		return r, nil
	case f.HadRoom() && conf.Limit >= f.Available && conf.Headroom == 0:
		return r, nil
	default:
		device = replay.Config{Capacity: min(max(f.Available, 1), replay.MaxCapacity), Confs: []string{conf.String()}}
	}
	if r.Allowed = available(device, conf); !f.Counted {
		return r, nil
	}
	var err error
	if r.replay, err = replay.Run(w.Trace, device, nil); err != nil {
		return nil, err
	}
	if r.Repeated = r.replay.OOM != nil; r.Repeated {
		r.Allowed = AvailableAt(r.replay.OOM)
	}
	return r, nil
}

// OfRecorded advises on the failure that ends a snapshot's history. It returns nil if there is none.
func OfRecorded(w *workload.Workload) (*Advice, error) {
	r, err := Repeat(w)
	switch {
	case r == nil || !r.Counted:
		return nil, err
	case r.Repeated:
		return Of(w, r.replay)
	}
	a := &Advice{PeakLive: w.Trace.PeakLive, Available: r.Allowed}
	a.say("Live buffers peak at %s, the failed request included.", units.Format(a.PeakLive))
	if r.Allowed == 0 {
		a.say("The file does not tell how much the program was allowed, so no setting was tried. Give that to 'cualloc tune --capacity'.")
	} else {
		a.say("A replay in the %s that the program had does not fail, so it cannot show which setting would help. 'cualloc tune' finds those that need the least.",
			units.Format(r.Allowed))
	}
	return a, nil
}

func (s *search) ranWith(c *settings.Config) bool {
	recorded := recordedSettings(s.workload)
	return recorded != nil && recorded.String() == c.String()
}

// recordedSettings returns nil if the file has none, or they cannot be read.
func recordedSettings(w *workload.Workload) *settings.Config {
	conf := w.Settings()
	if conf == "" {
		return nil
	}
	// As PyTorch's variable, the string may have keys that are newer than we are.
	c, _, err := settings.Load(nil, asPyTorchVariable(conf))
	if err != nil {
		return nil
	}
	c, _ = with(c, unobserved)
	return c
}
