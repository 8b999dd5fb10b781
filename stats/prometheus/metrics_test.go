package prometheus

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cualloc/cualloc/stats"
)

func pools(small, large int64) stats.ByPool {
	return stats.ByPool{All: stats.Stat{Current: small + large}, Small: stats.Stat{Current: small}, Large: stats.Stat{Current: large}}
}

// full has a different figure everywhere.
func full() fixed {
	return fixed{
		Stats: stats.Stats{
			RequestedBytes: pools(1, 100), AllocatedBytes: pools(2, 200), ActiveBytes: pools(5, 500), ReservedBytes: pools(9, 900),
			InactiveSplitBytes: pools(6, 60), Allocations: pools(7, 70), Segments: pools(8, 80),
			Hits: 11, Misses: 12, Retries: 13, Collections: 14, Waiting: 15, Waits: 16, WaitTime: 1500 * time.Millisecond,
			Growables: 31, Sleep: stats.Sleep{LiveBytes: 32, HostBytes: 33, Sleeps: 34, Wakes: 35},
			Pages: stats.Pages{Created: 17, Moved: 18, Released: 19}, ChangedToPages: true,
			Driver: stats.DriverCalls{MemoryTime: 250 * time.Millisecond, WaitTime: 3 * time.Second},
		},
		DeviceName: "Card\xff", DeviceUUID: "GPU-1", DeviceOrdinal: 3,
		TotalBytes: 5000, FreeBytes: 4000, LimitBytes: 4500, LargestFreeBytes: 333,
		RecentPeaks:     stats.Peaks{Requested: 1001, Allocated: 1002, Active: 1003, Reserved: 1004},
		FailuresByCause: map[string]int64{"limit": 21, "exhausted": 0},
		RequestSizes:    [64]int64{0: 1, 8: 2, 9: 4, 20: 8, 21: 16, 37: 32},
		BytesByLabel:    map[string]int64{"": 52, "weights": 150},
		Quotas:          []stats.Quota{{Label: "tenant", UsedBytes: 41, LimitBytes: 410}},
		RefusalsByLabel: map[string]int64{"tenant": 5},
		WaitingAtQuotas: 6,
		Settings:        []stats.Setting{{Key: "headroom", Value: "1GiB", Source: "code"}},
	}
}

func TestEveryFigure(t *testing.T) {
	text := textOf(t, full())
	for series, want := range map[string]float64{
		"requested_bytes small": 1, "requested_bytes large": 100, "allocated_bytes large": 200, "active_bytes large": 500,
		"pending_bytes small": 3, "pending_bytes large": 300, "idle_bytes small": 4, "idle_bytes large": 400,
		"reserved_bytes large": 900, "inactive_split_bytes large": 60, "buffers large": 70, "segments large": 80,
		"largest_free_block_bytes": 333, "limit_bytes": 4500, "quota_used_bytes tenant": 41, "quota_limit_bytes tenant": 410,
		"device_capacity_bytes": 5000, "device_free_bytes": 4000, "outside_bytes": 91,
		`device_info {allocator="0",device="3",name="Card\\xff",uuid="GPU-1"}`: 1,

		"requested_peak_bytes": 1001, "allocated_peak_bytes": 1002, "active_peak_bytes": 1003, "reserved_peak_bytes": 1004,
		"cache_hits_total": 11, "cache_misses_total": 12, "retries_total": 13, "go_collections_total": 14,
		"growable_buffers": 31, "sleeping_bytes": 32, "sleeping_host_bytes": 33, "sleeps_total": 34, "wakes_total": 35,
		"waiters": 15, "quota_waiters": 6, "waits_total": 16, "wait_seconds_total": 1.5,
		"pages_created_total": 17, "pages_moved_total": 18, "pages_released_total": 19, "changed_to_pages": 1,
		"out_of_memory_total limit": 21, "out_of_memory_total exhausted": 0,
		"no_room_total limit": 16, "no_room_total exhausted": 0, "quota_refusals_total tenant": 5, "setting_info headroom": 1,
		"driver_seconds_total memory": 0.25, "driver_seconds_total wait": 3,
		`request_size_bytes_bucket "256"`: 3, `request_size_bytes_bucket "1024"`: 7,
		`request_size_bytes_bucket "1.048576e+06"`: 15, `request_size_bytes_bucket "6.8719476736e+10"`: 31,
		"request_size_bytes_bucket +Inf": 63, "request_size_bytes_count": 63,
		"allocated_by_label_bytes weights": 150, "allocated_by_label_bytes unlabelled": 52, "allocated_by_label_bytes other": 0,
	} {
		name, part, _ := strings.Cut(series, " ")
		expect(t, text, name, part, want)
	}
}

func TestEveryDriverCallHasItsSeries(t *testing.T) {
	var source fixed
	calls := reflect.ValueOf(&source.Driver).Elem()
	for i := range calls.NumField() {
		calls.Field(i).SetInt(int64(i + 1))
	}
	text := strings.ReplaceAll(textOf(t, source), "_event", "event")
	text = strings.ReplaceAll(text, "set_access", "setaccess")
	for field, value := range calls.Fields() {
		if field.Type == reflect.TypeFor[int64]() {
			expect(t, text, "driver_calls_total", `call="`+strings.ToLower(field.Name)+`"`, float64(value.Int()))
		}
	}
}

func TestFreeMemoryUnknownOrStale(t *testing.T) {
	source := full()
	source.FreeBytes = -1
	text := textOf(t, source)
	if got := slices.Concat(valuesOf(t, text, "outside_bytes", ""), valuesOf(t, text, "device_free_bytes", "")); got != nil {
		t.Errorf("got %v, want no series", got)
	}
	source.FreeBytes = source.TotalBytes
	expect(t, textOf(t, source), "outside_bytes", "", 0)
}

func TestWrappedTotalsKeepRising(t *testing.T) {
	source := full()
	const wrapped = math.MinInt64 + 1<<20
	source.RequestedBytes.All.Added, source.Hits, source.WaitTime = wrapped, wrapped, wrapped
	text := textOf(t, source)
	expect(t, text, "request_size_bytes_sum", "", 1<<63+1<<20)
	expect(t, text, "cache_hits_total", "", 1<<63+1<<20)
	expect(t, text, "wait_seconds_total", "", (1<<63+1<<20)/1e9)
}
