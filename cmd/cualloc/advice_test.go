package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/stats/snapshot"
)

// In 16 GiB, pages get past the third request, and nothing on the device gets past the fourth.
const worseToCome = "a 1 10737418240 0\nf 1\na 2 524288000 0\na 3 10737418240 0\na 4 10737418240 0\n"

func fileOf(t *testing.T, s *snapshot.Snapshot) string {
	t.Helper()
	var file strings.Builder
	if err := s.Write(&file); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func inUse(device int, size int64) snapshot.Segment {
	return snapshot.Segment{Device: device, Size: size, Blocks: []snapshot.Block{{Size: size, Requested: size, State: snapshot.Live}}}
}

func TestAdviceLooksAtTheWholeTrace(t *testing.T) {
	text, inJSON := cualloc(worseToCome, "replay", "--conf", pytorchRules, "--capacity", "16GiB", "-"),
		cualloc(worseToCome, "replay", "--conf", pytorchRules, "--capacity", "16GiB", "--json", "-")
	inJSON.expect(t, exitFailed, map[string]string{"advice/shortfall_bytes": "4819255296", "advice/fix": `"expandable_segments:True,host_overflow:16GiB"`, "advice/variable": `"CUALLOC_CONF"`})
	for _, got := range []outcome{text, inJSON} {
		got.mentions(t, exitFailed, "20.49 GiB", "No setting will fit it on the device", "host_overflow:16GiB")
		if strings.Contains(got.stdout, "Set expandable_segments") {
			t.Errorf("pages only move the failure: %s", got.stdout)
		}
	}
	cualloc(worseToCome, "replay", "--json", "-").expect(t, exitDone, map[string]string{"advice": "null"})
}

func TestALimitFromTheFlagIsNotCalledCode(t *testing.T) {
	for _, command := range []string{"replay", "replay --json", "replay --time"} {
		cualloc(worseToCome, strings.Fields(command+" --conf memory_limit:1GiB -")...).mentions(t, exitFailed, "1GiB, set in --conf")
	}
	cualloc("a 1 5 0\n", "replay", "--conf", pytorchRules+",page_size:2MiB", "-").mentions(t, exitDone, "source=--conf")
}

func TestTuneKeepsASnapshotsFailure(t *testing.T) {
	const gib = 1 << 30
	failure := func(free int64) snapshot.Event {
		return snapshot.Event{Action: snapshot.OutOfMemory, Size: 4 * gib, Free: free}
	}
	ran := func(events ...snapshot.Event) string {
		return fileOf(t, &snapshot.Snapshot{Segments: []snapshot.Segment{inUse(0, 6*gib)}, History: [][]snapshot.Event{events}})
	}
	// It is judged by the memory that it had.
	cualloc(ran(failure(2*gib)), "tune", "--json", "-").expect(t, exitFailed, map[string]string{
		"capacity": "8589934592", "best/fits": "false", "recorded_failure/needed_bytes": "10737418240", "recorded_failure/repeated": "true",
	})
	cualloc(ran(failure(2*gib)), "tune", "--capacity", "12GiB", "-").mentions(t, exitDone, "no memory for a request of 4.00 GiB", "may go on to need more")
	cualloc(ran(failure(9*gib)), "tune", "-").mentions(t, exitDone, "does not tell how much it was allowed")

	wentOn := ran(failure(2*gib), snapshot.Event{Action: snapshot.Alloc, Size: 6 * gib})
	cualloc(wentOn, "tune", "-").mentions(t, exitDone, "not counted above")
	cualloc(wentOn, "tune", "--json", "-").expect(t, exitDone, map[string]string{"recorded_failure/survived": "true"})

	both := fileOf(t, &snapshot.Snapshot{History: [][]snapshot.Event{{failure(0)}, {failure(0)}}})
	cualloc(both, "tune", "--json", "-").expect(t, exitFailed, map[string]string{"other_failed_devices": "[1]"})
}

func TestFromDevice(t *testing.T) {
	file := fileOf(t, &snapshot.Snapshot{Segments: []snapshot.Segment{inUse(0, 8<<20), inUse(2, 4<<20)}})
	page := filepath.Join(t.TempDir(), "out.html")
	for _, command := range []string{"replay", "tune"} {
		for flags, want := range map[string]string{"": "8388608", "--from-device 0": "8388608", "--from-device cuda:2": "4194304"} {
			cualloc(file, strings.Fields(command+" --json - "+flags)...).expect(t, exitDone, map[string]string{"peak_live_bytes": want})
		}
	}
	cualloc(file, "report", "-o", page, "--from-device", "2", "-").mentions(t, exitDone, "4.00 MiB")
	for _, command := range [][]string{{"replay"}, {"tune"}, {"report", "-o", page}} {
		cualloc(file, append(command, "--from-device", "1", "-")...).mentions(t, exitBadInput, "nothing of device 1; its devices are [0 2]")
		cualloc(file, append(command, "--from-device", "-1", "-")...).mentions(t, exitBadInput, "the number of a device")
		cualloc(worseToCome, append(command, "--from-device", "0", "-")...).mentions(t, exitBadInput, "a trace is of one device")
	}
}

func TestPinnedMemoryIsNotCalledEmpty(t *testing.T) {
	s := &snapshot.Snapshot{Pinned: []snapshot.Segment{inUse(0, 512<<20)}}
	only := fileOf(t, s)
	got := cualloc(only, "inspect", "-")
	if got.mentions(t, exitDone, "only pinned host memory", "512.00 MiB  on the host"); strings.Contains(got.stdout, " 0 B") {
		t.Error(got.stdout)
	}
	for _, command := range []string{"replay -", "tune -", "report -o - -"} {
		cualloc(only, strings.Fields(command)...).mentions(t, exitBadInput, "only pinned host memory (512.00 MiB)")
	}
	s.Segments = []snapshot.Segment{inUse(0, 2<<20)}
	cualloc(fileOf(t, s), "inspect", "--json", "-").expect(t, exitDone, map[string]string{"reserved_bytes": "2097152", "pinned/reserved_bytes": "536870912"})
}
