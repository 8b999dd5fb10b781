package replay

import (
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/settings"
)

func TestAdviceOnADeviceWithoutPages(t *testing.T) {
	var slack tally
	for seed := range adviceTraces() {
		played, cfg := tightCase(t, seed)
		cfg.Device = []sim.Option{sim.NoVirtualMemory()}
		cfg.Confs[0] = settings.PyTorchPolicy // the default sets the slack by itself
		r := mustRun(t, played, cfg)
		if r.OOM == nil {
			continue
		}
		if checkError(t, r); strings.Contains(r.OOM.Fix, settings.KeySegmentSlack) {
			slack.add(seed, passesWith(t, played, r, r.OOM.Fix))
		}
	}
	slack.wantAtMost(t, 1, "segment_slack did not work")
}
