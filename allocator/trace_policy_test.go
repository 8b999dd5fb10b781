package allocator_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/report"
	"github.com/cualloc/cualloc/internal/tool/workload"
)

// traceOf records what run does.
func traceOf(t *testing.T, r rig, run func()) *trace.Trace {
	t.Helper()
	var text bytes.Buffer
	stop, err := r.RecordTrace(&text)
	must(t, err)
	run()
	must(t, stop())
	recorded, err := trace.Parse(&text)
	must(t, err)
	return recorded
}

// throughAFile returns what the commands would load of a snapshot taken now.
func throughAFile(t *testing.T, r rig) *workload.Workload {
	t.Helper()
	var file bytes.Buffer
	must(t, r.Snapshot().Write(&file))
	w, err := workload.Load("-", &file)
	must(t, err)
	return w
}

// outgrowSegments keeps a buffer of 100 MiB, and has a card of 256 MiB refuse another segment.
func outgrowSegments(r rig) {
	r.alloc(100*mib, legacy)
	r.free(r.alloc(100*mib, legacy))
	r.alloc(120*mib, legacy)
}

func kindsOf(departures []trace.Departure) (kinds []string) {
	for _, d := range departures {
		kinds = append(kinds, d.Kind)
	}
	return kinds
}

func TestRecordingsNameTheirPolicy(t *testing.T) {
	for conf, want := range map[string]string{"": "expandable_segments:auto", pytorch: pytorch, paged: paged} {
		r := newRig(t, gib, conf)
		equal(t, "in the trace", traceOf(t, r, func() {}).Run.Settings, want)
		equal(t, "in the snapshot", r.Snapshot().Conf, want)
	}
	r := newRig(t, gib, paged, sim.NoVirtualMemory())
	equal(t, "without virtual memory", traceOf(t, r, func() {}).Run.Settings, thrifty)
}

func TestATraceBegunAfterTheChangeReplaysOnPages(t *testing.T) {
	r := newRig(t, 256*mib, "", sim.BookkeepingOnly())
	outgrowSegments(r)
	recorded := traceOf(t, r, func() { r.free(r.alloc(30*mib, legacy)) })
	recorded, err := trace.Parse(bytes.NewReader(recorded.Text()))
	must(t, err)
	got, err := replay.Run(recorded, replay.AsRecorded(recorded), nil)
	must(t, err)
	if got.OOM != nil || got.Calls.Malloc > 0 || !slices.Contains(kindsOf(got.Departures), "paged") {
		t.Errorf("got %v, %d segments and the departures %v", got.OOM, got.Calls.Malloc, got.Departures)
	}
}

func TestAReplaySaysIfOnlyOneOfItAndTheRunChangedToPages(t *testing.T) {
	r := newRig(t, 256*mib, "", sim.BookkeepingOnly())
	text := string(traceOf(t, r, func() { outgrowSegments(r) }).Text())
	for _, row := range []struct {
		name, text string
		says       bool
	}{
		{"both", text, false},
		{"the replay", strings.Replace(text, "paged\n", "", 1), true},
		{"the run", strings.Replace(text, fmt.Sprint("device ", 256*mib), fmt.Sprint("device ", gib), 1), true},
	} {
		recorded, err := trace.Parse(strings.NewReader(row.text))
		must(t, err)
		got, err := replay.Run(recorded, replay.AsRecorded(recorded), nil)
		must(t, err)
		equal(t, row.name, slices.Contains(kindsOf(got.Departures), "paged"), row.says)
	}
}

func TestASnapshotShowsTheChangeToPages(t *testing.T) {
	r := newRig(t, 256*mib, "history:1000", sim.BookkeepingOnly())
	equal(t, "before", inspect.Describe(throughAFile(t, r).Snapshot).ChangedToPages, false)
	outgrowSegments(r)
	w := throughAFile(t, r)
	equal(t, "after", inspect.Describe(w.Snapshot).ChangedToPages, true)
	equal(t, "a segment, and then pages", fmt.Sprint(len(w.Snapshot.Segments), w.Snapshot.Segments[0].Expandable != w.Snapshot.Segments[1].Expandable), "2 true")
	equal(t, "its pages are taken for growable buffers", strings.Contains(string(w.Trace.Text()), "growable"), false)
	page, err := report.OfSnapshot("run", w)
	must(t, err)
	for where, text := range map[string]any{"the page": page.Notes, "the notes": w.Notes, "the statistics": r.Stats()} {
		equal(t, where, strings.Contains(fmt.Sprint(text), "changed to pages"), true)
	}
}

// The history of a run that changed to pages leads to its segments and pages.
func TestAMixedSnapshotIsConsistent(t *testing.T) {
	changed := 0
	// These have growable buffers in a graph's pool, and on a retired stream. Seed 9 has one in a closed pool.
	for _, seed := range seedsAfter(56, 68) {
		inBubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			p := newRandomProgram(t, "history:100000", seed)
			p.run(500)
			var file bytes.Buffer
			must(t, p.Snapshot().Write(&file))
			w, err := workload.Load("-", &file)
			must(t, err)
			described, final := inspect.Describe(w.Snapshot), p.Stats()
			if equal(t, "changed", described.ChangedToPages, final.ChangedToPages); final.ChangedToPages {
				changed++
			}
			d := described.Devices[0]
			equal(t, "reserved", d.Reserved, final.ReservedBytes.All.Current)
			equal(t, "missing events", d.MissingAllocs+d.MissingFrees, 0)
			_, err = replay.Run(w.Trace, replay.Config{Capacity: 16 * gib}, nil)
			must(t, err)
			_, err = report.OfSnapshot("run", w)
			must(t, err)
		})
	}
	equal(t, "some run changed to pages", changed > 0, true)
}
