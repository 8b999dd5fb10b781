package prometheus

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/stats"
)

func TestQuotaSeriesAreBoundedAndHarmless(t *testing.T) {
	r := full()
	r.Quotas = []stats.Quota{{Label: "\xff\x1b\"}\n", UsedBytes: 1 << 20, LimitBytes: 1}, {Label: "\xfe", UsedBytes: 1 << 20}}
	r.RefusalsByLabel = map[string]int64{}
	for i := range 1000 {
		r.RefusalsByLabel[fmt.Sprint("tenant", i)] = 1
		r.Quotas = append(r.Quotas, stats.Quota{Label: fmt.Sprint("tenant", i), LimitBytes: math.MaxInt64 - 1})
	}
	text := textOf(t, r)
	for _, name := range []string{"used_bytes", "limit_bytes", "refusals_total"} {
		if n := strings.Count(text, "\ncualloc_quota_"+name+"{"); n != maxShown+1 {
			t.Errorf("%d series of %s", n, name)
		}
	}
	if strings.Contains(text, "\x1b") || strings.Contains(text, "} -") {
		t.Errorf("a raw control character, or a sum that overflowed:\n%s", text)
	}
}

func TestRefusalsNameTheTenantAndSpareTheDevice(t *testing.T) {
	a := newAllocator(t, sim.New(1<<30, sim.BookkeepingOnly()))
	bob := a.Scope("bob")
	must(t, bob.SetLimit(1<<20))
	check := func(refusals, noRoom float64) {
		t.Helper()
		text := textOf(t, a)
		expect(t, text, "quota_refusals_total", `label="bob"`, refusals)
		expect(t, text, "no_room_total", `cause="limit"`, noRoom)
		expect(t, text, "out_of_memory_total", `cause="limit"`, refusals+noRoom)
	}
	check(0, 0)
	_, _ = bob.Scope("request").Alloc(2<<20, allocator.Stream{})
	check(1, 0)
	must(t, a.Configure("memory_limit:64MiB"))
	_, _ = a.Alloc(128<<20, allocator.Stream{})
	check(1, 1)
	must(t, bob.Close())
	check(1, 1)
}

func TestTenantInTroubleGetsASeriesAndNoCountFalls(t *testing.T) {
	r := &stats.Reading{RefusalsByLabel: map[string]int64{"small": 0, "refused": 0}}
	for i := range 2 * maxShown {
		r.Quotas = append(r.Quotas, stats.Quota{Label: fmt.Sprint("large", i), UsedBytes: 1 << 30, LimitBytes: 4 << 30})
		r.RefusalsByLabel[r.Quotas[i].Label] = 0
	}
	r.Quotas = append(r.Quotas, stats.Quota{Label: "refused", LimitBytes: 100}, stats.Quota{Label: "small", LimitBytes: 100})
	var series tenants
	now, last := time.Unix(0, 0), map[string]int64{}
	scrapeAfter := func(d time.Duration) map[string]stats.Quota {
		now = now.Add(d)
		sums, counts := series.fold(r, now)
		for label, n := range counts {
			if n < last[label] || len(counts) > maxShown+2 {
				t.Errorf("%s went from %d to %d, among %d series", label, last[label], n, len(counts))
			}
			last[label] = n
		}
		return sums
	}
	scrapeAfter(0)
	r.Quotas[len(r.Quotas)-1].UsedBytes = 95
	if sums := scrapeAfter(reviewEvery); sums["small"].UsedBytes != 95 {
		t.Errorf("a tenant near its quota has no series: %v", sums)
	}
	r.RefusalsByLabel["refused"] = 3
	scrapeAfter(time.Second)
	scrapeAfter(reviewEvery)
	r.RefusalsByLabel["refused"] = 5
	scrapeAfter(time.Second)
	r.RefusalsByLabel["refused"] = 4 // an older reading
	scrapeAfter(time.Second)
	if last[other] != 3 || last["refused"] != 2 {
		t.Errorf("got %v, want 3 refusals before the tenant had a series and 2 after", last)
	}
}
