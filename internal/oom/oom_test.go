package oom_test

import (
	"math"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/units"
)

func TestDiagnose(t *testing.T) {
	const mib = units.MiB
	scattered := func(f *oom.Figures) { f.Allocated, f.Idle, f.Movable = 700*mib, 300*mib, 300*mib }
	for _, c := range []struct {
		name        string
		change      func(*oom.Figures) // from a request for 100 MiB on a full card of 1000 MiB
		cause       oom.Cause
		fix, advice string
	}{
		{"all is live", func(*oom.Figures) {}, oom.Exhausted, "", "free 100.00 MiB or more"},
		{"larger than the card", func(f *oom.Figures) { f.Requested, f.Rounded = 1001*mib, 1001*mib }, oom.Oversized, "", "Check the shape"},
		{"a limit", func(f *oom.Figures) {
			f.Reserved, f.Allocated, f.Free, f.Limit, f.Config.Limit = 300*mib, 300*mib, 700*mib, 300*mib, 300*mib
		}, oom.Limit, "memory_limit:520MiB", "100.00 MiB less"},
		{"others hold a quarter", func(f *oom.Figures) {
			f.Reserved, f.Allocated, f.Outside = 750*mib, 750*mib, 250*mib
		}, oom.External, "", "nvidia-smi"},
		{"others hold less", func(f *oom.Figures) {
			f.Reserved, f.Allocated, f.Outside = 752*mib, 752*mib, 248*mib
		}, oom.Exhausted, "", "No setting will help"},
		{"just enough is idle", func(f *oom.Figures) { f.Allocated, f.Idle = 900*mib, 100*mib }, oom.Fragmentation, "", "No setting is sure to help"},
		{"pages would fit it", func(f *oom.Figures) {
			scattered(f)
			f.CanUsePages = true
		}, oom.Fragmentation, "expandable_segments:True", "moves idle memory"},
		{"only small pages would", func(f *oom.Figures) {
			scattered(f)
			f.CanUsePages, f.Movable, f.MovableInGranules = true, 0, 200*mib
		}, oom.Fragmentation, "expandable_segments:True,page_size:2MiB", "longer to map"},
		{"smaller pages would", func(f *oom.Figures) {
			scattered(f)
			f.CanShrinkPages, f.MovableInGranules = true, 200*mib
		}, oom.Fragmentation, "page_size:2MiB", "longer to map"},
		{"slack would", func(f *oom.Figures) {
			scattered(f)
			f.CanTrim, f.Pinned = true, []oom.PinnedSegment{{Size: 400 * mib, Idle: 300 * mib, Buffers: 1}}
		}, oom.Fragmentation, "segment_slack:0.03", "large idle segments"},
		{"another stream has it", func(f *oom.Figures) {
			scattered(f)
			f.Obstacle = oom.OtherStream
		}, oom.Fragmentation, "", "on the stream that has the idle memory"},
		{"a capture is open", func(f *oom.Figures) {
			scattered(f)
			f.CanUsePages, f.Capturing = true, true
		}, oom.Fragmentation, "", "before the capture"},
		{"a graph has it", func(f *oom.Figures) {
			f.Allocated, f.Graphs, f.HasGraphs = 800*mib, 200*mib, true
		}, oom.Exhausted, "", "Close the pool"},
		{"rounding took it", func(f *oom.Figures) { f.DivisionWaste = 200 * mib }, oom.Exhausted, "roundup_power2_divisions:off", "Rounding takes"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := oom.Figures{
				Requested: 100 * mib, Rounded: 100 * mib, Total: 1000 * mib, Reserved: 1000 * mib, Allocated: 1000 * mib,
				Limit: oom.NoLimit, Streams: 1,
			}
			f.Config.Fraction, f.Config.Limit = 1, math.MaxInt64
			c.change(&f)
			d := oom.Diagnose(f)
			if d.Cause != c.cause || d.Fix != c.fix || !strings.Contains(strings.Join(d.Advice, " "), c.advice) {
				t.Errorf("got %s, fix %q, advice %q\nwant %s, fix %q, advice with %q", d.Cause, d.Fix, d.Advice, c.cause, c.fix, c.advice)
			}
		})
	}
}
