package workload_test

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/workload"
	"github.com/cualloc/cualloc/stats/snapshot"
)

// Every later release must read what an earlier one wrote. So never write the files in
// this folder again: a new format gets a folder of its own.
const format1 = "testdata/format1/"

func TestTracesOfFormat1StayReadable(t *testing.T) {
	w, err := workload.Load(format1+"recorded.trace", nil)
	if err != nil {
		t.Fatal(err)
	}
	want := []trace.Event{
		{Op: line.Alloc, Bytes: 1000},
		{Op: line.Alloc, Slot: 1, Bytes: 20 << 20, Stream: 1},
		{Op: line.Free, Slot: 1},
		{Op: line.EmptyCache},
		{Op: line.Step},
		{Op: line.Alloc, Slot: 1, Bytes: 1 << 30, Stream: 1}, // it failed
		{Op: line.Free, Slot: 1},
		{Op: line.Alloc, Slot: 1, Bytes: 600},
		{Op: line.Record, Slot: 1, Stream: 1},
		{Op: line.Free, Slot: 1},
	}
	if !reflect.DeepEqual(w.Trace.Events, want) {
		t.Errorf("got  %+v\nwant %+v", w.Trace.Events, want)
	}
}

// The JSON beside each pickle is what Python's own reader finds in it, under our names.
func TestSnapshotsOfFormat1StayReadable(t *testing.T) {
	for _, policy := range []string{"segments", "pages"} {
		w, err := workload.Load(format1+policy+".pickle", nil)
		if err != nil {
			t.Fatal(err)
		}
		data, err := os.ReadFile(format1 + policy + ".json")
		if err != nil {
			t.Fatal(err)
		}
		var want *snapshot.Snapshot
		if err := json.Unmarshal(data, &want); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(w.Snapshot, want) {
			got, _ := json.Marshal(w.Snapshot)
			t.Errorf("%s reads as %s", policy, got)
		}
		if w.Trace.PeakLive != 20<<20+1000 {
			t.Errorf("%s replays with a peak of %d", policy, w.Trace.PeakLive)
		}
	}
}
