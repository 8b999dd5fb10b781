package explain

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// field is something that a message may tell.
type field int

const (
	heading field = iota
	requested
	rounded // the request in exact bytes
	total
	free
	limit
	reserved
	reservedWithRequest
	growth // what a pool may still grow by
	allocated
	idle
	cached // idle, in the words of PyTorch 1.0 to 1.3
	pools
	peak
	outside
	unpooled // held by the process outside its allocator
	process
	ownProcess
	unmetered // the driver gave no figure for a process, as on Windows
	shape
	backEnd  // of PyTorch
	spelling // of "capacity", in a message of sentences
	brackets
	variable
	splitHint
	vast
	allocatorName
	harmless
	fromXLA
	ownCause
	ownFix
	quota
	needed // by the whole program or model
	room   // what the library had left to give
	tokens // how long a sequence would fit
	onHost
	fields
)

// phrase is a keyword of a [voice], and what must come before and after it.
type phrase struct {
	// order rises through a message of an ordered family, so a fall means that another has begun.
	order   int
	field   field
	keyword string
	// The patterns are compiled when their keyword is first met, which for most is never.
	before, after func() *regexp.Regexp
	unit          string // of a number that is printed without one
	// weak says that other text has it too, so it makes no message by itself.
	weak bool
}

const (
	// lookBehind and lookAhead bound the text that a phrase sees around its keyword.
	lookBehind, lookAhead = 64, 400

	number = `\d[\d\n]*(?:[.,][\d\n]+)*`
	// statistic is a bare count of bytes, and what a logger put before the next line.
	statistic = `(\d+),?(?:(?:[a-z]{3}|[\[(]).{0,120}?)??`
	// afterField is what comes before a size in PyTorch's brackets.
	afterField = `(?:[;(]|capacity,?|allocated,?|free,?|allowed,?)`
)

// captures are the words in a pattern that stand for a figure.
var captures = strings.NewReplacer(
	"SIZE", `(`+number+`(?:bytes?|[kmgtpe]i?b|b))`,
	"NUMBER", `(`+number+`)`,
	"GIBS", `(`+number+`)`,
	// LAST is a size or a count of bytes that ends its message. What follows a count must not be able to belong to it.
	"LAST", `(?:(`+number+`(?:bytes?|[kmgt]ib|[kmg]b))|(\d{4,}) \d|(\d{1,3}(?:,\d{3})+|\d+)(?:$|[a-z;:()\[\]{}<>*=#^/-]|\?\?|[.,](?:$|[^\d\n.])|[ \n]\d+[-:/]))`,
)

// at makes a phrase of a pattern with its keyword in «».
func at(order int, f field, pattern string) phrase {
	before, rest, _ := strings.Cut(pattern, "«")
	keyword, after, _ := strings.Cut(rest, "»")
	compile := func(pattern string) func() *regexp.Regexp {
		return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(captures.Replace(pattern)) })
	}
	p := phrase{order: order, field: f, keyword: keyword, after: compile(`^(?:` + after + `)`)}
	if before != "" {
		p.before = compile(`(?:` + before + `)$`)
	}
	if strings.Contains(pattern, "GIBS") {
		p.unit = "gib"
	}
	return p
}

func weak(order int, f field, pattern string) phrase {
	p := at(order, f, pattern)
	p.weak = true
	return p
}

// says and adds are at and weak for a family whose phrases come in any order.
func says(f field, pattern string) phrase { return at(0, f, pattern) }
func adds(f field, pattern string) phrase { return weak(0, f, pattern) }

// match returns what the phrase captures, if it fits the keyword at start.
func (p *phrase) match(text string, start int) (captured []string, ok bool) {
	end := start + len(p.keyword)
	if captured = p.after().FindStringSubmatch(text[end:min(end+lookAhead, len(text))]); captured == nil {
		return nil, false
	}
	if p.before == nil {
		return captured[1:], true
	}
	first := p.before().FindStringSubmatch(text[max(start-lookBehind, 0):start])
	if first == nil {
		return nil, false
	}
	return slices.Concat(first[1:], captured[1:]), true
}
