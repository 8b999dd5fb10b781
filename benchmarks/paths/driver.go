package main

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/driverpool"
)

// driverWay times cuMemAllocAsync in the allocator's place. The null driver lacks it.
const driverWay = "driver"

// onDriverPool sets the pool to keep its memory, as programs that care for speed do. The streams
// and events last as long as the context.
func onDriverPool(dev cudaext.Device, t *trace.Trace, threads int) (*subject, error) {
	pool, err := driverpool.Of(dev)
	if err != nil {
		return nil, err
	}
	s := &subject{peak: pool.PeakReserved, calls: func() map[string]int64 { return nil }}
	for thread := range threads {
		streams := make([]cudaext.Stream, len(t.Streams))
		for i := range streams {
			if i == 0 && thread == 0 {
				continue
			}
			if streams[i], err = dev.CreateStream(); err != nil {
				return nil, err
			}
		}
		handoff, err := dev.CreateEvent()
		if err != nil {
			return nil, err
		}
		p := driverpool.NewPlayer(dev, pool, t, streams, handoff)
		s.players = append(s.players, func(lap []trace.Event) (err error) {
			for i := 0; i < len(lap) && err == nil; i++ {
				err = p.Play(lap[i])
			}
			return err
		})
	}
	return s, pool.KeepIdle()
}
