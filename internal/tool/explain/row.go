package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/units"
)

// explainRow answers for a family that is all data.
func explainRow(m *message, e *Explanation) {
	f := m.family
	e.Framework = cmp.Or(f.framework, m.clues.framework())
	summary, notes, advice := f.summary, f.notes, f.advice
	switch {
	case m.has(onHost) && f.borrows:
		summary, notes, advice = refusedPinned, nil, []string{lessPinned}
	case m.has(onHost):
		summary, notes, advice = refusedHost, nil, []string{lessOnHost}
	case f.host || f.warning:
	case e.findOversized(m):
		e.advise()
		return
	case e.prove(m) || f.stated:
		e.Cause, advice = f.cause, f.cure
		if proven, told := e.fillIn(m, f.proven); told {
			summary = proven
		}
	}
	e.Summary = summary
	for _, note := range notes {
		if note, told := e.fillIn(m, note); told {
			e.Notes = append(e.Notes, note)
		}
	}
	for _, line := range advice {
		if line, told := e.fillIn(m, line); told {
			e.Advice = append(e.Advice, line)
		}
	}
}

// prove reports whether the figures prove the family's cause, and fills in those that then follow.
func (e *Explanation) prove(m *message) bool {
	f := m.family
	if f.need == nil {
		return false
	}
	have, told := m.sizes[f.have]
	missing := -have
	for _, need := range f.need {
		told, missing = told && m.size(need) != nil, missing+m.sizes[need]
	}
	// The figures are rounded, so those of a failure can leave a little room.
	if !told || missing < -min(sliver, have/100) {
		return false
	}
	if f.cause == oom.External {
		if or(e.Total, 0) <= have {
			return false
		}
		e.Outside = new(*e.Total - have)
	}
	e.miss(missing)
	return true
}

// leastShare is the smallest part of a device, a twentieth, that is worth offering to a server.
const leastShare = 20

var placeholder = regexp.MustCompile(`\{[a-z]+\}`)

// fillIn puts figures in place of the names in braces, and reports whether all were told.
func (e *Explanation) fillIn(m *message, text string) (filled string, told bool) {
	sizes := map[string]*int64{
		"{request}": e.Requested, "{total}": e.Total, "{outside}": e.Outside, "{limit}": e.Limit, "{room}": m.size(room), "{needed}": m.size(needed),
		"{unpooled}": m.size(unpooled),
	}
	told = true
	return placeholder.ReplaceAllStringFunc(text, func(name string) string {
		switch {
		case sizes[name] != nil:
			return units.Format(*sizes[name])
		case name == "{less}":
			return e.dialect().less
		case name == "{tokens}" && m.size(tokens) != nil:
			return strconv.FormatInt(m.sizes[tokens], 10)
		case name == "{share}" && e.Outside != nil && *e.Free >= *e.Total/leastShare: // what is free of the device, rounded down
			return fmt.Sprintf("0.%02d", int(min(100*float64(*e.Free)/float64(*e.Total), 99)))
		case name != "{smi}" && name != "{visible}":
			told = false
		}
		return name
	}), told
}
