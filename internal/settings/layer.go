package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/cualloc/cualloc/internal/text"
)

const (
	maxLength = 4096 // bytes in one string of settings
	maxShown  = 64   // runes of users' text in a message
)

// input is one string of settings and its source.
type input struct{ source, text string }

// sharedWithPyTorch reports whether PyTorch, which keeps adding keys, reads it too.
func (in input) sharedWithPyTorch() bool {
	return in.source == EnvPyTorch || in.source == EnvPyTorchCUDA
}

func (in input) errorf(format string, args ...any) error {
	where := in.source
	if where == SourceCode {
		where = "settings"
	}
	return fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

func (in input) refuse(k *key, value string) error {
	return in.errorf("%s cannot be %s; want %s", k.name, quote(value), k.kind.allowed())
}

// layer is what one input says. Only the values of the keys named count.
type layer struct {
	input
	values   Values
	named    []*key
	warnings []Warning
}

func (t table) parse(in input) (*layer, error) {
	if len(in.text) > maxLength {
		return nil, in.errorf("%d bytes long; the limit is %d", len(in.text), maxLength)
	}
	l := &layer{input: in}
	for s := newScanner(t, in.text); s.more(); {
		name := s.name()
		var err error
		switch k := t.find(name); {
		case k != nil:
			err = l.set(k, s.value(k.kind.verbatim()))
		case !startsWithLetter(name):
			err = in.errorf("want key:value, found %s", quote(name+s.rest))
		case in.sharedWithPyTorch():
			s.skipValue()
			l.warn(text.Printable(text.Clip(name, maxShown)), "unknown key, ignored; "+t.suggest(name))
		default:
			err = in.errorf("unknown key %s; %s", quote(name), t.suggest(name))
		}
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *layer) set(k *key, value string) error {
	if value == "" {
		return l.errorf("%[1]s has no value; write %[1]s:VALUE with %s", k.name, k.kind.allowed())
	}
	if k.ifTrue != "" {
		value = l.pathFor(k, value)
	}
	if err := k.kind.parse(&l.values, value); errors.Is(err, errNotAllowed) {
		return l.refuse(k, value)
	} else if err != nil {
		return l.errorf("%s: %w; the key takes %s", k.name, err, k.kind.allowed())
	}
	if !slices.Contains(l.named, k) {
		l.named = append(l.named, k)
		if k.own && l.sharedWithPyTorch() {
			l.warn(k.name, "is accepted, but PyTorch would refuse this variable; move it to "+EnvOwn)
		}
	}
	return nil
}

// pathFor returns what a user meant who took a key that names a file for a switch.
func (l *layer) pathFor(k *key, value string) string {
	on, err := boolean(nil).read(value, false)
	if err != nil || isAnyOf(value, off, "none") {
		return value
	}
	meant := off
	if on {
		meant = k.ifTrue
	}
	l.warn(k.name, fmt.Sprintf("takes a path, so %s is read as %s; for a file of that name, write ./%[1]s", value, meant))
	return meant
}

func (l *layer) warn(key, message string) {
	if w := (Warning{l.source, key, message}); !slices.Contains(l.warnings, w) {
		l.warnings = append(l.warnings, w)
	}
}

func quote(s string) string { return strconv.Quote(text.Clip(s, maxShown)) }
