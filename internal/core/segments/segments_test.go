package segments_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/stats/snapshot"
)

const mib = 1 << 20

// rig is an allocator of segments with named buffers. Sizes are MiB.
type rig struct {
	*allocator.Allocator
	t     *testing.T
	named map[string]allocator.Buffer
	tried []string // by a request that failed
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

type step func(*rig)

func alloc(name string, size int64) step {
	return func(r *rig) {
		buf, err := r.Alloc(size*mib, allocator.Stream{})
		if oom, ok := errors.AsType[*allocator.OOMError](err); ok {
			r.tried = oom.Steps
			return
		}
		r.must(err)
		r.named[name] = buf
	}
}

func free(names ...string) step {
	return func(r *rig) {
		for _, name := range names {
			r.must(r.named[name].Free())
		}
	}
}

// freeInUse frees a buffer that another stream still uses.
func freeInUse(name string) step {
	return func(r *rig) {
		other, err := r.NewStream()
		r.must(err)
		r.must(r.named[name].RecordStream(other))
		free(name)(r)
	}
}

// idle allocates all the sizes, and then frees them.
func idle(sizes ...int64) step {
	return func(r *rig) {
		for i, size := range sizes {
			alloc(fmt.Sprint(i), size)(r)
		}
		for i := range sizes {
			free(fmt.Sprint(i))(r)
		}
	}
}

func trim(keep int64) step { return func(r *rig) { r.must(r.Trim(keep * mib)) } }

func emptyCache(r *rig) { r.must(r.EmptyCache()) }

// segments lists each as active/size, smallest first.
func (r *rig) segments() string {
	var all [][]int64
	for _, s := range r.Snapshot().Segments {
		var active int64
		for _, b := range s.Blocks {
			if b.State != snapshot.Idle {
				active += b.Size
			}
		}
		all = append(all, []int64{s.Size / mib, active / mib})
	}
	slices.SortFunc(all, slices.Compare)
	var list []string
	for _, s := range all {
		list = append(list, fmt.Sprintf("%d/%d", s[1], s[0]))
	}
	return strings.Join(list, " ")
}

// Each row has a device of 200 MiB.
func TestSteps(t *testing.T) {
	for _, row := range []struct {
		name, conf    string
		before, calls []step
		segments      string
		retries       int64
		tried         []string
	}{{
		name:     "small requests share 2 MiB",
		calls:    []step{alloc("a", 1), alloc("b", 1), alloc("c", 1)},
		segments: "1/2 2/2",
	}, {
		name:     "requests under 10 MiB share 20",
		calls:    []step{alloc("a", 9), alloc("b", 9)},
		segments: "18/20",
	}, {
		name: "or large_segment_size_mb", conf: "large_segment_size_mb:40",
		calls:    []step{alloc("a", 9)},
		segments: "9/40",
	}, {
		name:     "larger ones get their own, in whole granules",
		calls:    []step{alloc("a", 10), alloc("b", 11)},
		segments: "10/10 12/12",
	}, {
		name:     "idle segments stay while the driver has room",
		before:   []step{idle(30, 40)},
		calls:    []step{alloc("a", 100)},
		segments: "0/30 0/40 100/100",
	}, {
		name:     "all go when it refuses",
		before:   []step{idle(30, 40, 50)},
		calls:    []step{alloc("a", 100)},
		segments: "100/100", retries: 1,
	}, {
		name: "or when the limit does", conf: "memory_limit:100MiB",
		before:   []step{idle(30, 40)},
		calls:    []step{alloc("a", 50)},
		segments: "50/50", retries: 1,
	}, {
		name: "an oversize block that covers the request goes alone", conf: "max_split_size_mb:40",
		before:   []step{idle(30, 70, 90)},
		calls:    []step{alloc("a", 44)},
		segments: "0/30 44/44 0/90",
	}, {
		name: "otherwise the largest go until they add up", conf: "max_split_size_mb:40",
		before:   []step{idle(40, 50, 60)},
		calls:    []step{alloc("a", 100)},
		segments: "0/40 100/100",
	}, {
		name:     "a pending block serves where its segment cannot go",
		before:   []step{idle(200), alloc("a", 100), alloc("b", 100), freeInUse("b")},
		calls:    []step{alloc("c", 60)},
		segments: "160/200", retries: 1,
	}, {
		name:     "the last of the device takes a smaller segment",
		before:   []step{alloc("a", 190)},
		calls:    []step{alloc("b", 4)},
		segments: "4/4 190/190", retries: 1,
	}, {
		name:     "one live block keeps a segment, and the request fails",
		before:   []step{idle(150), alloc("a", 10)},
		calls:    []step{alloc("b", 160)},
		segments: "10/150", retries: 1,
		tried: []string{"ask the driver", "release oversize blocks", "release the cache", "search the cache again", "ask for a smaller segment"},
	}, {
		name: "past the threshold a miss releases the segments unused for longest", conf: "garbage_collection_threshold:0.5",
		before:   []step{idle(50, 60), idle(60), idle(60)},
		calls:    []step{alloc("a", 70)},
		segments: "0/60 70/70",
	}, {
		name: "with slack a miss releases what would pass the budget", conf: "segment_slack:0.03",
		before:   []step{idle(30, 80)},
		calls:    []step{alloc("a", 82)},
		segments: "0/30 82/82",
	}, {
		name: "without caching each buffer has its own, which goes with it", conf: "no_caching:True",
		before:   []step{alloc("a", 4), alloc("b", 6)},
		calls:    []step{free("a")},
		segments: "6/6",
	}, {
		name:     "Trim takes the smallest segment that is enough",
		before:   []step{idle(30, 40, 50)},
		calls:    []step{trim(85)},
		segments: "0/30 0/50",
	}, {
		name:     "Trim leaves pending frees if idle segments are enough",
		before:   []step{alloc("a", 30), idle(40), freeInUse("a")},
		calls:    []step{trim(30)},
		segments: "30/30",
	}, {
		name:     "EmptyCache waits for them",
		before:   []step{alloc("a", 30), alloc("b", 4), idle(40), freeInUse("a")},
		calls:    []step{emptyCache},
		segments: "4/20",
	}} {
		t.Run(row.name, func(t *testing.T) {
			dev := sim.New(200 * mib)
			a, err := allocator.New(dev, allocator.WithoutEnvironment(), allocator.WithConf("expandable_segments:False"), allocator.WithConf(row.conf))
			r := &rig{Allocator: a, t: t, named: map[string]allocator.Buffer{}}
			r.must(err)
			for _, step := range slices.Concat(row.before, row.calls) {
				step(r)
				r.must(errors.Join(r.Check(), dev.Err()))
			}
			if got, retries := r.segments(), r.Stats().Retries; got != row.segments || retries != row.retries {
				t.Errorf("got %q after %d retries, want %q after %d", got, retries, row.segments, row.retries)
			}
			if !slices.Equal(r.tried, row.tried) {
				t.Errorf("a failure tried %q, want %q", r.tried, row.tried)
			}
		})
	}
}
