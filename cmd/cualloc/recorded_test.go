package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cualloc/cualloc/stats/snapshot"
)

// onA24GiBCard is a recording with the settings and the events given.
func onA24GiBCard(conf, events string) string {
	return "# cualloc trace, format 2\ndevice 25769803776 \"" + conf + "\"\n" + events + "stop\n"
}

// Live buffers come to 22 GiB, but a graph's pool keeps 4 more.
var besideAGraph = onA24GiBCard("", `peak 15032385536
a 1 15032385536 0
stream 1
pool 1 segments "graph"
capture 1 1
peak 19327352832
a 2 4294967296 1
f 2
end 1
a 3 8589934592 0 failed
f 3
`)

func TestARunThatFailsUnderEverySettingDoesNotFit(t *testing.T) {
	cualloc(besideAGraph, "tune", "--json", "-").expect(t, exitFailed, map[string]string{
		"capacity": "25769803776", "best/fits": "false", "best/min_capacity": "27917287424", "best_for_pytorch": "null",
		"recorded_failure/bytes": "8589934592", "recorded_failure/repeated": "true",
	})
	cualloc(besideAGraph, "replay", "--json", "-").expect(t, exitFailed, map[string]string{
		"capacity": "25769803776", "advice/shortfall_bytes": "2147483648", "departures": "[]",
	})
	cualloc(besideAGraph, "replay", "-").mentions(t, exitFailed, "this request needs 26.00 GiB: 2.00 GiB too much")
	cualloc(besideAGraph, "replay", "--min-capacity", "-").mentions(t, exitDone, "--capacity 26GiB")
	cualloc(besideAGraph, "report", "-o", filepath.Join(t.TempDir(), "out.html"), "-").mentions(t, exitFailed, "Out of memory")
}

func TestAdviceOnALimitOfTheRun(t *testing.T) {
	const request = "a 1 2147483648 0 failed\nf 1\n"
	for trace, where := range map[string]string{
		onA24GiBCard("memory_limit:1GiB,max_split_size_mb:64", request): "--conf max_split_size_mb:64,expandable_segments:False,memory_limit:2176MiB",
		onA24GiBCard("memory_limit:5%", request):                        "allocator.WithConf",
		onA24GiBCard("", "set \"memory_limit:1GiB\"\n"+request):         "with Configure",
	} {
		cualloc(trace, "replay", "-").mentions(t, exitFailed, "set in the recorded run", "Set memory_limit:2176MiB,", where)
		cualloc(trace, "replay", "--conf", "memory_limit:2176MiB", "-").expect(t, exitDone, nil)
	}
}

func TestAdviceWhenOthersTookMemoryMidRun(t *testing.T) {
	trace := onA24GiBCard("", "s\noutside 21474836480\na 1 8589934592 0 failed\nf 1\n")
	cualloc(trace, "replay", "-").mentions(t, exitFailed, "4.00 GiB more than the 4.00 GiB that others leave", "Others hold 20.00 GiB")
	cualloc(trace, "tune", "--json", "-").expect(t, exitFailed, map[string]string{"capacity": "4294967296"})
}

func TestDeparturesAreInTheAnswer(t *testing.T) {
	midRun := fileOf(t, &snapshot.Snapshot{Segments: []snapshot.Segment{inUse(0, 2<<20)}})
	asked := onA24GiBCard("", "a 1 512 0\nask 34359738368 0 try\n")
	for file, message := range map[string]string{midRun: "the history has no allocations", asked: "got nothing in the run"} {
		for _, args := range [][]string{{"replay"}, {"tune"}, {"replay", "--json"}, {"tune", "--json"}} {
			got := cualloc(file, append(args, "--capacity", "1GiB", "-")...)
			got.stderr = ""
			got.mentions(t, exitDone, message)
		}
	}
}

func TestAReplayDoesNotRecordOverItsInput(t *testing.T) {
	file := filepath.Join(t.TempDir(), "run.trace")
	if err := os.WriteFile(file, []byte(worseToCome), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("CUALLOC_CONF", `trace_file:"`+file+`"`)
	cualloc("", "replay", file).mentions(t, exitBadInput, "trace_file names the input")
	cualloc("", "report", "-o", "-", file).mentions(t, exitBadInput, "trace_file names the input")
	if content, err := os.ReadFile(file); err != nil || string(content) != worseToCome {
		t.Errorf("the file holds %q: %v", content, err)
	}
}
