package advice

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

func (a *Advice) say(format string, args ...any) {
	a.Lines = append(a.Lines, text.Printable(fmt.Sprintf(format, args...)))
}

func (s *search) describe(a *Advice, found *cure) {
	if s.failure.Quota != nil {
		a.Lines = s.failure.Advice
		return
	}
	if s.failure.Cause == allocator.CauseOversized {
		a.say("Check the shape and element size behind this request.")
	}
	s.describeNeed(a)
	if found == nil || found.remedy == hostMemory {
		s.describeNoFit(a)
	}
	if found != nil {
		s.describeCure(a, found)
		s.describePlace(a, found)
		if s.workload.Trace.Run != nil && a.Conf != a.Fix {
			a.say("To replay it, keep the run's other settings: --conf %s", shellWord(cmp.Or(a.Conf, "''")))
		}
	}
	if f := s.workload.Failure(); f != nil && !f.Survived {
		a.say("The file ends at the program's failure, so what it would have asked for next is unknown.")
	}
}

func (s *search) describeNeed(a *Advice) {
	f := units.Format
	room := "the device has"
	if a.Available < s.onDevice() {
		room = "the limits allow"
	} else if s.failure.Outside > 0 {
		room = "others leave"
	}
	if a.PeakLive > a.Available {
		a.say("Over the whole workload, live buffers peak at %s: %s more than the %s that %s.", f(a.PeakLive), f(a.PeakLive-a.Available), f(a.Available), room)
	} else {
		a.say("Over the whole workload, live buffers peak at %s, within the %s that %s.", f(a.PeakLive), f(a.Available), room)
	}
	if need := s.besideGraphs(); need > max(a.PeakLive, a.Available) {
		a.say("With the %s that the pools of graphs keep, this request needs %s: %s too much. Close the pool of a graph that is no longer needed.",
			f(s.failure.Graphs), f(need), f(a.Shortfall))
	}
}

func (s *search) describeNoFit(a *Advice) {
	if s.alone {
		a.say("It completes with the device to itself: have others give up their %s, or use another device.", units.Format(s.failure.Outside))
	} else if s.failure.Cause == allocator.CauseExternal {
		a.say("Others hold %s of the device: have them give it up, or use another device.", units.Format(s.failure.Outside))
	}
	const otherwise = "use a smaller batch or model, or a larger device. 'cualloc tune' finds the smallest."
	switch missing := max(a.PeakLive, s.besideGraphs()) - s.onDevice(); {
	case missing > 0 && a.Available < s.onDevice():
		a.say("No setting will fit it on the device, which lacks %s even without the limits: %s", units.Format(missing), otherwise)
	case missing > 0:
		a.say("No setting will fit it on the device: free %s or more at that peak, %s", units.Format(missing), otherwise)
	case s.skipped:
		a.say("The likeliest settings do not fit it on the device, and the file is too long to try more here. 'cualloc tune' tries them all.")
	case s.pytorch:
		a.say("None of the settings of PyTorch that were tried packs it that tightly: %s", otherwise)
	default:
		a.say("None of the settings that were tried packs it that tightly: %s", otherwise)
	}
}

func (s *search) describeCure(a *Advice, found *cure) {
	const proof = "with which a replay completes the whole workload"
	set := "Set " + a.Fix
	if s.pytorch { // it has no word for "off", so the variable is given whole
		if set = "Set " + a.Conf; a.Conf == "" {
			set = "Go back to the default settings"
		}
	}
	switch found.remedy {
	case packing:
		a.say("%s, %s.", set, proof)
	case higherLimit:
		a.say("It needs a higher limit. %s, %s.", set, proof)
	case hostMemory:
		a.say("Or set %s, %s. Up to %s is then on the host, where kernels reach it many times more slowly.", a.Fix, proof, units.Format(a.Overflow))
	}
	if found.remedy != hostMemory && a.Overflow > 0 {
		a.say("It still needs its host_overflow: up to %s is then on the host.", units.Format(a.Overflow))
	}
	for _, d := range found.replay.Departures[len(s.workload.Trace.Departures):] {
		a.say("That replay departs from the run: %s.", d.Message)
	}
	if s.pytorch && found.config.ExpandableSegments && !s.ranWith(found.config) {
		a.say("That replay was on cualloc's pages. PyTorch's expandable segments follow another policy, so there it is worth trying but not sure.")
	}
}

func (s *search) describePlace(a *Advice, found *cure) {
	switch {
	case s.ranWith(found.config):
		a.say("The program already ran with these settings. A replay uses them only if given them with --conf.")
	case s.pytorch && a.Conf == "":
		a.say("Unset %s and PYTORCH_ALLOC_CONF before the program starts.", a.Variable)
	case s.pytorch:
		a.say("PyTorch reads it from the environment as it starts: export %s=%s", a.Variable, shellWord(a.Conf))
	case a.Fix == settings.AutoPolicy:
		a.say("That is the default, so it is enough to remove expandable_segments from %s and from allocator.WithConf.", a.Variable)
	case s.limitChanged() && found.remedy == higherLimit:
		a.say("The program sets its limit with Configure. Change that call, or add the setting to %s, which wins over it.", a.Variable)
	default:
		a.say("Add it to %s in the program's environment, or to allocator.WithConf in its code.", a.Variable)
	}
}

// shellWord quotes the one value that a shell would not pass as it is: a list of divisions.
func shellWord(conf string) string {
	if strings.ContainsAny(conf, "[>") {
		return "'" + conf + "'"
	}
	return conf
}
