package trace

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/cualloc/cualloc/internal/format/trace/line"
)

const sample = `# name: sample
a 70 1024 9
a 5 4096 0
r 70 3
f 70
e
a 2 512 3
s
`

var sampleTrace = &Trace{
	Events: []Event{
		{Op: line.Alloc, Slot: 0, Bytes: 1024, Stream: 2},
		{Op: line.Alloc, Slot: 1, Bytes: 4096},
		{Op: line.Record, Slot: 0, Stream: 1},
		{Op: line.Free, Slot: 0},
		{Op: line.EmptyCache},
		{Op: line.Alloc, Slot: 0, Bytes: 512, Stream: 1},
		{Op: line.Step},
	},
	IDs:      []uint64{70, 5, 2},
	Streams:  []uint64{0, 3, 9},
	Leftover: []Slot{0, 1},
	Slots:    2,
	Steps:    1,
	PeakLive: 5120,
}

func utf16LE(s string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = append(b, byte(unit), byte(unit>>8))
	}
	return string(b)
}

func variants() map[string]string {
	with := func(old, replacement string) string { return strings.ReplaceAll(sample, old, replacement) }
	return map[string]string{
		"clean":              sample,
		"CRLF":               with("\n", "\r\n"),
		"CR":                 with("\n", "\r"),
		"CR CR LF":           with("\n", "\r\r\n"),
		"BOM":                "\ufeff" + sample,
		"joined files":       with("\nf", "\n\ufefff"),
		"UTF-16":             utf16LE("\ufeff" + with("\n", "\r\n")),
		"Latin-1 comment":    with("sample", "gr\xf6\xdfe"),
		"tabs":               with(" ", "\t"),
		"no-break spaces":    with(" ", "\u00a0"),
		"padding":            with("\n", " \t\n  "),
		"blank lines":        "\n" + with("\n", "\n\n"),
		"trailing comments":  with("\n", "# why\n"),
		"no final newline":   strings.TrimSpace(sample),
		"DOS end of file":    sample + "\x1a",
		"capitals":           strings.ToUpper(sample),
		"zeros are no octal": with(" 70", " 0070"),
		"hexadecimal":        with(" 70", " 0x46"),
		"longest line":       strings.Repeat("#", MaxLineBytes) + "\r\n" + sample,
	}
}

func TestVariantsReadTheSame(t *testing.T) {
	for name, content := range variants() {
		readers := []io.Reader{strings.NewReader(content)}
		if len(content) < 1000 {
			readers = append(readers, iotest.OneByteReader(strings.NewReader(content)))
		}
		for _, r := range readers {
			if got, err := Parse(r); err != nil || !reflect.DeepEqual(got, sampleTrace) {
				t.Errorf("%s: got %+v, %v", name, got, err)
			}
		}
	}
}

func repeatNumbered(format string, n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i+1)
	}
	return b.String()
}

func TestBadLineIsNamed(t *testing.T) {
	for _, c := range []struct {
		content string
		line    int
		cause   string
	}{
		{"s\n\n# comment\nx 1\n", 4, `unknown event "x"`},
		{"s\r\n\r\ns\rs\nalloc 1 2 0", 5, `unknown event "alloc"`},
		{utf16LE("\ufeffs\r\nq"), 2, `unknown event "q"`},
		{utf16LE(sample), 2, "save it as UTF-8"},
		{"\x1b[2J", 1, `"\x1b[2J"`},
		{"\x80\x04\x95\x01", 1, "binary data"},
		{"a 1 512", 1, `want "a ID BYTES STREAM", found "a 1 512"`},
		{"s 1", 1, `want "s"`},
		{"a one 512 0", 1, `id "one" is not a whole number`},
		{"a 1 1,024 0", 1, `size "1,024" is not a whole number`},
		{"a 1 1.024 0", 1, `size "1.024" is not a whole number`},
		{"a 1 -512 0", 1, "must not be negative"},
		{"a 1 512 -1", 1, `stream "-1" must not be negative`},
		{"a 1 576460752303423489 0", 1, "over the limit of 576460752303423488"},
		{"f 18446744073709551616", 1, "over the limit"},
		{"a 1 512 0\na 1 512 0", 2, "id 1 is already live"},
		{"a 1 512 0\nf 1\nf 1", 3, "id 1 is not live"},
		{"r 7 1", 1, "id 7 is not live"},
		{repeatNumbered("a %d 576460752303423488 0\n", 16), 16, "add up to more than"},
		{"a 0 1 0\n" + repeatNumbered("r 0 %d\n", MaxStreams), MaxStreams + 1, "65536 streams"},
		{"s\n" + strings.Repeat("#", MaxLineBytes+1) + "\n", 2, "longer than"},
		{"s\n" + strings.Repeat("#", 3*MaxLineBytes), 2, "longer than"},
	} {
		_, err := Parse(strings.NewReader(c.content))
		bad, ok := errors.AsType[*LineError](err)
		if !ok || bad.Line != c.line || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%.40q: got %v, want line %d and %q", c.content, err, c.line, c.cause)
		}
	}
}

type endlessNewlines struct{}

func (endlessNewlines) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{'\n'}, len(p))), nil
}

func TestEndlessInputIsRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("reads 33 million lines")
	}
	_, err := Parse(endlessNewlines{})
	if bad, ok := errors.AsType[*LineError](err); !ok || bad.Line != MaxLines+1 {
		t.Errorf("got %v", err)
	}
}

func TestCutGzipIsNotBlamedOnALine(t *testing.T) {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := io.WriteString(w, repeatNumbered("a %d 512 0\n", 5000))
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	for cut := 1; cut < 40; cut++ {
		_, err := Load("-", bytes.NewReader(b.Bytes()[:b.Len()-cut]))
		if err == nil || err.Error() != "standard input: the gzip data is cut short" {
			t.Fatalf("without the last %d bytes: got %v", cut, err)
		}
	}
}

func TestHead(t *testing.T) {
	const want = "a 70 1024 9\na 5 4096 0\nr 70 3\nf 70\n"
	if got := sampleTrace.Head(4).Text(); string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzParse(f *testing.F) {
	for _, content := range variants() {
		if len(content) < 1000 {
			f.Add([]byte(content))
		}
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		parsed, err := Parse(bytes.NewReader(content))
		if err != nil {
			if _, ok := errors.AsType[*LineError](err); !ok || strings.ContainsAny(err.Error(), "\x00\x1b\r\n") {
				t.Fatalf("error %q names no line, or is not printable", err)
			}
			return
		}
		live := map[Slot]int64{}
		var liveBytes, peak int64
		for i, e := range parsed.Events {
			size, isLive := live[e.Slot]
			if e.Op == line.Alloc && isLive || (e.Op == line.Free || e.Op == line.Record) && !isLive || int(e.Stream) >= len(parsed.Streams) {
				t.Fatalf("event %d cannot be played: %+v", i, e)
			}
			if e.Op == line.Alloc {
				live[e.Slot] = e.Bytes
				liveBytes += e.Bytes
			}
			if e.Op == line.Free {
				delete(live, e.Slot)
				liveBytes -= size
			}
			peak = max(peak, liveBytes)
		}
		if peak != parsed.PeakLive || len(live) != len(parsed.Leftover) {
			t.Fatalf("peak %d with %d left over, but the trace says %+v", peak, len(live), parsed)
		}
		if again, err := Parse(bytes.NewReader(parsed.Text())); err != nil || !reflect.DeepEqual(again, parsed) {
			t.Fatalf("written and read again: %+v, %v; want %+v", again, err, parsed)
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	content, err := os.ReadFile("../../../benchmarks/traces/gnn.trace.gz")
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	events := 0
	for b.Loop() {
		t, err := Load("-", bytes.NewReader(content))
		if err != nil {
			b.Fatal(err)
		}
		events += len(t.Events)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(events), "ns/event")
}
