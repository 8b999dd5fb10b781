package allocator_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// wholeCosts are runs of n operations beside n of something. Each returns the part to time.
var wholeCosts = map[string]func(b *testing.B, n int) func(){
	"misses that trim": func(b *testing.B, n int) func() {
		r := benchRig(b, "segment_slack:0.03")
		r.free(r.several(n, 12*mib)...)
		return func() { r.several(n, 14*mib) }
	},
	"overflow beside a pending free": func(b *testing.B, n int) func() {
		r := newRig(b, int64(n)*12*mib, "host_overflow:1024GiB", sim.BookkeepingOnly(), sim.PinnedLimit(64*gib))
		bufs := r.several(n, 12*mib)
		r.alloc(12*mib, legacy)
		r.freeAfter(bufs[0], r.stream())
		return func() { r.several(n, 14*mib) }
	},
	"overflow beside scattered frees": func(b *testing.B, n int) func() {
		r := newRig(b, int64(n)*5*mib, pytorch+",host_overflow:1024GiB", sim.BookkeepingOnly(), sim.PinnedLimit(64*gib))
		bufs := r.several(n, 5*mib)
		r.alloc(12*mib, legacy)
		user := r.stream()
		for i := 0; i < n; i += 2 {
			r.freeAfter(bufs[i], user)
		}
		return func() { r.several(n, 14*mib) }
	},
	"quota refusals": func(b *testing.B, n int) func() {
		tenant := benchRig(b, "").limited("tenant", int64(n)*512)
		return func() {
			for i := range 2 * n {
				_, err := tenant.Alloc(512, legacy)
				equal(b, "refused", err != nil, i >= n)
			}
		}
	},
	"growables on many streams": func(b *testing.B, n int) func() {
		r := benchRig(b, "")
		return func() {
			for range n { // each takes the page that the one before cut off, while its stream is still busy
				s := r.stream()
				g := growableOf(b, r, 8*mib, s)
				must(b, errors.Join(g.Resize(2*mib), g.Resize(4*mib), r.dev.Launch(s.Handle(), sim.Work{}), g.Resize(2*mib)))
			}
		}
	},
}

func (r rig) several(n int, size int64) []allocator.Buffer {
	bufs := make([]allocator.Buffer, n)
	for i := range bufs {
		bufs[i] = r.alloc(size, legacy)
	}
	return bufs
}

// BenchmarkScaleServing reports how many times longer each takes at ten times the size, in its best run.
func BenchmarkScaleServing(b *testing.B) {
	for name, setUp := range wholeCosts {
		b.Run(name, func(b *testing.B) {
			best := [2]time.Duration{math.MaxInt64, math.MaxInt64}
			for b.Loop() {
				for i, n := range [2]int{400, 4000} {
					run := setUp(b, n)
					start := time.Now()
					run()
					best[i] = min(best[i], time.Since(start))
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(best[1])/float64(best[0]), "ratio")
		})
	}
}

func TestQueriesForMovesDoNotGrowWithTheStreams(t *testing.T) {
	r := newRig(t, 80*gib, "", sim.BookkeepingOnly())
	const streams = 400
	queries := r.queriesOf(func() {
		for range streams {
			s := r.stream()
			g := growableOf(t, r, 8*mib, s)
			must(t, errors.Join(g.Resize(4*mib), r.dev.Launch(s.Handle(), sim.Work{}), g.Resize(2*mib)))
		}
	})
	equal(t, fmt.Sprint("pages moved, for ", queries, " queries"), r.Stats().Pages.Moved > streams/2 && queries < 40*streams, true)
}
