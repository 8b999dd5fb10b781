package allocator_test

import (
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// raiseBudget lets segment_slack keep so many bytes, for a test that needs idle segments to stay.
func (r rig) raiseBudget(conf string, bytes int64) {
	if strings.Contains(conf, thrifty) {
		r.free(r.alloc(bytes, legacy))
		must(r.t, r.EmptyCache())
	}
}

// withIdleSegment has one idle segment of 1 GiB, which is also the live peak.
func withIdleSegment(t *testing.T, conf string, opts ...sim.Option) rig {
	r := newRig(t, 4*gib, conf, append(opts, sim.BookkeepingOnly())...)
	r.free(r.alloc(gib, legacy))
	return r
}

func TestSlackKeepsASmallBufferOutOfALargeSegment(t *testing.T) {
	for name, c := range map[string]struct {
		alloc    func(r rig)
		reserved int64
	}{
		"Alloc":            {func(r rig) { r.alloc(100*mib, legacy) }, 100 * mib},
		"another stream":   {func(r rig) { r.alloc(100*mib, r.stream()) }, 100 * mib},
		"a pool":           {func(r rig) { allocIn(r.t, r.pool(allocator.Segments), 100*mib, legacy) }, 100 * mib},
		"within the slack": {func(r rig) { r.alloc(30*mib, legacy) }, gib + 30*mib},
		"nearly as large":  {func(r rig) { r.alloc(gib-30*mib, legacy) }, gib},
		"after ResetPeaks": {func(r rig) { r.ResetPeaks(); r.alloc(30*mib, legacy) }, gib + 30*mib},
		"turned off":       {func(r rig) { must(r.t, r.Configure("segment_slack:off")); r.alloc(100*mib, legacy) }, gib},
		"AllocWait": {func(r rig) {
			_, err := r.AllocWait(t.Context(), legacy, 100*mib, 200*mib)
			must(r.t, err)
		}, 300 * mib},
		"TryAlloc splits it": {func(r rig) {
			_, ok, err := r.TryAlloc(100*mib, legacy)
			equal(r.t, "served", ok && err == nil, true)
		}, gib},
		"no room splits it": {func(r rig) { must(r.t, r.Configure("memory_limit:1GiB")); r.alloc(30*mib, legacy) }, gib},
		"a capture releases nothing": {func(r rig) {
			s := r.stream()
			r.during(r.pool(allocator.Segments), func() {
				r.free(r.alloc(gib, legacy)) // the capture began by releasing the first
				r.alloc(100*mib, s)
				r.alloc(100*mib, legacy)
			}, s)
		}, gib + 100*mib},
	} {
		t.Run(name, func(t *testing.T) {
			r := withIdleSegment(t, thrifty)
			c.alloc(r)
			equal(t, "reserved", r.Reserved(), c.reserved)
		})
	}
}

func TestSlackReleasesTheLeastThatIsEnough(t *testing.T) {
	r := newRig(t, 4*gib, "segment_slack:0", sim.BookkeepingOnly())
	r.free(r.alloc(100*mib, legacy), r.alloc(200*mib, legacy), r.alloc(400*mib, legacy))
	r.alloc(150*mib, r.stream())
	equal(t, "reserved without the 200", r.Reserved(), 650*mib)
	r.alloc(500*mib, r.stream())
	equal(t, "reserved without the others", r.Reserved(), 650*mib)
}

func TestSlackStopsTradingSegmentsInALoop(t *testing.T) {
	for name, sizes := range map[string][]int64{"spared": {gib, 100 * mib}, "small and shared": {4096, 4 * mib}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 4*gib, thrifty, sim.BookkeepingOnly())
			loop := func() int64 {
				before := r.dev.Count(sim.CallAlloc, sim.CallFree)
				for i := range 20 {
					r.alloc(4, legacy) // a loss that is kept
					r.free(r.alloc(sizes[i%2], legacy))
				}
				return r.dev.Count(sim.CallAlloc, sim.CallFree) - before
			}
			loop()
			equal(t, "driver calls once warm", loop(), 0)
		})
	}
}

func TestSlackStandsInForPages(t *testing.T) {
	for conf, want := range map[string]int64{paged: 100 * mib, paged + ",segment_slack:off": gib, pytorch: gib} {
		r := withIdleSegment(t, conf, sim.NoVirtualMemory())
		r.alloc(100*mib, legacy)
		equal(t, "reserved with "+conf, r.Reserved(), want)
	}
	equal(t, "where there are pages", newRig(t, gib, paged).setting("segment_slack").Value, "off")
}
