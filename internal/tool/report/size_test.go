//go:build !race

// These inputs are large and take one goroutine, so the race detector would only add minutes.

package report

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/report/reporttest"
	"github.com/cualloc/cualloc/internal/units"
	"github.com/cualloc/cualloc/stats/snapshot"
)

func TestOneEventInAMillionIsThePeak(t *testing.T) {
	p := ofText(t, reporttest.MillionEvents(), replay.Config{Capacity: replay.DefaultCapacity})
	line, at := unpack[timeline](t, p.Drawing.Timeline), p.Drawing.Moments[p.Drawing.Landmarks[0].Moment].At
	if len(line.Live) > mostBuckets || slices.Max(line.Live) != units.GiB || at != 2*123_457+1 {
		t.Errorf("%d buckets, and a peak of %d after %d events", len(line.Live), slices.Max(line.Live), at)
	}
	if size, used, _ := sums(p.Opening.View); size != units.GiB+2*units.MiB || used != units.GiB {
		t.Errorf("the map has %d bytes, %d live", size, used)
	}
}

func TestACrowdedMapLosesNothing(t *testing.T) {
	v := ofSnapshot(t, "crowded", reporttest.Crowded()).Opening.View
	const want = 14_000*64*units.KiB + 186_000*512
	var held int64
	for _, h := range v.Holders {
		held += h.Bytes
	}
	if size, used, blocks := sums(v); size != want || used != want || held != want || blocks != 200_000 || len(v.Pieces.Size) < 28_000 {
		t.Errorf("%d bytes, %d live and %d held in %d blocks and %d pieces; want %d", size, used, held, blocks, len(v.Pieces.Size), want)
	}
}

// Nothing here packs well: sizes, names and stacks are random, and there is a failure every 50 events.
func TestThePageIsUnder10MB(t *testing.T) {
	if testing.Short() {
		t.Skip("fills a page to its limit")
	}
	random := rand.New(rand.NewPCG(3, 4))
	noise := func() string {
		var s strings.Builder
		for range 8 {
			s.WriteString(strconv.FormatUint(random.Uint64(), 36))
		}
		return s.String()
	}
	r := reporttest.Recorder{Size: 1 << 56}
	for i := range 10_000 {
		frames := []string{noise() + ".py:" + noise()}
		if i%10 == 0 {
			frames = []string{fmt.Sprint(i/1000, ".py:f")}
			for range 20 {
				frames = append(frames, noise()+".py:"+noise())
			}
		}
		if i%50 == 0 {
			r.Add(snapshot.Event{Action: snapshot.OutOfMemory, Size: 1 << 57})
		}
		r.Alloc(512*(1+random.Int64N(1<<31)), frames...)
	}
	p := ofSnapshot(t, "noise", r.Snapshot())
	size, names := len(render(t, p)), fmt.Sprint(p.Drawing.Landmarks[:4])
	if t.Logf("%d bytes", size); size >= 10e6 || size < 6e6 {
		t.Errorf("the page has %d bytes; want under 10 MB, but near it", size)
	}
	for _, name := range []string{"Failure 200", "Peak live", "Peak reserved", "End"} {
		if !strings.Contains(names, name) {
			t.Errorf("no %q in %s", name, names)
		}
	}
	if notes := fmt.Sprint(p.Notes); !strings.Contains(notes, "leaves out") {
		t.Errorf("the page does not say that it lacks failures: %s", notes)
	}
}
