package explain

import (
	"html"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// voice is what one process wrote, in lower case and without white space, so that no
// wrapping matters. Only between two digits does a space or a line end stay.
type voice struct {
	text  []byte
	marks []mark
}

// mark is where a line of the input begins in a voice.
type mark struct{ offset, line int }

func (v *voice) lineAt(offset int) int {
	i, _ := slices.BinarySearchFunc(v.marks, offset+1, func(m mark, offset int) int { return m.offset - offset })
	return v.marks[i-1].line
}

var (
	// escape is one of JSON, Python or syslog, applied once or several times.
	escape = regexp.MustCompile(`\\+(?:[nrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|033)|#0(?:1[125]|33)`)
	// markup is a terminal's code, also if the paste lost its first character, or a tag of a notebook.
	markup = regexp.MustCompile(`\x1b\[[\d;?]*[A-Za-z]|(?:\^\[|←|␛|\x{fffd})?\[[\d;]{1,20}m|</?(?:span|br|b|p|pre|code|div)(?: [^<>]*)?/?>|\*\*`)
	// prefix is one of the things that loggers and launchers put before each line.
	prefix = regexp.MustCompile(`^(?:` + strings.Join([]string{
		`\[[^\]]*[A-Za-z:][^\]]*\](?::|<std(?:err|out)>:)?`,
		`\[\d+(?:,\d+\]<std(?:err|out)>:|\]:?\s)`,
		`\([^()]*pid=[^()]*\)`,
		`(?:\d{4}[-/])?\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?:?`,
		`[IWEF]\d{4} \d\d:\d\d:\d\d\.\d+ +\d+ \S+:\d+\]`,
		`[IWEF] \S+:\d+\]`,
		`(?:ERROR|WARNING|INFO|CRITICAL|stderr)\b:?`,
		`[\w.-]+ +\| `,
		`\d[\d.]*: `,
		`E {2,}`,
		`[>#|]+|//`,
	}, "|") + `)`)
	// speaker is the part of a prefix that tells processes apart.
	speaker = regexp.MustCompile(`(?i)(?:rank|default|pid=) ?\d+|^\d+: |^\[\d+,\d+\]`)
)

// mostPrefixes bounds the work on one line.
const mostPrefixes = 8

// voices takes a log apart by who wrote each line, since processes that fail together mix theirs.
func voices(log string) []*voice {
	all := []*voice{{}}
	current, named := all[0], map[string]*voice{}
	number := 0
	for whole := range strings.Lines(log) {
		number++
		for line := range strings.FieldsFuncSeq(decode(whole), func(r rune) bool { return r == '\n' || r == '\r' }) {
			name, rest := cutPrefixes(line)
			if name != "" { // a line without one goes on from the line before
				if named[name] == nil {
					named[name] = &voice{}
					all = append(all, named[name])
				}
				current = named[name]
			}
			current.add(strings.TrimRight(rest, " \t|"), number)
		}
	}
	return all
}

func decode(line string) string {
	if strings.ContainsAny(line, `\#`) {
		line = escape.ReplaceAllStringFunc(line, func(e string) string {
			r, _, _, _ := strconv.UnquoteChar(`\`+strings.TrimLeft(e, `\#`), 0)
			return string(r)
		})
	}
	if strings.ContainsAny(line, "[<*") {
		line = markup.ReplaceAllString(line, "")
	}
	return norm.NFKC.String(html.UnescapeString(line))
}

func cutPrefixes(line string) (name, rest string) {
	rest = strings.TrimLeftFunc(line, isFiller)
	for range mostPrefixes {
		const longest = 200
		found := prefix.FindString(rest[:min(len(rest), longest)])
		if found == "" {
			break
		}
		if name == "" {
			name = speaker.FindString(found)
		}
		rest = strings.TrimLeftFunc(rest[len(found):], isFiller)
	}
	return name, rest
}

// isFiller includes quotes, and the frames that some tracebacks are drawn in.
func isFiller(r rune) bool {
	if r < utf8.RuneSelf {
		return r <= ' ' || r == '"' || r == '\'' || r == '`' || r == '\\'
	}
	return unicode.IsSpace(r) || unicode.In(r, unicode.Cf, unicode.Pi, unicode.Pf) || '─' <= r && r <= '╿'
}

func (v *voice) add(line string, number int) {
	if len(v.marks) == 0 || v.marks[len(v.marks)-1].line != number {
		v.marks = append(v.marks, mark{len(v.text), number})
	}
	gap := byte('\n')
	for _, r := range line {
		switch {
		case isFiller(r):
			gap = ' '
			continue
		case r >= utf8.RuneSelf:
			r = '?' // it may stand for a digit
		case gap != 0 && isDigit(byte(r)) && len(v.text) > 0 && isDigit(v.text[len(v.text)-1]):
			v.text = append(v.text, gap)
		}
		v.text, gap = append(v.text, byte(unicode.ToLower(r))), 0
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
