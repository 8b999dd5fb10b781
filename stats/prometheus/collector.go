package prometheus

import (
	"strconv"
	"time"

	prom "github.com/prometheus/client_golang/prometheus"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/stats"
)

// The histogram's buckets end at every second power of two from 256 B to 64 GiB.
// One ends at 1 MiB, as the small pool does.
const firstBucket, lastBucket, bucketStep = 8, 36, 2

// collector is the metrics of one allocator.
type collector struct {
	source         Source
	descs          []*prom.Desc // of the table metrics, in its order
	sizes, byLabel *prom.Desc
	labels         shownLabels

	tenants tenants

	setting *prom.Desc
}

// identity is the labels of all the series of one allocator.
func identity(ordinal int, uuid string, number int) prom.Labels {
	return prom.Labels{
		"device":    strconv.Itoa(ordinal),
		"uuid":      text.Printable(uuid),
		"allocator": strconv.Itoa(number),
	}
}

func newCollector(source Source, r *stats.Reading, number int) *collector {
	constant := identity(r.DeviceOrdinal, r.DeviceUUID, number)
	describe := func(name, help string, labels ...string) *prom.Desc {
		return prom.NewDesc("cualloc_"+name, help, labels, constant)
	}
	c := &collector{
		source:  source,
		sizes:   describe("request_size_bytes", "Sizes of the allocations that succeeded, as requested."),
		byLabel: describe("allocated_by_label_bytes", "Allocated bytes by the label of the buffer or its scope.", "label"),

		tenants: tenants{
			used:     describe("quota_used_bytes", "Live bytes that count toward the quotas of the scopes with this label.", "label"),
			limit:    describe("quota_limit_bytes", "The sum of the quotas of the scopes with this label.", "label"),
			refusals: describe("quota_refusals_total", "Requests that the quota of a scope with this label refused.", "label"),
		},

		setting: describe("setting_info", "Always 1; names a setting in force, and where it was made.", "key", "value", "source"),
	}
	for _, m := range metrics {
		c.descs = append(c.descs, describe(m.name, m.help, m.labels...))
	}
	return c
}

func (c *collector) Describe(out chan<- *prom.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
	out <- c.sizes
	out <- c.byLabel
	out <- c.tenants.used
	out <- c.tenants.limit
	out <- c.tenants.refusals
	out <- c.setting
}

func (c *collector) Collect(out chan<- prom.Metric) {
	r := c.source.Reading()
	s := &scrape{out: out}
	for i, m := range metrics {
		s.desc, s.kind = c.descs[i], m.kind
		m.read(s, &r)
	}
	s.desc, s.kind = c.byLabel, prom.GaugeValue
	for label, bytes := range c.labels.fold(r.BytesByLabel, time.Now()) {
		s.put(bytes, label)
	}
	s.desc = c.setting
	for _, one := range r.Settings {
		const longestValue = 200 // runes; only a path can be longer
		s.put(1, text.Printable(one.Key), text.Clip(text.Printable(one.Value), longestValue), text.Printable(one.Source))
	}
	c.tenants.put(s, &r, time.Now())
	s.desc = c.sizes
	s.putSizes(&r)
}

// scrape sends the series of one metric after another.
type scrape struct {
	out  chan<- prom.Metric
	desc *prom.Desc
	kind prom.ValueType
}

func (s *scrape) put(n int64, labels ...string) {
	value := float64(n)
	if s.kind == prom.CounterValue {
		value = unwrapped(n)
	}
	s.send(prom.NewConstMetric(s.desc, s.kind, value, labels...))
}

func (s *scrape) putSeconds(d time.Duration, labels ...string) {
	s.send(prom.NewConstMetric(s.desc, s.kind, unwrapped(int64(d))/float64(time.Second), labels...))
}

func (s *scrape) putSizes(r *stats.Reading) {
	buckets := make(map[float64]uint64, (lastBucket-firstBucket)/bucketStep+1)
	var count uint64
	for power, n := range r.RequestSizes {
		count += uint64(n)
		if power >= firstBucket && power <= lastBucket && (power-firstBucket)%bucketStep == 0 {
			buckets[float64(int64(1)<<power)] = count
		}
	}
	s.send(prom.NewConstHistogram(s.desc, count, unwrapped(r.RequestedBytes.All.Added), buckets))
}

func (s *scrape) send(m prom.Metric, err error) {
	if err != nil {
		m = prom.NewInvalidMetric(s.desc, err)
	}
	s.out <- m
}

// unwrapped reads a total that may have overflowed, as bytes ever requested do within
// days in a tight loop over large buffers. At 2^64 it starts again from zero, which
// Prometheus takes for a restart.
func unwrapped(total int64) float64 { return float64(uint64(total)) }
