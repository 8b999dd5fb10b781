package main

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"CUALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"} {
		if err := os.Unsetenv(name); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type outcome struct {
	status         int
	stdout, stderr string
}

func cualloc(stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	status := run(args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

// expect checks the status, and fields of the JSON on the last line. A field is
// a path such as "config/backend", and a value is JSON.
func (o outcome) expect(t *testing.T, status int, fields map[string]string) {
	t.Helper()
	if o.status != status {
		t.Fatalf("status %d, want %d: %+v", o.status, status, o)
	}
	lines := strings.Split(strings.TrimSuffix(o.stdout, "\n"), "\n")
	for path, want := range fields {
		value := json.RawMessage(lines[len(lines)-1])
		for key := range strings.SplitSeq(path, "/") {
			var object map[string]json.RawMessage
			if err := json.Unmarshal(value, &object); err != nil {
				t.Fatalf("%s: %v in %s", path, err, value)
			}
			value = object[key]
		}
		if string(value) != want {
			t.Errorf("%s is %s, want %s", path, value, want)
		}
	}
}

const twoSteps = `a 7 1000 0
a 8 3000000 2
r 8 0
f 8
s
a 8 3000000 2
f 7
e
s
`

// The log and the figures are what PyTorch gives.
func TestLogAndJSON(t *testing.T) {
	got := cualloc(twoSteps, "replay", "--log", "--json", "-")
	const log = `0 a 7 0x10000000000 1024 2097152
1 a 8 0x10000200000 3001344 23068672
2 r 8 0x10000200000 3001344 23068672
3 f 8 0x10000200000 1024 23068672
4 s 0 0x0 1024 23068672
5 a 8 0x10000200000 3001344 23068672
6 f 7 0x10000000000 3000320 23068672
7 e 0 0x0 3000320 20971520
8 s 0 0x0 3000320 20971520
{`
	if !strings.HasPrefix(got.stdout, log) || got.stderr != "" {
		t.Errorf("got %+v", got)
	}
	got.expect(t, exitDone, map[string]string{
		"allocator": `"cualloc"`, "capacity": "1099511627776", "events": "9", "steps": "2",
		"oom_event": "null", "oom_message": "null", "oom_cause": "null", "min_capacity": "",
		"peak_live_bytes": "3001000", "peak_driver_bytes": "23068672", "peak_requested_bytes": "3001000",
		"peak_allocated_bytes": "3001344", "peak_reserved_bytes": "23068672", "peak_overflow_bytes": "0",
		"driver_calls/malloc": "2", "driver_calls/event_record": "1",
		"driver_calls_steady/malloc": "0", "driver_calls_steady/free": "1",
		"modelled_driver_us": "98", "modelled_driver_us_steady": "30", "pages/created": "0",
		"config/max_split_size_mb": "null", "memory_stats/segment.all.current": "1",
	})
}

func TestOutputForPeople(t *testing.T) {
	got := cualloc(twoSteps, "replay", "--conf", pytorchRules, "--capacity", "1GiB", "--min-capacity", "-")
	const want = `Replayed 9 events in 2 steps on a simulated device of 6.00 MiB.

Least capacity  6.00 MiB (--capacity 6MiB)
Peak live       2.86 MiB
Peak reserved   6.00 MiB (2.096 x live)
Driver calls    0 allocations, 1 free, 0 waits in the second half of the steps
Driver time     0.17 ms, 0.03 ms of it in the second half (modelled, without waits)
`
	if got.status != exitDone || !strings.HasPrefix(got.stdout, want) || !strings.HasSuffix(got.stdout, "\n") {
		t.Errorf("got %+v", got)
	}
}

func TestOutOfMemory(t *testing.T) {
	const tooMuch = "a 0 52428800 0\ns\ns\na 1 62914560 0\nf 0\n"
	cualloc(tooMuch, "replay", "--json", "--capacity", "100MiB", "--min-capacity", "-").expect(t, exitFailed, map[string]string{
		"min_capacity": "null", "capacity": "104857600", "events": "3", "oom_event": "3", "oom_cause": `"exhausted"`,
		"peak_live_bytes": "115343360", "driver_calls_steady": "null", "modelled_driver_us_steady": "null",
	})
	cualloc(tooMuch, "replay", "--json", "--capacity", "200MiB", "--outside", "100MiB", "-").expect(t, exitFailed, map[string]string{
		"oom_cause": `"external"`, "peak_driver_bytes": "52428800",
	})
	cualloc(tooMuch, "replay", "--json", "--outside", "100MiB", "--min-capacity", "-").expect(t, exitDone, map[string]string{
		"min_capacity": "220200960", "capacity": "220200960",
	})
	if got := cualloc(tooMuch, "replay", "--capacity", "100MiB", "-"); got.status != exitFailed || !strings.Contains(got.stdout, "after 3 of 5 events") {
		t.Errorf("got %+v", got)
	}
	if got := cualloc(tooMuch, "replay", "--capacity", "100MiB", "--time", "-"); got.status != exitFailed || !strings.Contains(got.stderr, "out of memory") {
		t.Errorf("with --time: got %+v", got)
	}
}

func TestConfTakesThePlaceOfTheEnvironment(t *testing.T) {
	t.Setenv("CUALLOC_CONF", "roundup_power2_divisions:2")
	for allocated, args := range map[string][]string{
		"6144": {"replay", "--json", "-"},
		"4608": {"replay", "--json", "--conf", "", "-"},
		"5120": {"replay", "--json", "--conf", "roundup_power2_divisions:4", "-"},
	} {
		cualloc("a 0 4097 0", args...).expect(t, exitDone, map[string]string{"peak_allocated_bytes": allocated})
	}
	t.Setenv("CUALLOC_CONF", "max_split_size_mb:64")
	cualloc("s", "replay", "--json", "-").expect(t, exitDone, map[string]string{"config/max_split_size_mb": "64"})
	cualloc("s", "replay", "--json", "--conf=", "-").expect(t, exitDone, map[string]string{"config/max_split_size_mb": "null"})
}

func TestRepeatedConfAddsUp(t *testing.T) {
	cualloc("a 0 4097 0", "replay", "--json",
		"--conf", "max_split_size_mb:64,roundup_power2_divisions:2",
		"--conf", `export CUALLOC_CONF="roundup_power2_divisions:[1:4,>:4]"`,
		"--conf", "", "-",
	).expect(t, exitDone, map[string]string{"config/max_split_size_mb": "64", "peak_allocated_bytes": "5120"})
}

func TestPagesAndTheirModelledTime(t *testing.T) {
	// Five pages, of which the first are small, are created, move to another stream and are released.
	const moving = "a 0 33554432 0\nf 0\ns\na 0 33554432 1\nf 0\ne\ns\n"
	// Steady: 5 mappings at 40, 10 unmaps at 34 and 5 releases at 23. Before that: 5 pages
	// created at 29 and mapped, and the 126 of the probe's one page.
	cualloc(moving, "replay", "--json", "--conf", "expandable_segments:True", "-").expect(t, exitDone, map[string]string{
		"pages": `{"created":5,"moved":5,"released":5,"changed":false}`, "modelled_driver_us_steady": "317", "modelled_driver_us": "538",
	})
	got := cualloc(moving, "replay", "--conf", "expandable_segments:True", "-")
	for _, want := range []string{"5 created, 5 moved, 5 released", "5 mappings", "0.54 ms, 0.32 ms of it in the second half (modelled"} {
		if !strings.Contains(got.stdout, want) {
			t.Errorf("no %q in\n%s", want, got.stdout)
		}
	}
}

func TestWarningsAppearOnce(t *testing.T) {
	t.Setenv("PYTORCH_ALLOC_CONF", "backend:cudaMallocAsync")
	got := cualloc(twoSteps, "replay", "--json", "--min-capacity", "-")
	if got.status != exitDone || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, "backend") {
		t.Errorf("got %+v", got)
	}
	if got := cualloc("", "replay", "--conf=", "-"); got.status != exitDone || got.stderr != "cualloc: warning: the trace holds no events\n" {
		t.Errorf("got %+v", got)
	}
}

func TestTime(t *testing.T) {
	if testing.Short() {
		t.Skip("plays 6 million events")
	}
	// A lap is these three and a free of what is left; e and s do not count.
	got := cualloc("a 0 512 0\na 1 512 1\nf 0\ne\ns", "replay", "--json", "--time", "--threads", "2", "--passes", "1", "-")
	got.expect(t, exitDone, map[string]string{
		"threads": "2", "passes": "1", "events_per_pass": "2000000", "driver_calls_timed/malloc": "0",
	})
	var timing struct {
		Median float64 `json:"ns_per_event"`
	}
	if err := json.Unmarshal([]byte(got.stdout), &timing); err != nil || timing.Median <= 0 {
		t.Errorf("no time in %s: %v", got.stdout, err)
	}
}

func TestBadInput(t *testing.T) {
	for _, c := range []struct{ stdin, args, want string }{
		{"s\r\n\r\nf 3\r\n", "replay -", "standard input: line 3: id 3 is not live"},
		{"", "replay no\x1bfile", `cannot open no\x1bfile`},
		{"", "replay", "one FILE"},
		{"", "replay a b", "one FILE"},
		{"", "reply -", "replay"},
		{"", "replay --\x1b[2J -", `--\x1b[2J`},
		{"s", "replay --conf max_split_siz:64 -", "max_split_size_mb"},
		{"s", "replay --min-capacity --conf max_split_size_mb:x -", "max_split_size_mb"},
		{"s", "replay --capacity lots -", "--capacity"},
		{"s", "replay --capacity 0 -", "capacity must be"},
		{"s", "replay --capacity 65TiB -", "at most 64TiB"},
		{"s", "replay --capacity 1GiB --outside 2GiB -", "outside"},
		{"s", "replay --time --log -", "cannot be combined"},
		{"s", "replay --threads 2 -", "need --time"},
		{"s", "replay --time --threads 0 -", "between 1 and 1024"},
		{"s", "replay --time --passes 1001 -", "between 1 and 1000"},
		{"s", "replay --time -", "nothing to time"},
	} {
		got := cualloc(c.stdin, strings.Fields(c.args)...)
		if got.status != exitBadInput || got.stdout != "" || !strings.Contains(got.stderr, c.want) ||
			strings.Contains(got.stderr, "\x1b") || strings.Count(got.stderr, prefix) != 1 {
			t.Errorf("%q: got %#v, want %q", c.args, got, c.want)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestFailedOutputIsReported(t *testing.T) {
	var stderr strings.Builder
	status := run([]string{"replay", "--log", "-"}, strings.NewReader(twoSteps), fullDisk{}, &stderr)
	if got, want := (outcome{status, "", stderr.String()}), (outcome{exitBadInput, "", "cualloc: no space left\n"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
