package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/units"
)

// Waste is not worth a setting below both of these.
const (
	littleShare = 20 // 1/20 of reserved bytes
	littleBytes = 32 * units.MiB
)

func (p *Page) find(format string, args ...any) {
	p.Findings = append(p.Findings, fmt.Sprintf(format, args...))
}

// diagnose explains a workload that did not fail, given its state at [fullest].
func (p *Page) diagnose(line *timeline, s state) {
	reserved, live := line.peakReserved.reserved, line.peakLive.live
	excess := units.Format(max(reserved-live, 0))
	when := "at the peak of reserved memory"
	if line.fullest != line.peakReserved {
		when = "when the peak of reserved memory was fullest (" + line.describe(line.fullest.at) + ")"
	}
	if p.weigh(s, reserved, live, when) {
		p.find("A setting can save at most %s. Run cualloc tune to find one.", excess)
	} else if reserved > 0 {
		p.find("No setting can save more than %s. To need less, start with the largest holders at the peak of live memory.", excess)
	}
}

// diagnoseEnd explains a snapshot that has only its final state.
func (p *Page) diagnoseEnd(s state) {
	reserved, live := s.totals.Reserved, s.totals.Requested
	if p.weigh(s, reserved, live, "when the snapshot was taken") {
		p.find("With no history, the peak is unknown: memory that is idle now may have been needed before.")
	} else if reserved > 0 {
		p.find("Only %s was not asked for. With no history, the peak is unknown: more may have been wasted before.", units.Format(max(reserved-live, 0)))
	}
}

// weigh writes the headline, and reports whether the waste is worth a setting.
func (p *Page) weigh(s state, reserved, live int64, when string) bool {
	f := units.Format
	switch {
	case reserved == 0:
		p.Headline = "No memory was reserved"
		return false
	case reserved-live <= max(reserved/littleShare, littleBytes):
		p.Headline = fmt.Sprintf("Little is wasted: %s reserved for %s of live buffers", f(reserved), f(live))
		return false
	}
	p.Headline = fmt.Sprintf("%s reserved for %s of live buffers", f(reserved), f(live))
	waste := inspect.WasteOf(s.segments)
	cause := slices.MaxFunc(waste.Causes(), func(a, b inspect.Cause) int { return cmp.Compare(a.Bytes, b.Bytes) })
	p.find("Of the %s not asked for %s, %s is %s: %s.", f(waste.Total), when, f(cause.Bytes), cause.Name, cause.Meaning)
	p.findPins(waste)
	return true
}

// sayNoFailure is for those who came with a snapshot because their program failed.
func (p *Page) sayNoFailure(hasHistory, native bool) {
	how := "Call torch.cuda.memory._record_memory_history() first, and save the snapshot where the error is caught"
	if native {
		how = "Set history and snapshot_on_oom"
	}
	why := "it was saved before that or its history is too short"
	if !hasHistory {
		why = "only a history would show it"
	}
	p.find("This snapshot records no out-of-memory failure. If the program had one, %s. %s, or give the error's text to cualloc explain.", why, how)
}

func (p *Page) noteChange(changedToPages bool) {
	p.note(changedToPages, "The allocator changed to pages when the device was full. Segments from before that stay until they are idle.")
}

func (p *Page) findPins(waste inspect.Waste) {
	if pins := waste.Pins; len(pins) > 0 && pins[0].Site != inspect.UnknownSite && waste.Fragmented >= waste.Total/4 {
		p.find("%s of idle memory, in %s, is pinned by %s.", units.Format(pins[0].Bytes), text.Count(pins[0].Blocks, "segment"), plain(pins[0].Site))
	}
}
