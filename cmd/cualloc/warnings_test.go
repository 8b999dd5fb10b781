package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/stats/snapshot"
)

func TestMoreRequestedThanReservedGetsAWarning(t *testing.T) {
	segment := func(requested int64) []snapshot.Segment {
		return []snapshot.Segment{{Addr: 4096, Size: 4096, Blocks: []snapshot.Block{{Addr: 4096, Size: 4096, Requested: requested, State: snapshot.Live}}}}
	}
	history := [][]snapshot.Event{{{Action: snapshot.Alloc, Addr: 1 << 30, Size: 1 << 20}}}
	for want, s := range map[string]*snapshot.Snapshot{
		"1 block with more bytes requested than reserved":                  {Segments: segment(8192)},
		"1.00 MiB requested at once and never more than 4.00 KiB reserved": {Segments: segment(4096), History: history},
		"": {Segments: segment(4096)},
	} {
		var file strings.Builder
		if err := s.Write(&file); err != nil {
			t.Fatal(err)
		}
		for _, args := range [][]string{{"inspect", "-"}, {"replay", "-"}, {"report", "-o", filepath.Join(t.TempDir(), "page.html"), "-"}} {
			got := cualloc(file.String(), args...)
			if got.status != exitDone || !strings.Contains(got.stderr, want) || (got.stderr == "") != (want == "") {
				t.Errorf("%s: want the warning %q, got %+v", args[0], want, got)
			}
		}
	}
}
