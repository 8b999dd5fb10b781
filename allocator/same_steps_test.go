package allocator_test

import (
	"context"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// missCalls each prepare a call that needs size bytes of new memory.
var missCalls = map[string]func(r rig, size int64) func() error{
	"Alloc": func(r rig, size int64) func() error {
		return func() error {
			_, err := r.Alloc(size, legacy)
			return err
		}
	},
	"AllocWait": func(r rig, size int64) func() error {
		return func() error {
			_, err := r.AllocWait(context.Background(), legacy, size)
			return err
		}
	},
	"Resize": func(r rig, size int64) func() error {
		g, err := r.NewGrowable(size, legacy)
		must(r.t, err)
		return func() error { return g.Resize(size) }
	},
	"Wake": func(r rig, size int64) func() error {
		pool, err := r.NewPool("sleeper", allocator.Pages)
		must(r.t, err)
		_, err = pool.Alloc(size, legacy)
		must(r.t, err)
		must(r.t, pool.Sleep(allocator.DiscardContents))
		return func() error { return pool.Wake(context.Background()) }
	},
}

func TestEveryMissTakesTheStepsOfAlloc(t *testing.T) {
	const size = 32 * mib
	// The buffers in the way are in a pool of segments, which only a release makes of use to others.
	inTheWay := func(r rig, bytes int64) allocator.Buffer {
		pool, err := r.NewPool("in the way", allocator.Segments)
		must(r.t, err)
		buf, err := pool.Alloc(bytes, legacy)
		must(r.t, err)
		return buf
	}
	for _, row := range []struct {
		name              string
		before            func(rig)
		reserved, retries int64
	}{{
		name:     "with room, the cache stays",
		before:   func(r rig) { r.free(inTheWay(r, 64*mib)) },
		reserved: 64*mib + size,
	}, {
		name: "after a lowered limit, what has become idle goes first",
		before: func(r rig) {
			buf := inTheWay(r, 100*mib)
			must(r.t, r.Configure("memory_limit:64MiB"))
			r.free(buf)
		},
		reserved: size,
	}, {
		name:     "on a full device, the cache is released",
		before:   func(r rig) { r.free(inTheWay(r, 128*mib)) },
		reserved: size, retries: 1,
	}, {
		name: "pending frees are waited for",
		before: func(r rig) {
			buf := inTheWay(r, 128*mib)
			must(r.t, buf.RecordStream(r.stream()))
			r.free(buf)
		},
		reserved: size, retries: 1,
	}, {
		name: "the callbacks are called",
		before: func(r rig) {
			buf := inTheWay(r, 128*mib)
			r.OnPressure(func(int64) { _ = buf.Free() })
		},
		reserved: size, retries: 1,
	}} {
		for name, prepare := range missCalls {
			for _, policy := range []string{"expandable_segments:False", paged} {
				t.Run(row.name+"/"+name+"/"+policy, func(t *testing.T) {
					r := newRig(t, 128*mib, policy, sim.BookkeepingOnly())
					call := prepare(r, size)
					row.before(r)
					must(t, call())
					equal(t, "reserved", r.Reserved(), row.reserved)
					equal(t, "retries", r.Stats().Retries, row.retries)
				})
			}
		}
	}
}
