package prometheus

import (
	"errors"
	"math"
	"strings"
	"testing"

	prom "github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/cualloc/cualloc/allocator/pinned"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/stats"
)

// fixedPinned is a source that always reads the same.
type fixedPinned stats.Pinned

func (f fixedPinned) Stats() stats.Pinned { return stats.Pinned(f) }

func pinnedText(t *testing.T, sources ...PinnedSource) string {
	registry := prom.NewRegistry()
	_, err := RegisterPinned(registry, sources...)
	must(t, err)
	families, err := registry.Gather()
	must(t, err)
	var out strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&out, family)
		must(t, err)
	}
	return out.String()
}

func TestPinnedMetrics(t *testing.T) {
	dev := sim.New(1 << 30)
	p, err := pinned.New(dev, pinned.WithoutEnvironment(), pinned.WithLimit(64<<20))
	must(t, err)
	_, err = p.Alloc(65 << 20)
	if err == nil {
		t.Fatal("the limit did not hold")
	}
	_, err = p.Alloc(1000)
	must(t, err)
	copied, err := p.Alloc(4096)
	must(t, err)
	must(t, errors.Join(copied.RecordStream(0), copied.Free()))

	text := pinnedText(t, p, fixedPinned{DeviceUUID: dev.Info().UUID, LimitBytes: math.MaxInt64})
	for name, want := range map[string]float64{
		"requested_bytes": 1000, "allocated_bytes": 1024, "pending_bytes": 4096, "idle_bytes": 2<<20 - 5120,
		"reserved_bytes": 2 << 20, "limit_bytes": 64 << 20, "buffers": 1,
		"cache_hits_total": 1, "cache_misses_total": 2, "out_of_memory_total": 1,
	} {
		expect(t, text, "pinned_"+name, `allocator="0"`, want)
	}
	expect(t, text, "pinned_driver_calls_total", `allocator="0",call="alloc"`, 1)
	expect(t, text, "pinned_buffers", `allocator="1"`, 0)
	if got := valuesOf(t, text, "pinned_limit_bytes", `allocator="1"`); got != nil {
		t.Errorf("a limit that is off shows as %v", got)
	}
	if _, err := RegisterPinned(prom.NewRegistry(), p, p); !errors.As(err, new(prom.AlreadyRegisteredError)) {
		t.Errorf("registering twice: %v", err)
	}
	if _, err := RegisterPinned(prom.NewRegistry(), (*pinned.Allocator)(nil)); err == nil {
		t.Error("a nil source was registered")
	}
}
