package main

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/unicode/norm"
)

var prose = strings.Repeat("The café’s Phænomena,\n\tand “so” on.\n", 40) + "End."

func save(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "book.txt")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func decode(c *corpus) string {
	var b strings.Builder
	for _, i := range slices.Concat(c.training, c.heldOut) {
		b.WriteRune(c.alphabet[i])
	}
	return b.String()
}

func TestTextReadsTheSameHoweverItWasSaved(t *testing.T) {
	in := func(e encoding.Encoding) string {
		s, err := e.NewEncoder().String(prose)
		must(t, err)
		return s
	}
	for name, content := range map[string]string{
		"plain": prose, "BOM": "\ufeff" + prose, "DOS end": prose + "\r\n\x1a",
		"CRLF": strings.ReplaceAll(prose, "\n", "\r\n"), "CR": strings.ReplaceAll(prose, "\n", "\r"),
		"no-break spaces": strings.ReplaceAll(prose, " ", "\u00a0"), "trailing spaces": strings.ReplaceAll(prose, "\n", " \t\n"),
		"NFD":      norm.NFD.String(prose),
		"UTF-16LE": in(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16BE": in(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
	} {
		c, err := loadCorpus(save(t, []byte(content)))
		must(t, err)
		if got := decode(c); got != prose {
			t.Errorf("%s: got %.60q, described as %v", name, got, c)
		}
	}
}

func TestUnusableTextIsRefused(t *testing.T) {
	for _, c := range [][2]string{
		{"", "too short"}, {strings.Repeat("é", minCharacters-1), "it has 999"}, {strings.Repeat(" \n", 5000), "too short"},
		{strings.Repeat("\x89PNG\x00\x01\x02\x03", 500), "not plain text"},
		{strings.Repeat("caf\xe9 ", 500), "save it as UTF-8"}, {strings.Repeat("a\x00", 2000), "save it as text in UTF-8"},
	} {
		if _, err := loadCorpus(save(t, []byte(c[0]))); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.20q: got %v, want %q", c[0], err, c[1])
		}
	}
}

func TestHugeAlphabetKeepsItsCommonestCharacters(t *testing.T) {
	var rare []rune
	for i := range rune(5000) {
		rare = append(rare, '一'+i)
	}
	c, err := readCorpus("", strings.NewReader(string(rare)+"😀😀"))
	must(t, err)
	if len(c.alphabet) != maxAlphabet || c.rare != 5000-(maxAlphabet-2) || !strings.HasSuffix(decode(c), "\ufffd😀😀") {
		t.Errorf("got %v", c)
	}
}

func TestBigramLoss(t *testing.T) {
	// In aabb, each letter is followed by either as often.
	for pattern, want := range map[string]float64{"ab": 0, "aabb": math.Ln2} {
		c, err := readCorpus("", strings.NewReader(strings.Repeat(pattern, 2000)))
		must(t, err)
		if got := bigramLoss(c); !(math.Abs(got-want) < 1e-3) {
			t.Errorf("%s: got %v, want %v", pattern, got, want)
		}
	}
}
