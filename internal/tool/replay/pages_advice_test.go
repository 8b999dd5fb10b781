package replay

import (
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

// Each buffer that is kept lies in a page of a larger one that was freed.
func TestSmallerPagesAreRecommendedWherePinsStrandLargeOnes(t *testing.T) {
	played, err := trace.Load("../../../benchmarks/serving/kept-between-layers.trace.gz", nil)
	if err != nil {
		t.Fatal(err)
	}
	followed := 0
	for _, conf := range []string{peer.Expandable, peer.Expandable + ",page_size:64MiB"} {
		for percent := int64(101); percent < 130; percent += int64(testenv.Size(1, 4)) {
			r := mustRun(t, played, Config{Capacity: played.PeakLive*percent/100 + 8*units.MiB, Confs: []string{conf}})
			if r.OOM == nil || !strings.Contains(r.OOM.Fix, "page_size:2MiB") {
				continue
			}
			if followed++; !passesWith(t, played, r, r.OOM.Fix) {
				t.Errorf("%+v fails as soon with the advice: %v", r.Config, r.OOM)
			}
		}
	}
	t.Logf("followed %d pieces of advice", followed)
	if followed == 0 {
		t.Error("want at least one")
	}
}
