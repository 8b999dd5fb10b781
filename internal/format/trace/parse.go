package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/format/input"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

// Limits on the text form.
const (
	MaxLines     = MaxEvents
	MaxLineBytes = 64 << 10
)

// LineError says which line of a trace is bad, and why.
type LineError struct {
	Line int // from 1, counting blank lines and comments
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *LineError) Unwrap() error { return e.Err }

// Load reads the trace in a file, gzipped or not, or in stdin if path is "-".
func Load(path string, stdin io.Reader) (*Trace, error) {
	f, err := input.Open(path, stdin)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // only read from
	t, err := Parse(f.Reader)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return t, nil
}

// Parse reads the text form of a trace, in any encoding that [input.Text] knows. A recording
// of format 2 may be cut off anywhere.
func Parse(r io.Reader) (*Trace, error) {
	p := parser{b: NewBuilder()}
	lines := bufio.NewScanner(input.Text(r))
	lines.Buffer(make([]byte, 4<<10), MaxLineBytes+len("\r\n"))
	lines.Split(p.split)

	var err error
	n := 1
	for ; lines.Scan(); n++ {
		switch content := lines.Bytes(); {
		case n > MaxLines:
			err = fmt.Errorf("more than the limit of %d lines", MaxLines)
		case len(content) > MaxLineBytes:
			err = errLongLine
		default:
			err = p.add(content)
		}
		if err != nil {
			break
		}
	}
	// A failed read comes first: it leaves half a line, which is not the cause.
	switch readErr := lines.Err(); {
	case errors.Is(readErr, bufio.ErrTooLong):
		return nil, &LineError{n, errLongLine}
	case readErr != nil && (p.b.trace.Run == nil || !errors.Is(readErr, input.ErrCutShort)):
		return nil, readErr
	case err != nil:
		return nil, &LineError{n, err}
	}
	return p.b.Finish(), nil
}

var errLongLine = errors.New("longer than the limit of " + units.Format(MaxLineBytes))

type parser struct {
	b       *Builder
	words   [][]byte
	begun   bool // a header or an event has been read
	unended bool // the present line has no line end
}

func (p *parser) split(data []byte, atEOF bool) (int, []byte, error) {
	advance, content, err := scanLine(data, atEOF)
	p.unended = advance == len(content)
	return advance, content, err
}

func (p *parser) add(content []byte) error {
	if p.words = splitWords(p.words[:0], content); len(p.words) == 0 {
		if p.begun {
			return nil
		}
		return p.header(content)
	}
	p.begun = true
	op := line.Named(p.words[0])
	switch run := p.b.trace.Run; {
	case p.unended && run != nil && !run.Stopped && op != line.Stop:
		return nil // a kill may have cut it anywhere
	case op == 0 || p.b.trace.Format < 2 && len(p.words[0]) > 1:
		return p.unknown(op, content)
	}
	l, err := p.parse(op, content)
	if err != nil {
		return err
	}
	return p.b.AddLine(l)
}

// header reads the format from a comment that comes before any event, if that names it.
func (p *parser) header(content []byte) error {
	_, comment, _ := bytes.Cut(content, []byte("#"))
	words := splitWords(nil, bytes.ToLower(comment))
	digits, found := strings.CutPrefix("# "+string(bytes.Join(words, []byte(" "))), line.Header)
	if !found {
		return nil
	}
	digits, _, _ = strings.Cut(digits, " ")
	format, err := strconv.ParseUint(digits, 10, 31)
	switch {
	case format > line.Newest:
		return fmt.Errorf("the trace has format %s, and this version reads up to %d: upgrade cualloc", text.Clip(digits, 20), line.Newest)
	case format == 2:
		p.b = NewBuilder2()
	}
	p.b.trace.Format, p.begun = int(format), err == nil
	return nil
}

func (p *parser) parse(op line.Op, content []byte) (l line.Line, err error) {
	form, words := op.Form(), p.words[1:]
	fields, usage := form.Fields, form.Usage
	if p.b.trace.Format < 2 && form.Optional {
		fields, usage = fields[:len(fields)-1], usage[:strings.LastIndex(usage, " ")]
	} else if last := len(fields) - 1; form.Optional && (len(words) <= last || words[last][0] > '9') {
		fields = fields[:last]
	}
	wrong := func() error { return fmt.Errorf("want %q, found %s", usage, quote(content)) }
	if len(words) < len(fields) || len(words) > len(fields) && p.b.trace.Format < 2 {
		return l, wrong()
	}
	l.Op = op
	for i, field := range fields {
		if err := setField(&l, field, words[i]); err != nil {
			return l, err
		}
	}
	for _, word := range words[len(fields):] {
		if bit := slices.IndexFunc(form.Flags, func(flag string) bool { return strings.EqualFold(flag, string(word)) }); bit >= 0 {
			l.Flags |= 1 << bit
		} else if l.Text, err = strconv.Unquote(string(word)); err != nil || !form.HasText {
			return l, wrong()
		}
	}
	return l, nil
}

func setField(l *line.Line, field line.Field, word []byte) (err error) {
	var n uint64
	switch field {
	case line.IDField:
		l.ID, err = number("id", word, math.MaxUint64)
	case line.SizeField:
		n, err = number("size", word, line.MaxBytes)
		l.Bytes = int64(n)
	case line.AmountField:
		n, err = number("size", word, math.MaxInt64)
		l.Bytes = int64(n)
	case line.StreamField:
		l.Stream, err = number("stream", word, math.MaxUint64)
	case line.ScopeField:
		l.Scope, err = number("scope", word, math.MaxUint64)
	}
	return err
}

func (p *parser) unknown(op line.Op, content []byte) error {
	switch word := p.words[0]; {
	case word[0] == 0x80 || bytes.IndexByte(content, 0) >= 0:
		return errors.New("binary data, not a trace; if it is text, save it as UTF-8")
	case op != 0:
		return fmt.Errorf("unknown event %s: it needs the first line %q", quote(word), line.Header+"2")
	case p.b.trace.Format == 2:
		return fmt.Errorf("unknown event %s", quote(word))
	default:
		return fmt.Errorf("unknown event %s: a line starts with a, f, r, e or s and then a space, or with # for a comment", quote(word))
	}
}

// number reads a whole number: decimal, or hexadecimal after 0x.
func number(what string, word []byte, limit uint64) (uint64, error) {
	digits, base := word, 10
	if len(word) > 2 && word[0] == '0' && (word[1] == 'x' || word[1] == 'X') {
		digits, base = word[2:], 16
	}
	n, err := strconv.ParseUint(string(digits), base, 64)
	switch {
	case err == nil && n <= limit:
		return n, nil
	case err == nil || errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%s %s is over the limit of %d", what, quote(word), limit)
	case word[0] == '-':
		return 0, fmt.Errorf("%s %s must not be negative", what, quote(word))
	}
	return 0, fmt.Errorf("%s %s is not a whole number: write digits only", what, quote(word))
}

func quote(b []byte) string { return strconv.Quote(text.Clip(string(b), 60)) }
