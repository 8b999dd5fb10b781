package allocator_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/replay"
)

func TestResizeWaitThatGaveUpIsNoGrowthInATrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 256*mib, "", sim.BookkeepingOnly())
		var text bytes.Buffer
		stop, err := r.RecordTrace(&text)
		must(t, err)
		g := growableOf(t, r, gib, legacy)
		r.alloc(160*mib, legacy)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, g.ResizeWait(ctx, 150*mib), context.DeadlineExceeded)
		must(t, stop())

		recorded, err := trace.Parse(&text)
		must(t, err)
		for _, config := range []replay.Config{replay.AsRecorded(recorded), {Capacity: gib}} {
			got, err := replay.Run(recorded, config, nil)
			must(t, err)
			equal(t, "the replay fails", got.OOM != nil, false)
			equal(t, "its peak", got.Stats.AllocatedBytes.All.Peak, 160*mib)
		}
	})
}

func TestResizeWaitBehindOthersEndsWithItsBuffer(t *testing.T) {
	for _, quota := range []int64{allocator.NoLimit, 200 * mib} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 256*mib, "", sim.BookkeepingOnly())
			tenant := r.limited("tenant", quota)
			_, err := tenant.Alloc(160*mib, legacy)
			must(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			first, second, done := growableOf(t, tenant, gib, legacy), growableOf(t, tenant, gib, legacy), make(chan error, 2)
			for _, g := range []*allocator.Growable{first, second} {
				go func() { done <- g.ResizeWait(ctx, 150*mib) }()
				synctest.Wait()
			}
			must(t, second.Free())
			synctest.Wait()
			equal(t, "calls that have ended", len(done), 1)
			cancel()
			wantErr(t, errors.Join(<-done, <-done), allocator.ErrNotLive)
		})
	}
}

// Some of what it needs is in the pages that it has, which no figure of the queue shows.
func TestResizeWaitGetsWhatResizeGets(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for _, shrunk := range []int64{0, 1, mib + 1, 31 * mib, 33 * mib, 37*mib - 1} {
			for _, conf := range []string{conf, conf + ",memory_limit:64MiB", conf + ",page_size:8MiB"} {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(t, 64*mib, conf, sim.BookkeepingOnly())
					r.alloc(16*mib, legacy)
					g := growableOf(t, r, gib, legacy)
					must(t, errors.Join(g.Resize(37*mib), g.RecordStream(r.stream()), g.Resize(shrunk)))
					ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
					defer cancel()
					if err := g.ResizeWait(ctx, 64*mib-r.Stats().ReservedBytes.All.Current+38*mib); err != nil {
						t.Errorf("%s, from %d bytes: %v", conf, shrunk, err)
					}
				})
			}
		}
	})
}
