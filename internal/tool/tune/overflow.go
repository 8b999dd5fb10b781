package tune

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
)

// Overflow is a setting that completes on too small a card by using the host's memory.
// It is no candidate, since with enough of that any card would do.
type Overflow struct {
	Conf string `json:"conf"`
	Peak int64  `json:"peak_overflow_bytes"`
}

// LeastOverflow adds to conf the least bound, a power of two, with which a workload completes.
// try replays it under some settings, and returns nil if it fails. The search starts at the card's
// size, since a workload that needs more no longer belongs on that card, and returns nil if that fails.
func LeastOverflow(conf string, capacity int64, try func(conf string) (*replay.Result, error)) (*Overflow, error) {
	var least *Overflow
	for bound := coveringBound(capacity); bound >= granule; {
		bounded := strings.TrimPrefix(conf+","+settings.KeyOverflow+":"+units.Exact(bound), ",")
		r, err := try(bounded)
		if r == nil || err != nil {
			return least, err
		}
		least = &Overflow{bounded, r.Stats.Overflow.ReservedBytes.Peak}
		bound = min(bound/2, coveringBound(least.Peak))
	}
	return least, nil
}

func coveringBound(bytes int64) int64 { return 1 << bits.Len64(uint64(max(bytes, granule)-1)) }

// overflowOn is LeastOverflow for t alone on a card.
func overflowOn(t *trace.Trace, conf string, capacity int64) (*Overflow, error) {
	return LeastOverflow(conf, capacity, func(conf string) (*replay.Result, error) {
		r, err := replay.Run(t, replay.Config{Capacity: capacity, Confs: []string{conf}}, nil)
		if err != nil {
			return nil, fmt.Errorf("replaying with %q: %w", conf, err)
		}
		if r.OOM != nil {
			r = nil
		}
		return r, nil
	})
}
