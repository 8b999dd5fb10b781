package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/cualloc/cualloc/examples/internal/opticks"
	"github.com/cualloc/cualloc/examples/internal/transformer"
	"github.com/cualloc/cualloc/internal/format/input"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	minCharacters = 1000
	maxTextBytes  = 64 << 20
	maxAlphabet   = transformer.MaxAlphabet
	maxHeldOut    = 10_000
	// other stands for every character that is too rare for the alphabet.
	other = utf8.RuneError
)

// corpus is a text as indices into its alphabet. The held-out part is its end.
type corpus struct {
	name              string
	alphabet          []rune
	training, heldOut []int32
	rare              int // characters that became other
}

func (c *corpus) String() string {
	s := fmt.Sprintf("%s; %d characters to learn, %d held out, alphabet of %d", c.name, len(c.training), len(c.heldOut), len(c.alphabet))
	if c.rare > 0 {
		s += fmt.Sprintf("\n  Characters too rare for the alphabet became %c: %d.", other, c.rare)
	}
	return s
}

// loadCorpus reads a file, or the embedded text if path is empty.
func loadCorpus(path string) (*corpus, error) {
	if path == "" {
		return readCorpus("Isaac Newton, Opticks (1730)", strings.NewReader(opticks.Text))
	}
	file, err := input.Open(path, os.Stdin)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	c, err := readCorpus(file.Name, file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	return c, nil
}

func readCorpus(name string, r io.Reader) (*corpus, error) {
	raw, err := io.ReadAll(io.LimitReader(input.Text(r), maxTextBytes+1))
	switch {
	case err != nil:
		return nil, err
	case isBinary(raw):
		return nil, errors.New("this is not plain text; save it as text in UTF-8")
	case len(raw) > maxTextBytes:
		return nil, fmt.Errorf("the text is larger than the limit of %s; use a part of it", units.Format(maxTextBytes))
	case !utf8.Valid(raw):
		return nil, errors.New("the text is not in UTF-8; save it as UTF-8")
	}
	characters := []rune(normalize(string(raw)))
	if len(characters) < minCharacters {
		return nil, fmt.Errorf("the text is too short: training needs %d characters, and it has %d", minCharacters, len(characters))
	}
	c := &corpus{name: name}
	c.encode(characters)
	return c, nil
}

// isBinary reports whether over 1% of the bytes are control codes that text has no use
// for. Compressed data has about 10%.
func isBinary(raw []byte) bool {
	const backspace, escape = 0x08, 0x1b // manual pages and logs have these
	odd := 0
	for _, b := range raw {
		if b < ' ' && b != backspace && b != escape && !unicode.IsSpace(rune(b)) {
			odd++
		}
	}
	return odd > max(len(raw)/100, 1)
}

// normalize undoes what editors and systems do to the same text: line ends, byte-order
// marks, no-break and trailing spaces, and the form of accents.
func normalize(text string) string {
	const endOfFile = "\x1a" // from DOS
	same := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", endOfFile, "", "\x00", "", "\u00a0", " ")
	whole := norm.NFC.String(same.Replace(text))
	var b strings.Builder
	for line := range strings.SplitSeq(whole, "\n") {
		b.WriteString(strings.TrimRight(line, " \t"))
		b.WriteByte('\n')
	}
	return strings.TrimSpace(b.String())
}

// encode picks the commonest characters as the alphabet, and overwrites characters with
// their indices.
func (c *corpus) encode(characters []rune) {
	counts := map[rune]int{}
	for _, r := range characters {
		counts[r]++
	}
	c.alphabet = slices.SortedFunc(maps.Keys(counts), func(a, b rune) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	if len(c.alphabet) > maxAlphabet {
		c.alphabet = slices.DeleteFunc(c.alphabet, func(r rune) bool { return r == other })
		c.alphabet = append(c.alphabet[:maxAlphabet-1], other)
	}
	indices := map[rune]int32{}
	for i, r := range c.alphabet {
		indices[r] = int32(i)
	}
	for i, r := range characters {
		index, known := indices[r]
		if !known {
			index, c.rare = indices[other], c.rare+1
		}
		characters[i] = index
	}
	split := len(characters) - min(len(characters)/10, maxHeldOut)
	c.training, c.heldOut = characters[:split], characters[split:]
}
