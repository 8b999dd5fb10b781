package heap_test

import (
	"testing"

	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/overflow"
	"github.com/cualloc/cualloc/internal/core/pages"
	"github.com/cualloc/cualloc/internal/core/record"
	"github.com/cualloc/cualloc/internal/core/segments"
	"github.com/cualloc/cualloc/internal/settings"
)

// The ledger has the same test for its own counters.
func TestCheckNoticesEachWrongCounter(t *testing.T) {
	for _, policy := range []*heap.Factory{segments.Cached, pages.Factory} {
		for name, miscount := range heap.Miscounts {
			t.Run(policy.Name+"/"+name, func(t *testing.T) {
				must := func(err error) {
					t.Helper()
					if err != nil {
						t.Fatal(err)
					}
				}
				config, _, err := settings.Load(nil, nil)
				must(err)
				h, dev := new(heap.Heap), sim.New(1<<30)
				recorder, watched := record.New(h, dev)
				h.Init(dev, watched, config, heap.Owner{Observer: recorder, Overflow: &overflow.Router{Heap: h}})
				must(h.Start(policy, nil))
				pool, err := h.NewPool("pool", policy, false)
				must(err)
				x, err := h.Alloc(4<<20, nil, pool)
				must(err)
				handle, err := dev.CreateStream()
				must(err)
				other, err := h.OwnStream(handle)
				must(err)
				pending, err := h.Alloc(4<<20, nil, pool)
				must(err)
				must(pending.RecordStream(other))
				must(pending.Free())
				must(h.Check())

				miscount(h, x, pending)
				if h.Check() == nil {
					t.Error("Check passes")
				}
			})
		}
	}
}
