package explain

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/text"
)

func read(t *testing.T, s string) *Result {
	t.Helper()
	result, err := Read(strings.NewReader(s))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, s)
	}
	return result
}

// sized is smaller under the race detector too, which has nothing to find in one goroutine.
func sized(full, short int) int {
	if raceDetector {
		return short
	}
	return testenv.Size(full, short)
}

func named(name string) string {
	return samples[slices.IndexFunc(samples, func(s sample) bool { return s.name == name })].text
}

func TestSamples(t *testing.T) {
	for _, s := range samples {
		got := read(t, s.text)
		answer := got.Text()
		if got.Cause != s.cause || got.Messages != 1 || len(got.Advice) == 0 {
			t.Errorf("%s: want one message and %s, got %d and\n%s", s.name, s.cause, got.Messages, answer)
		}
		for part := range strings.SplitSeq(s.says, "|") {
			if !strings.Contains(answer, part) {
				t.Errorf("%s: no %q in\n%s", s.name, part, answer)
			}
		}
		for part := range strings.SplitSeq(s.omits+"|{|cut short|damaged", "|") {
			if part != "" && strings.Contains(answer, part) {
				t.Errorf("%s: %q in\n%s", s.name, part, answer)
			}
		}
	}
}

// fold breaks lines as a terminal does, in the middle of words and numbers.
func fold(s string, width int) string {
	return regexp.MustCompile(fmt.Sprintf(`.{%d}`, width)).ReplaceAllString(s, "$0\n")
}

func wrap(s string) string { return regexp.MustCompile(`(.{20,40}) `).ReplaceAllString(s, "$1\n") }

func eachLine(format string) func(string) string {
	return func(s string) (out string) {
		for line := range strings.SplitSeq(wrap(s), "\n") {
			out += fmt.Sprintf(format, line) + "\n"
		}
		return out
	}
}

func quoteJSON(s string) string {
	encoded, _ := json.Marshal(s)
	return string(encoded)
}

func colour(s string) string {
	return regexp.MustCompile(`\d+`).ReplaceAllString(s, "\x1b[1;36m$0\x1b[0m")
}

// lastCount is a bare count of bytes that ends its line. No words after it show whether it is whole.
var lastCount = regexp.MustCompile(`(?m) \d{8,}$`)

func TestPastesGiveTheSameAnswer(t *testing.T) {
	pastes := map[string]func(string) string{
		"wrapped":  wrap,
		"one line": func(s string) string { return strings.Join(strings.Fields(s), " ") },
		"traceback": func(s string) string {
			return "Traceback:\n  File \"C:\\new\\train.py\", line 12\n" + s + "\nstep 12 failed"
		},
		"CRLF":     eachLine("%s\r"),
		"rank":     eachLine("[rank12]: %s"),
		"torchrun": eachLine("[default3]:%s"),
		"Slurm":    eachLine(" 3: %s"),
		"MPI":      eachLine("[1,3]<stderr>:%s"),
		"Ray":      eachLine("\x1b[36m(Worker rank=3 pid=1090)\x1b[0m ERROR 06-05 06:18:13 [executor.py:470] %s"),
		"time":     eachLine("2031-02-03T04:05:06.789Z %s"),
		"Compose":  eachLine("trainer-1  | %s"),
		"Docker": func(s string) (out string) {
			for line := range strings.Lines(s + "\n") {
				out += `{"log":` + quoteJSON(line) + `,"stream":"stderr","time":"2031-02-03T04:05:06.7Z"}` + "\n"
			}
			return out
		},
		"pytest":   eachLine("E       %s"),
		"quoted":   eachLine("> > %s"),
		"framed":   eachLine("│ %-60s │"),
		"coloured": colour,
		"no ESC":   func(s string) string { return strings.ReplaceAll(colour(s), "\x1b", "") },
		"JSON":     func(s string) string { return `{"error":` + quoteJSON(colour(wrap(s))) + "}" },
		"twice":    func(s string) string { return quoteJSON(quoteJSON(wrap(s))) },
		"HTML": func(s string) string {
			return "<pre>" + strings.ReplaceAll(html.EscapeString(s), " ", "&nbsp;") + "</pre>"
		},
		"Latin-1": func(s string) string { return strings.ReplaceAll(s, " GiB", "\xa0GiB") },
		"zeros":   func(s string) string { return strings.Join(strings.Split(s, ""), "\x00") },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	}
	for width := 60; width <= 130; width += sized(7, 41) {
		pastes[fmt.Sprint("folded at ", width)] = func(s string) string { return fold(s, width) }
	}
	for i, s := range samples {
		if i%sized(1, 3) != 0 {
			continue
		}
		want := read(t, s.text).Text()
		for name, paste := range pastes {
			got := read(t, paste(s.text))
			if count := lastCount.FindString(s.text); strings.HasPrefix(name, "folded") && !strings.Contains(paste(s.text), count) && got.Requested == nil {
				continue // see TestACountThatEndsItsLine
			}
			if got.Text() != want || got.Messages != 1 {
				t.Errorf("%s, %s: got %d messages and\n%swant\n%s", s.name, name, got.Messages, got.Text(), want)
			}
		}
	}
}

// Damage may lose a figure or the cause, and must change neither.
func TestDamageNeverMisleads(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, s := range samples {
		whole := read(t, s.text)
		if s.name == "contradiction" { // it is damaged already
			continue
		}
		for i := random.IntN(2); i < len(s.text); i += 1 + random.IntN(sized(16, 100)) {
			garbled := s.text[:i] + []string{"\ufffd", "~", "…", "@"}[random.IntN(4)] + s.text[i+1:]
			damages := []string{garbled, s.text[:i]}
			if count := lastCount.FindStringIndex(s.text); count != nil && count[0] < i && i < count[1] {
				damages = damages[:1]
			}
			for _, damaged := range damages {
				got, err := Read(strings.NewReader(damaged))
				if err != nil {
					continue
				}
				figures := func(f Figures) []*int64 {
					return []*int64{f.Requested, f.Total, f.Free, f.Limit, f.Reserved, f.Outside}
				}
				misread := !slices.EqualFunc(figures(got.Figures), figures(whole.Figures), func(a, b *int64) bool { return a == nil || b != nil && *a == *b })
				if misread || got.Cause != whole.Cause && got.Cause != Unknown {
					t.Errorf("%s gives\n%s", damaged, got.Text())
				}
			}
		}
	}
}

func TestSeveralMessages(t *testing.T) {
	full, pieces := named("alone in a container"), named("1.10 in pieces")
	got := read(t, strings.Join([]string{"step 1", pieces, pieces, full, named("the driver"), full[:100]}, "\n"))
	if got.Cause != oom.Exhausted || got.Line != 4 || got.Messages != 5 || len(got.Others) != 3 || got.Others[0].Cause != oom.Fragmentation || got.Others[0].Line != 3 {
		t.Errorf("got %+v", got)
	}

	// Two ranks write at once.
	var mixed string
	first, second := strings.Split(wrap(pieces), "\n"), strings.Split(wrap(full), "\n")
	for i, line := range second {
		if i < len(first) {
			mixed += "[rank0]: " + first[i] + "\n"
		}
		mixed += "[rank1]: " + line + "\n"
	}
	if got := read(t, mixed); got.Text() != read(t, full).Text() || len(got.Others) != 1 || got.Others[0].Text() != read(t, pieces).Text() {
		t.Errorf("got %+v", got)
	}

	if got := read(t, named("only a warning")+"\n"+tfShape+"\n"+named("only a warning")); got.Text() != read(t, tfShape).Text() {
		t.Errorf("a warning hid the error:\n%s", got.Text())
	}
}

func TestADoubtfulErrorYieldsToAllButWarnings(t *testing.T) {
	const doubtful = "cuBLAS does not start"
	for other, want := range map[string]string{
		"a kernel's assertion": "a kernel's assertion", "the driver": "the driver", "an unknown family": "an unknown family", "PyTorch's warning": doubtful,
	} {
		for _, log := range []string{named(other) + "\n" + named(doubtful), named(doubtful) + "\n" + named(other)} {
			if got := read(t, log); got.Summary != read(t, named(want)).Summary {
				t.Errorf("%s gives\n%s", log, got.Text())
			}
		}
	}
}

// Digits on the next line may be the rest of a count, unless they begin a time.
func TestACountThatEndsItsLine(t *testing.T) {
	for next, want := range map[string]int64{"": 3 << 30, "\n2031-02-03:04:05 done": 3 << 30, "\n12 steps done": 0, " 41 more": 3 << 30, "~72": 0} {
		if got := read(t, named("an arena")+next); or(got.Requested, 0) != want {
			t.Errorf("before %q: got %s", next, got.Text())
		}
	}
}

func TestPatternsCompile(t *testing.T) {
	all := slices.Clone(wrappers)
	for _, f := range families {
		all = append(all, f.phrases...)
	}
	for _, p := range all {
		if p.after(); p.before != nil {
			p.before()
		}
		if p.keyword == "" || p.keyword != strings.ToLower(p.keyword) || strings.Contains(p.keyword, " ") {
			t.Errorf("no voice can have the keyword %q", p.keyword)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, s := range []string{"", "\x00\xff", "step 3; 4.00 GiB free", "we tried to allocate 5 GiB", "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"} {
		if _, err := Read(strings.NewReader(s)); !errors.Is(err, ErrNoMessage) {
			t.Errorf("%q: got %v", s, err)
		}
	}
	if _, err := Read(strings.NewReader(strings.Repeat("free", mostKeywords+1))); err == nil || !strings.Contains(err.Error(), "limit of 1000000") {
		t.Errorf("got %v", err)
	}
	if _, err := Read(strings.NewReader(strings.Repeat("x", MaxBytes) + named("JAX"))); err == nil || !strings.Contains(err.Error(), "limit of 16.00 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzRead(f *testing.F) {
	negative := regexp.MustCompile(` -\d`)
	for _, s := range samples {
		f.Add(s.text)
	}
	f.Fuzz(func(t *testing.T, s string) {
		got, err := Read(strings.NewReader(s))
		if err != nil {
			return
		}
		answer := strings.ReplaceAll(got.Text(), "\n", " ")
		known := got.Cause == Unknown || slices.Contains(oom.Causes, got.Cause)
		if !known || got.Summary == "" || len(got.Advice) == 0 || text.Printable(answer) != answer || negative.MatchString(answer) {
			t.Errorf("got %s", got.Text())
		}
	})
}
