package pages_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

const mib = 1 << 20

// rig is an allocator of pages with named buffers. Sizes are MiB.
type rig struct {
	*allocator.Allocator
	t      *testing.T
	dev    *sim.Device
	stream allocator.Stream // the one that steps use
	named  map[string]allocator.Buffer
	failed int
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

type step func(*rig)

// alloc also queues a write, so that the simulator sees any reuse that is out of order.
func alloc(size int64, names ...string) step {
	return func(r *rig) {
		for _, name := range names {
			buf, err := r.Alloc(size*mib, r.stream)
			if errors.Is(err, cudaext.ErrOutOfMemory) {
				r.failed++
				continue
			}
			r.must(err)
			r.must(r.dev.Fill(buf.Ptr(), 1, buf.Len(), r.stream.Handle()))
			r.named[name] = buf
		}
	}
}

func free(names ...string) step {
	return func(r *rig) {
		for _, name := range names {
			r.must(r.named[name].Free())
		}
	}
}

func (r *rig) newStream() allocator.Stream {
	s, err := r.NewStream()
	r.must(err)
	return s
}

func onNewStream(r *rig) { r.stream = r.newStream() }

func usedElsewhere(name string) step {
	return func(r *rig) { r.must(r.named[name].RecordStream(r.newStream())) }
}

func failNext(call sim.Call, err error) step { return func(r *rig) { r.dev.FailNext(call, err) } }

func trim(keep int64) step { return func(r *rig) { r.must(r.Trim(keep * mib)) } }

func emptyCache(r *rig) { r.must(r.EmptyCache()) }

// state is the MiB reserved, the pages that the calls dealt with, and the requests that failed.
type state struct {
	reserved, created, moved, released int64
	waited                             bool // the host, for the device
	failed                             int
}

// Each row has a device of 128 MiB.
func TestSteps(t *testing.T) {
	const fixed = "page_size:8MiB,page_slack:0"
	for _, row := range []struct {
		name, conf    string
		before, calls []step
		want          state
	}{{
		name:  "small requests share the smallest page",
		calls: []step{alloc(1, "a", "b")},
		want:  state{reserved: 2, created: 1},
	}, {
		name:  "the last page is cut to fit",
		calls: []step{alloc(76, "a")},
		want:  state{reserved: 76, created: 11},
	}, {
		name:  "a modest request on a small card gets the smallest pages",
		calls: []step{alloc(12, "a")},
		want:  state{reserved: 12, created: 6},
	}, {
		name: "a free block at the end needs only the rest", conf: fixed,
		before: []step{alloc(16, "a"), free("a")},
		calls:  []step{alloc(24, "b")},
		want:   state{reserved: 24, created: 1},
	}, {
		name: "scattered idle pages move, and the host does not wait", conf: fixed,
		before: []step{alloc(16, "a", "b", "c", "d"), free("a", "c")},
		calls:  []step{alloc(32, "e")},
		want:   state{reserved: 64, moved: 4},
	}, {
		name: "so do another stream's", conf: fixed,
		before: []step{alloc(16, "a"), free("a"), onNewStream},
		calls:  []step{alloc(16, "b")},
		want:   state{reserved: 16, moved: 2},
	}, {
		name: "a page that is partly live stays", conf: fixed,
		before: []step{alloc(4, "a"), alloc(12, "b"), free("b"), onNewStream},
		calls:  []step{alloc(16, "c")},
		want:   state{reserved: 24, created: 1, moved: 1},
	}, {
		name: "a pending block's pages stay while the device has room", conf: fixed,
		before: []step{alloc(16, "a"), usedElsewhere("a"), free("a")},
		calls:  []step{alloc(16, "b")},
		want:   state{reserved: 32, created: 2},
	}, {
		name: "and are waited for when it has none", conf: fixed,
		before: []step{alloc(64, "a", "b"), usedElsewhere("a"), free("a")},
		calls:  []step{alloc(64, "c")},
		want:   state{reserved: 128, waited: true},
	}, {
		name: "a hopeless request takes no page", conf: fixed,
		before: []step{alloc(64, "a")},
		calls:  []step{alloc(72, "b")},
		want:   state{reserved: 64, failed: 1},
	}, {
		name: "a mapping that the driver refuses is undone and tried again", conf: fixed,
		calls: []step{failNext(sim.CallMap, cudaext.ErrOutOfMemory), alloc(16, "a")},
		want:  state{reserved: 16, created: 4, released: 2},
	}, {
		name: "access that is not ready is cured by a wait", conf: fixed,
		calls: []step{failNext(sim.CallSetAccess, cudaext.ErrNotReady), alloc(16, "a")},
		want:  state{reserved: 16, created: 4, released: 2, waited: true},
	}, {
		name: "Trim releases only as many pages as it must", conf: fixed,
		before: []step{alloc(32, "a"), free("a")},
		calls:  []step{trim(20)},
		want:   state{reserved: 16, released: 2, waited: true},
	}, {
		name: "EmptyCache releases pages between live blocks", conf: fixed,
		before: []step{alloc(4, "a"), alloc(24, "b"), alloc(4, "c"), free("b")},
		calls:  []step{emptyCache},
		want:   state{reserved: 16, released: 2, waited: true},
	}} {
		t.Run(row.name, func(t *testing.T) {
			dev := sim.New(128*mib, sim.BookkeepingOnly())
			a, err := allocator.New(dev, allocator.WithoutEnvironment(), allocator.WithConf("expandable_segments:True"), allocator.WithConf(row.conf))
			r := &rig{Allocator: a, t: t, dev: dev, named: map[string]allocator.Buffer{}}
			r.must(err)
			run := func(steps []step) {
				for _, step := range steps {
					step(r)
					r.must(errors.Join(r.Check(), dev.Err()))
				}
			}
			run(row.before)
			before, waits := r.Stats().Pages, dev.HostWaits()
			run(row.calls)
			after := r.Stats().Pages
			got := state{
				reserved: dev.Used() / mib, created: after.Created - before.Created, moved: after.Moved - before.Moved,
				released: after.Released - before.Released, waited: dev.HostWaits() > waits, failed: r.failed,
			}
			if got != row.want {
				t.Errorf("\n got %+v\nwant %+v", got, row.want)
			}
		})
	}
}
