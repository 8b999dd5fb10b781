package replay

import (
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

func TestOverflowCompletesOnTooSmallACard(t *testing.T) {
	for _, m := range recorded[peer.Mappings](t, "testdata/expandable.jsonl") {
		if (testing.Short() || raceDetector) && m.Trace != "cuboid-points" {
			continue
		}
		t.Run(m.Trace, func(t *testing.T) {
			t.Parallel()
			played := load(t, m.Trace)
			for _, policy := range []string{"", "expandable_segments:False", "expandable_segments:True"} {
				cfg := Config{Capacity: played.PeakLive / 10 * 9, Confs: []string{policy, "host_overflow:" + units.Exact(played.PeakLive)}}
				if mustComplete(t, played, cfg).Stats.Overflow.Allocations.Added == 0 {
					t.Errorf("%q: nothing overflowed", policy)
				}
				cfg.Confs[1] = "host_overflow:" + units.Exact(played.PeakLive/20)
				if r, err := Run(played, cfg, nil); err != nil || r.OOM == nil || !strings.Contains(r.OOM.Error(), "is too small") {
					t.Errorf("%q: no diagnosis of too small a bound: %v", policy, err)
				}
			}
		})
	}
}
