package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/tune"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	casesFolder = "../../benchmarks/cases/"
	completes   = "completes"
	withPages   = "expandable_segments:True"
	// The table describes PyTorch's rules.
	pytorchRules = "expandable_segments:False"
)

// oomCase is a row of cases.tsv, with the text of its trace.
type oomCase struct {
	name, trace, conf string
	capacity, outside int64
	expected          []string
}

func wholeNumber(t *testing.T, text string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func caseFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(casesFolder + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(strings.ReplaceAll(string(content), "\r\n", "\n"))
}

func oomCases(t *testing.T) (all []oomCase) {
	for _, row := range strings.Split(caseFile(t, "cases.tsv"), "\n")[1:] {
		c := strings.Split(row, "\t")
		all = append(all, oomCase{c[0], caseFile(t, c[0]), strings.TrimSuffix(pytorchRules+","+c[3], ","), wholeNumber(t, c[1]), wholeNumber(t, c[2]), strings.Split(c[5], "|")})
	}
	if len(all) < 22 {
		t.Fatalf("found %d cases, want at least 22", len(all))
	}
	return all
}

// play returns "completes" or the cause, and the error's text.
func (c oomCase) play(t *testing.T) (result, message string) {
	t.Helper()
	got := cualloc(c.trace, "replay", "--json", "--conf", c.conf, "--capacity", fmt.Sprint(c.capacity), "--outside", fmt.Sprint(c.outside), "-")
	var report struct {
		Event   int    `json:"oom_event"`
		Cause   string `json:"oom_cause"`
		Message string `json:"oom_message"`
	}
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil {
		t.Fatalf("%v: %+v", err, got)
	}
	if report.Cause == "" {
		got.expect(t, exitDone, nil)
		return completes, ""
	}
	last := len(regexp.MustCompile(`(?m)^[afres]\b`).FindAllString(c.trace, -1)) - 1
	if got.status != 1 || report.Event != last {
		t.Errorf("status %d at event %d, want 1 at %d: %s", got.status, report.Event, last, report.Message)
	}
	return report.Cause, report.Message
}

var recommended = regexp.MustCompile(`(?m)^Advice:.*\b[Ss]et (\w+:[\w.:,]*\w)`)

// check also follows the advice, as someone who reads the text would.
func (c oomCase) check(t *testing.T) {
	t.Helper()
	result, message := c.play(t)
	if !slices.Contains(c.expected, result) {
		t.Fatalf("got %s, want %v: %s", result, c.expected, message)
	}
	c.follow(t, result, message)
	if result != completes {
		c.follow(t, result, c.allocatorsError(t))
	}
}

func (c oomCase) replay(t *testing.T) *replay.Result {
	t.Helper()
	w, err := workload.Load("-", strings.NewReader(c.trace))
	if err != nil {
		t.Fatal(err)
	}
	r, err := replay.Run(w.Trace, replay.Config{Capacity: c.capacity, Outside: c.outside, Confs: []string{c.conf}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// allocatorsError is what a program would see, which knows nothing of the events to come.
func (c oomCase) allocatorsError(t *testing.T) string {
	t.Helper()
	r := c.replay(t)
	if r.OOM == nil {
		t.Fatal("want a failed replay")
	}
	return r.OOM.Error()
}

func (c oomCase) follow(t *testing.T, result, message string) {
	t.Helper()
	match := recommended.FindStringSubmatch(message)
	onDevice := match != nil && !strings.Contains(match[1], "host_overflow:")
	if fixable := result == "fragmentation" || result == "limit"; result != "external" && fixable != onDevice {
		t.Fatalf("want a setting that fits the device only for fragmentation or a limit: %s", message)
	}
	if match == nil {
		return
	}
	fix := strings.Split(match[1], ",")
	if slices.ContainsFunc(strings.Split(c.conf, ","), func(on string) bool { return slices.Contains(fix, on) }) {
		t.Errorf("the advice names a setting that is on: %s", message)
	}
	if result, next := c.with(match[1]).play(t); result != completes {
		t.Errorf("%s\nwith that advice:\n%s", message, next)
	}
}

func (c oomCase) with(conf string) oomCase {
	c.conf = strings.TrimPrefix(c.conf+","+conf, ",")
	return c
}

// edit changes the size and stream of every allocation, and the stream of every record.
func (c oomCase) edit(t *testing.T, size, stream func(int64) int64) oomCase {
	lines := strings.Split(c.trace, "\n")
	for i, line := range lines {
		switch f := strings.Fields(line); f[0] {
		case "a":
			lines[i] = fmt.Sprintln("a", f[1], size(wholeNumber(t, f[2])), stream(wholeNumber(t, f[3])))
		case "r":
			lines[i] = fmt.Sprintln("r", f[1], stream(wholeNumber(t, f[2])))
		}
	}
	c.trace = strings.Join(lines, "\n")
	return c
}

func TestOutOfMemoryCases(t *testing.T) {
	for _, c := range oomCases(t) {
		t.Run(c.name+" "+c.conf, c.check)
	}
}

func TestCasesThatAnySettingCompletesNeedNone(t *testing.T) {
	for _, c := range oomCases(t) {
		if strings.Contains(c.conf, "fraction") {
			continue
		}
		curable := slices.ContainsFunc(tune.Confs(), func(conf string) bool {
			c.conf = conf
			return c.replay(t).OOM == nil
		})
		c.conf = ""
		switch e := c.replay(t).OOM; {
		case e == nil:
		case !slices.Contains(c.expected, string(e.Cause)):
			t.Errorf("%s: want %v: %v", c.name, c.expected, e)
		case curable:
			t.Errorf("%s: %v", c.name, e)
		}
	}
}

// Live buffers in segments cannot move, so this one needs pages from the start.
func TestFillThenFreeIsToldToUsePages(t *testing.T) {
	w, err := workload.Load("../../benchmarks/pinning/fill-then-free.trace.gz", nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, percent := range []int64{105, 120, 150, 180} {
		cfg := replay.Config{Capacity: w.Trace.PeakLive * percent / 100}
		r, err := replay.Run(w.Trace, cfg, nil)
		if err != nil || r.OOM == nil || r.OOM.Fix != withPages {
			t.Fatalf("at %d%%: got %v and %v", percent, r.OOM, err)
		}
		cfg.Confs = []string{withPages}
		if r, err = replay.Run(w.Trace, cfg, nil); err != nil || r.OOM != nil {
			t.Errorf("at %d%% with pages: got %v and %v", percent, r.OOM, err)
		}
	}
}

func TestCasesLikeThem(t *testing.T) {
	const granule = 2 * units.MiB
	same := func(n int64) int64 { return n }
	for _, c := range oomCases(t) {
		scaled := func(times, over int64) oomCase {
			scale := func(n int64) int64 { return n * times / over }
			v := c.edit(t, scale, same)
			v.capacity, v.outside = (scale(c.capacity)+granule-1)/granule*granule, scale(c.outside)
			return v
		}
		roomier, crowded := c, c
		roomier.capacity += granule
		crowded.capacity, crowded.outside = c.capacity+granule+12345, c.outside+granule+12345
		variants := map[string]oomCase{
			"twice the size":      scaled(2, 1),
			"thrice the size":     scaled(3, 1),
			"half the size":       scaled(1, 2),
			"a granule more":      roomier,
			"a granule outside":   crowded,
			"odd sizes":           c.edit(t, func(n int64) int64 { return n - 777 }, same),
			"other streams":       c.edit(t, same, func(s int64) int64 { return 7 - s }),
			"streams swapped":     c.edit(t, same, func(s int64) int64 { return 1 - s }),
			"collecting segments": c.with("garbage_collection_threshold:0.5"),
		}
		if testing.Short() {
			variants = map[string]oomCase{"half the size": variants["half the size"]}
		}
		for name, v := range variants {
			t.Run(c.name+" "+c.conf+" "+name, func(t *testing.T) {
				// The threshold is a size too, and one that is scaled must be scaled with the rest.
				if name == "half the size" {
					v.conf = strings.Replace(v.conf, "max_split_size_mb:512", "max_split_size_mb:256", 1)
				}
				// The crowded card has idle memory for its request: more room or other sizes free it.
				if slices.Contains(v.expected, "external") && (v.capacity-v.outside > c.capacity-c.outside) {
					v.expected = []string{"external", completes}
				}
				v.check(t)
				// Pages cure fragmentation, and change no other cause.
				if v = v.with(withPages); slices.Contains(v.expected, "fragmentation") {
					v.expected = []string{completes}
				} else if c.name == "crowded-card.trace" { // small pages can reach its idle memory
					v.expected = []string{"external", completes}
				}
				v.check(t)
			})
		}
	}
}
