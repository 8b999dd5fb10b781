//go:build !race

// These inputs are large and take one goroutine, so the race detector would only add minutes.

package report

import (
	"cmp"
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
	if testing.Short() {
		t.Skip("needs a map at the page's limits")
	}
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

func TestEveryStretchKeepsItsLeadingLives(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	const count = 200_000
	lives := make([]life, count)
	for i := range lives {
		// Sizes grow, so the largest of the first stretch is smaller than all of the last.
		lives[i] = life{born: int32(i), freed: int32(i + 1 + random.IntN(1000)), size: int64(i)<<20 + random.Int64N(1<<30), address: snapshot.Addr(random.Uint64())}
	}
	a := album{line: &timeline{Points: 2 * count}}
	table, kept := a.keepLives(lives, nil)
	if table.size() > livesBudget || table.size() < livesBudget/2 || kept == count {
		t.Fatalf("%d lives take %d bytes", kept, table.size())
	}
	addresses := map[string]bool{}
	for _, address := range unpack[lifeTable](t, table).Address {
		addresses[address] = true
	}
	for stretch := range slices.Chunk(lives, 1000) {
		largest := slices.MaxFunc(stretch, func(a, b life) int { return cmp.Compare(a.size, b.size) })
		longest := slices.MaxFunc(stretch, func(a, b life) int { return cmp.Compare(a.freed-a.born, b.freed-b.born) })
		if !addresses[hex(largest.address)] || !addresses[hex(longest.address)] {
			t.Fatalf("%+v or %+v is left out", largest, longest)
		}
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
