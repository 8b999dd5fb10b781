package explain

import (
	"cmp"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/units"
)

const (
	// near is how far from the driver's error the words that wrap it may be.
	near = 200
	// largest is above any real figure, and keeps sums from overflowing. PyTorch prints
	// 2^64 bytes for one that it does not know.
	largest       = 1 << 60
	mostProcesses = 256
)

// message is the phrases that were found of one failure.
type message struct {
	family    *family
	line      int
	span      span
	sizes     map[field]int64
	words     map[field][]string // what each phrase that was found captured
	processes []Process
	clues     clues // of the whole text
}

func (m *message) has(f field) bool {
	_, found := m.words[f]
	return found
}

// word returns the first thing that a phrase captured.
func (m *message) word(f field) string {
	if words := m.words[f]; len(words) > 0 {
		return words[0]
	}
	return ""
}

// size returns nil if the message does not tell.
func (m *message) size(f field) *int64 {
	if n, told := m.sizes[f]; told {
		return &n
	}
	return nil
}

// sighting is a phrase at a place in a voice.
type sighting struct {
	*phrase
	offset   int
	captured []string
}

// span is a part of a voice.
type span struct{ from, to int }

// covering returns a test of whether an offset is in any of the spans.
func covering(spans []span) func(offset int) bool {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for i := 1; i < len(spans); i++ {
		spans[i].to = max(spans[i].to, spans[i-1].to)
	}
	return func(offset int) bool {
		i := sort.Search(len(spans), func(i int) bool { return spans[i].from > offset })
		return i > 0 && spans[i-1].to >= offset
	}
}

// scanner finds messages, until it has met more than [mostKeywords].
type scanner struct{ keywords int }

func (s *scanner) scan(v *voice, c clues) (messages []*message) {
	text := string(v.text)
	var quoting, known []span
	for _, f := range families {
		for found := s.sightings(f.phrases, text); len(found) > 0; {
			n := f.firstMessage(found)
			if slices.ContainsFunc(found[:n], func(s sighting) bool { return !s.weak }) {
				m := newMessage(f, found[:n])
				m.line, m.clues = v.lineAt(m.span.from), c
				messages = append(messages, m)
				if f.quotes > 0 {
					quoting = append(quoting, span{m.span.from - f.quotes, m.span.to + f.quotes})
				}
				if !f.borrows {
					known = append(known, m.span)
				}
			}
			found = found[n:]
		}
	}
	quoted := covering(quoting)
	messages = slices.DeleteFunc(messages, func(m *message) bool {
		headingOnly := len(m.words) == 1 && m.has(backEnd)
		return (m.family.borrows || headingOnly) && quoted(m.span.from)
	})
	if slices.ContainsFunc(messages, func(m *message) bool { return m.family.borrows }) {
		taken := covering(known)
		found := slices.DeleteFunc(s.sightings(wrappers, text), func(s sighting) bool { return taken(s.offset) })
		for _, m := range messages {
			if m.family.borrows {
				m.borrow(found)
			}
		}
	}
	return messages
}

// borrow takes in the sightings near the message, the nearest first.
func (m *message) borrow(found []sighting) {
	index := func(offset int) int {
		return sort.Search(len(found), func(i int) bool { return found[i].offset >= offset })
	}
	distance := func(s sighting) int { return max(m.span.from-s.offset, s.offset-m.span.to) }
	nearby := slices.Values(found[index(m.span.from-near):index(m.span.to+near)])
	for _, s := range slices.SortedStableFunc(nearby, func(a, b sighting) int { return distance(a) - distance(b) }) {
		m.add(s)
	}
}

func (s *scanner) sightings(phrases []phrase, text string) (all []sighting) {
	for i := range phrases {
		p := &phrases[i]
		n := strings.Count(text, p.keyword)
		if s.keywords += n; s.keywords > mostKeywords {
			return nil
		}
		for from := 0; n > 0; n-- {
			start := from + strings.Index(text[from:], p.keyword)
			from = start + len(p.keyword)
			if captured, ok := p.match(text, start); ok {
				all = append(all, sighting{p, start, captured})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b sighting) int { return cmp.Compare(a.offset, b.offset) })
	return all
}

// firstMessage returns how many of the sightings belong with the first.
func (f *family) firstMessage(found []sighting) int {
	for i := 1; i < len(found); i++ {
		last, next := found[i-1], found[i]
		repeats := next.field == process || next.field == ownProcess
		switch {
		case next.offset-last.offset > f.reach,
			f.ordered && (next.order < last.order || next.order == last.order && !repeats),
			!f.ordered && slices.ContainsFunc(found[:i], func(s sighting) bool { return s.phrase == next.phrase }):
			return i
		}
	}
	return len(found)
}

func newMessage(f *family, found []sighting) *message {
	m := &message{family: f, span: span{found[0].offset, found[len(found)-1].offset}, sizes: map[field]int64{}, words: map[field][]string{}}
	for _, s := range found {
		m.add(s)
	}
	return m
}

// add takes the last thing that a phrase captured as its figure. Of two phrases that tell the same, the first counts.
func (m *message) add(s sighting) {
	isProcess := s.field == process || s.field == ownProcess
	if m.has(s.field) && !isProcess {
		return
	}
	var figure string
	for i, word := range s.captured {
		s.captured[i] = strings.ReplaceAll(word, "\n", "")
		figure = cmp.Or(s.captured[i], figure)
	}
	m.words[s.field] = s.captured
	if figure == "" || s.field == shape {
		return
	}
	n, ok := parseSize(figure + s.unit)
	switch {
	case !ok && s.field == requested && beyondCounting.MatchString(figure):
		m.words[vast] = nil
	case !isProcess && ok:
		m.sizes[s.field] = n
	case isProcess && beyondCounting.MatchString(figure):
		m.words[unmetered] = nil
	case isProcess && ok && n < units.PiB && len(m.processes) < mostProcesses:
		pid, _ := strconv.ParseInt(s.captured[0], 10, 32) // 0 for the size that is all of ownProcess
		m.processes = append(m.processes, Process{PID: int(pid), Bytes: n, Self: s.field == ownProcess})
	}
}

var (
	thousands      = regexp.MustCompile(`^\d{1,3}(?:,\d{3})+(?:\.\d+)?[a-z]*$`)
	beyondCounting = regexp.MustCompile(`^(?:\d{19,}|\d{13,}[.\d]*mi?b|\d{10,}[.\d]*gi?b|[1-9][.\d]*eib)`)
	decimalComma   = regexp.MustCompile(`^\d+,\d\d?[a-z]+$`)
)

func parseSize(s string) (int64, bool) {
	switch {
	case thousands.MatchString(s):
		s = strings.ReplaceAll(s, ",", "")
	case decimalComma.MatchString(s):
		s = strings.Replace(s, ",", ".", 1)
	}
	n, err := units.ParseBytes(s)
	return n, err == nil && n < largest
}
