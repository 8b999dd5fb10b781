package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/stats/snapshot"
)

const madeUpSnapshot = "../../stats/snapshot/testdata/same-plain.pickle"

func (o outcome) mentions(t *testing.T, status int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if o.status != status || !strings.Contains(o.stdout+o.stderr, part) {
			t.Errorf("want status %d and %q: %+v", status, part, o)
		}
	}
}

func TestInspect(t *testing.T) {
	cualloc("", "inspect", "--json", madeUpSnapshot).expect(t, exitDone, map[string]string{
		"segments": "1", "reserved_bytes": "2097152", "active_bytes": "1536", "waste/rounding_bytes": "24", "waste/pending_bytes": "512",
	})
	cualloc("", "inspect", "--top", "1", madeUpSnapshot).mentions(t, exitDone,
		"Device 1:", "Out of memory 1 time, last for 1.00 TiB", "private pools", "1 block   layer: model.py:70000 (förward)", "(1 more site)")
}

func TestInspectTwoKeepsNamesAsText(t *testing.T) {
	origin := &snapshot.Origin{Label: "a\x1b[2J\n\u202e\u009b"}
	s := &snapshot.Snapshot{Conf: "\x1b[2J", Segments: []snapshot.Segment{
		{Size: 4096, Blocks: []snapshot.Block{{Size: 4096, Requested: 4096, State: snapshot.Live, Origin: origin}}},
	}}
	var file strings.Builder
	if err := s.Write(&file); err != nil {
		t.Fatal(err)
	}
	one, two := cualloc(file.String(), "inspect", "-"), cualloc(file.String(), "inspect", madeUpSnapshot, "-")
	two.mentions(t, exitDone, `+4.00 KiB      +1 block   a\x1b[2J\n\u202e\u009b`, "-1.00 KiB      -1 block   layer")
	inJSON := cualloc(file.String(), "inspect", "--json", madeUpSnapshot, "-")
	inJSON.expect(t, exitDone, map[string]string{"active_bytes": "4096", "first/active_bytes": "1536", "difference/active_bytes": "2560"})
	if all := one.stdout + two.stdout + inJSON.stdout; one.status != exitDone || strings.ContainsAny(all, "\x1b\u202e\u009b") {
		t.Errorf("control characters in %q", all)
	}
}

func TestInspectRefusals(t *testing.T) {
	for stdin, want := range map[string]string{
		"": "the file is empty", "a 0 1 0\n": "a trace, not a snapshot", "{}": "not a snapshot", "\x80\x04cos\nsystem\n": "only plain data",
	} {
		cualloc(stdin, "inspect", "-").mentions(t, exitBadInput, want)
	}
	cualloc("", "inspect").mentions(t, exitBadInput, "one SNAPSHOT or two")
	cualloc("", "inspect", "-", "-").mentions(t, exitBadInput, "only one snapshot")
}

func TestReplayOfASnapshotWarns(t *testing.T) {
	o := cualloc("", "replay", "--json", "--capacity", "1GiB", madeUpSnapshot)
	o.expect(t, exitFailed, map[string]string{"oom_cause": `"oversized"`})
	if !strings.Contains(o.stderr, `warning: not replayed: 1 event with the unknown action "teleport"`) {
		t.Errorf("stderr: %s", o.stderr)
	}
}

func TestReplayWritesASnapshotAndMetrics(t *testing.T) {
	const trace = "a 0 1000 0\na 1 30000000 1\nr 1 0\nf 1\na 2 30000000 1\ns\nf 2\ne\na 3 500000000 0\n"
	dir := t.TempDir()
	file, metrics := filepath.Join(dir, "s.pickle"), filepath.Join(dir, "m.prom")
	plain := cualloc(trace, "replay", "--json", "--capacity", "100MiB", "-")
	writing := cualloc(trace, "replay", "--json", "--capacity", "100MiB", "--snapshot", file, "--metrics", metrics, "-")
	if writing != plain || plain.status != exitFailed {
		t.Errorf("writing files changes the result:\n%+v\n%+v", writing, plain)
	}
	cualloc("", "inspect", "--json", file).expect(t, exitDone, map[string]string{"segments": "1", "reserved_bytes": "2097152", "active_bytes": "1024"})
	cualloc("", "inspect", file).mentions(t, exitDone, "Peaks: 62.00 MiB reserved", "Out of memory 1 time")
	cualloc("", "replay", "--capacity", "100MiB", file).mentions(t, exitFailed, "Peak reserved   62.00 MiB")
	if text, err := os.ReadFile(metrics); err != nil || !strings.Contains(string(text), "\ncualloc_reserved_bytes{") {
		t.Errorf("metrics %q, %v", text, err)
	}

	for want, args := range map[string][]string{
		"would overwrite the input":             {"--snapshot", file, file},
		"would overwrite the file of --metrics": {"--snapshot", dir + "/x", "--metrics", dir + "/./x", "-"},
		"needs the name of a file":              {"--metrics", "", "-"},
		"--time cannot":                         {"--time", "--snapshot", file, "-"},
		"writing":                               {"--snapshot", dir + "/absent/x", "-"},
	} {
		cualloc(trace, append([]string{"replay"}, args...)...).mentions(t, exitBadInput, want)
	}
}

func pickled(t *testing.T, history ...[]snapshot.Event) string {
	t.Helper()
	var file strings.Builder
	if err := (&snapshot.Snapshot{History: history}).Write(&file); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestTheDeviceThatFailedIsChosen(t *testing.T) {
	file := pickled(t,
		[]snapshot.Event{{Action: snapshot.Alloc, Addr: 512, Size: 1}, {Action: snapshot.Alloc, Addr: 1024, Size: 1}},
		[]snapshot.Event{{Action: snapshot.OutOfMemory, Size: 1 << 30}})
	cualloc(file, "replay", "--capacity", "100MiB", "-").mentions(t, exitFailed, "only one that ran out of memory, device 1,")
	cualloc(file, "report", "-o", "-", "-").mentions(t, exitDone, "Out of memory, by 1.00 GiB", "This one ran out of memory")
}

func TestASurvivedFailureAndMissingEventsAreSaid(t *testing.T) {
	file := pickled(t, []snapshot.Event{
		{Action: snapshot.Step, Micros: 1},
		{Action: snapshot.OutOfMemory, Size: 1 << 30, Micros: 2},
		{Action: snapshot.Alloc, Addr: 512, Size: 1, Micros: 3},
	})
	cualloc(file, "inspect", "-").mentions(t, exitDone, "went on allocating", "lacks 1 free and 0 allocations")
	// Steps are not among the file's events, so they shift no index.
	cualloc(file, "inspect", "--json", "-").mentions(t, exitDone, `"events":2,`, `"after_events":2,`, `{"event":0,`, `"survived":true`, `"missing_frees":1,`)
	cualloc(file, "report", "-o", "-", "-").mentions(t, exitDone, "but the program went on", "with 2 events")
}

func TestNoHistoryPromisesNoBoundOnSavings(t *testing.T) {
	var file strings.Builder
	if err := (&snapshot.Snapshot{Segments: []snapshot.Segment{{Size: 2 << 20}}}).Write(&file); err != nil {
		t.Fatal(err)
	}
	o := cualloc(file.String(), "report", "-o", "-", "-")
	if o.mentions(t, exitDone, "the peak is unknown"); strings.Contains(o.stdout, "No setting can save") {
		t.Error("the page bounds what a setting can save")
	}
}

func TestASnapshotOfAReplayHasOnlyTheUsersSettings(t *testing.T) {
	file := filepath.Join(t.TempDir(), "s.pickle")
	for _, conf := range []string{"expandable_segments:auto", pytorchRules, withPages} {
		cualloc("a 0 1 0\n", "replay", "--conf", conf, "--snapshot", file, "-").expect(t, exitDone, nil)
		cualloc("", "inspect", "--json", file).expect(t, exitDone, map[string]string{"conf": `"` + conf + `"`})
	}
}

func TestLookalikesAreNamed(t *testing.T) {
	for _, command := range []string{"inspect", "replay", "tune"} {
		cualloc(`{"segments": []}`, command, "-").mentions(t, exitBadInput, "JSON, not a snapshot")
		cualloc("PK\x03\x04", command, "-").mentions(t, exitBadInput, "a zip archive")
	}
}

func TestAnOutputDoesNotReplaceStandardOutput(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = out.Close() }()
	var stderr strings.Builder
	status := run([]string{"replay", "--metrics", out.Name(), "-"}, strings.NewReader("a 0 1 0\n"), out, &stderr)
	outcome{status, "", stderr.String()}.mentions(t, exitBadInput, "standard output goes to")
}
