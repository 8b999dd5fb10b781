package replay_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
)

func TestAReplayNeverWaits(t *testing.T) {
	const mib = units.MiB
	sizes := strings.NewReplacer("10M", "10485760", "20M", "20971520", "40M", "41943040", "; ", "\n")
	for _, row := range []struct {
		name, conf, trace string
		outside           int64 // of 64 MiB

		events    int // that complete
		failure   string
		requested int64
		allocated int64
	}{
		{name: "with room", trace: "a 1 20M 0 wait; a 2 40M 0 also", events: 2, allocated: 60 * mib},
		{name: "after emptying the cache", trace: "a 1 20M 0; a 2 20M 0; f 1; f 2; a 3 40M 0 wait", events: 5, allocated: 40 * mib},
		{name: "for a free", trace: "a 1 40M 0; a 2 40M 0 wait", events: 1, failure: "exhausted", requested: 40 * mib, allocated: 40 * mib},
		{name: "with none of its sizes", trace: "a 1 20M 0; a 2 20M 0 wait; a 3 40M 0 also", events: 1, failure: "exhausted", requested: 40 * mib, allocated: 20 * mib},
		{name: "rather than overflow", conf: "host_overflow:1GiB", trace: "a 1 40M 0; a 2 40M 0 wait", events: 1, failure: "exhausted", requested: 40 * mib, allocated: 40 * mib},
		{name: "with nothing live", outside: 32 * mib, trace: "a 1 20M 0 wait; a 2 20M 0 also", failure: "external", requested: 40 * mib},
		{name: "for other processes", conf: "wait_for_others:True", outside: 32 * mib, trace: "a 1 40M 0 wait", failure: "external", requested: 40 * mib},
		{name: "for a capture to end", outside: 32 * mib, trace: `pool 1 "p"; capture 1 4; a 1 40M 0 wait`, events: 3, failure: "external", requested: 40 * mib},
		{name: "to wake a pool", trace: `pool 1 pages "p"; a 1 40M 0 1; sleep 1; a 2 40M 0; wake 1`, events: 4, failure: "exhausted", requested: 40 * mib, allocated: 40 * mib},
		{name: "to grow", trace: "growable 1 40M 0; resize 1 10M; a 2 40M 0; resize 1 40M wait", events: 3, failure: "exhausted", requested: 30 * mib, allocated: 50 * mib},
		{name: "to grow in a quota", trace: "scope 1 0; limit 1 20M; growable 1 40M 0 1; a 2 10M 0 1; resize 1 20M wait", events: 4, failure: "limit", requested: 20 * mib, allocated: 10 * mib},
		{
			name: "to grow in the quota that it escaped to", trace: "scope 1 0; scope 2 1; limit 1 20M; limit 2 0; growable 1 40M 0 2; escape 1; resize 1 10M wait; a 2 10M 0 1; resize 1 20M wait",
			events: 8, failure: "limit", requested: 10 * mib, allocated: 20 * mib,
		},
		{name: "where the run gave up growing", trace: `device 67108864 ""; a 1 40M 0; growable 2 40M 0; resize 2 40M wait pressure`, events: 3, allocated: 40 * mib},
		{name: "where the run gave up", trace: `device 67108864 ""; a 1 40M 0; ask 40M 0 wait; f 1`, events: 3},
		{name: "where the run gave up waking", trace: `device 67108864 ""; pool 1 pages "p"; a 1 40M 0 1; sleep 1; a 2 40M 0; wake 1 denied; f 2; wake 1`, events: 7, allocated: 40 * mib},
		{name: "where the run gave up on a quota", trace: `device 67108864 ""; scope 1 0; limit 1 20M; a 1 10M 0 1; ask 20M 0 1 wait`, events: 4, allocated: 10 * mib},
		{name: "within a quota", trace: "scope 1 0; limit 1 20M; a 1 10M 0 1; a 2 10M 0 1 wait", events: 4, allocated: 20 * mib},
		{name: "for a quota", trace: "scope 1 0; limit 1 20M; a 1 10M 0 1; a 2 20M 0 1 wait", events: 3, failure: "limit", requested: 20 * mib, allocated: 10 * mib},
		{name: "for a quota that only rounding passes", trace: "scope 1 0; limit 1 1000; a 1 1 0 1; a 2 1 0 1 wait", events: 3, failure: "limit", requested: 512, allocated: 512},
		{
			name: "for an outer quota", trace: "scope 1 0; scope 2 1; limit 1 20M; limit 2 40M; a 1 10M 0 1; a 2 20M 0 2 wait",
			events: 5, failure: "limit", requested: 20 * mib, allocated: 10 * mib,
		},
	} {
		t.Run(row.name, func(t *testing.T) {
			recorded, err := trace.Parse(strings.NewReader("# cualloc trace, format 2\n" + sizes.Replace(row.trace) + "\n"))
			if err != nil {
				t.Fatal(err)
			}
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				r, err := replay.Run(recorded, replay.Config{Capacity: 64 * mib, Outside: row.outside, Confs: []string{row.conf}}, nil)
				if err != nil {
					t.Fatal(err)
				}
				if slept := time.Since(start); slept != 0 { // this clock moves only while all goroutines sleep
					t.Errorf("it slept for %v", slept)
				}
				failure, requested := "", int64(0)
				if r.OOM != nil {
					failure, requested = string(r.OOM.Cause), r.OOM.Requested
				}
				if allocated := r.Stats.AllocatedBytes.All.Current; r.Events != row.events || failure != row.failure || requested != row.requested || allocated != row.allocated {
					t.Errorf("got %d events, failure %q of %d bytes and %d allocated; want %+v", r.Events, failure, requested, allocated, row)
				}
				if says := slices.ContainsFunc(r.Departures, func(d trace.Departure) bool { return d.Kind == "would_wait" }); says != (row.failure != "") {
					t.Errorf("departures: %v", r.Departures)
				}
			})
		})
	}
}
