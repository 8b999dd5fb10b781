package input

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func gzipped(t *testing.T, content string) string {
	t.Helper()
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := io.WriteString(w, content)
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func readAll(path, stdin string) (string, error) {
	f, err := Open(path, strings.NewReader(stdin))
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(f)
	return string(content), errors.Join(err, f.Close())
}

func TestOpenGoesByContent(t *testing.T) {
	const content = "\xff\xfebytes\r\n\x00stay as they are"
	for name, stored := range map[string]string{
		"plain.gz":     content,
		"gzipped.txt":  gzipped(t, content),
		"twice.gz":     gzipped(t, gzipped(t, content)),
		"two-parts.gz": gzipped(t, content[:5]) + gzipped(t, content[5:]),
	} {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(stored), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, from := range []string{path, "-"} {
			if got, err := readAll(from, stored); got != content || err != nil {
				t.Errorf("%s from %s: got %q, %v", name, from, got, err)
			}
		}
	}
}

func TestOpenNamesTheCause(t *testing.T) {
	whole := gzipped(t, strings.Repeat("some text ", 1000))
	for _, c := range []struct{ path, stdin, want string }{
		{filepath.Join(t.TempDir(), "no\x1b[2Jfile"), "", `no\x1b[2Jfile`},
		{t.TempDir(), "", "cannot read"},
		{"-", whole[:5], "cut short"},
		{"-", whole[:len(whole)-10], "cut short"},
		{"-", whole[:len(whole)-8] + "checksum", "damaged"},
		{"-", gzipped(t, gzipped(t, whole)), "more than 2 times"},
		{"-", "PK\x03\x04...", "zip archive"},
		{"-", gzipped(t, strings.Repeat("x", 257)+"ustar\x0000"), "tar archive"},
	} {
		_, err := readAll(c.path, c.stdin)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("got error %q, want one with %q", err, c.want)
		}
	}
}

func TestLimitIsOnExpandedSize(t *testing.T) {
	const limit = 100_000
	for size, want := range map[int]error{limit: nil, limit + 1: ErrTooLarge} {
		content := strings.Repeat("x", size)
		for _, stored := range []string{content, gzipped(t, content)} {
			r, err := expand(strings.NewReader(stored), limit)
			if err != nil {
				t.Fatal(err)
			}
			if n, err := io.Copy(io.Discard, r); n != limit || !errors.Is(err, want) {
				t.Errorf("%d bytes stored in %d: read %d, %v; want %d, %v", size, len(stored), n, err, limit, want)
			}
		}
	}
}

func TestTextDecodes(t *testing.T) {
	for name, e := range map[string]encoding.Encoding{
		"UTF-8":         unicode.UTF8,
		"UTF-8, BOM":    unicode.UTF8BOM,
		"UTF-16LE, BOM": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE, BOM": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, want := range []string{"", "s", "# größe 😀\r\ns\n"} {
			stored, err := e.NewEncoder().String(want)
			if err != nil {
				t.Fatal(err)
			}
			r := Text(iotest.OneByteReader(strings.NewReader(stored)))
			if got, err := io.ReadAll(r); string(got) != want || err != nil {
				t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
			}
		}
	}
}
