package ledger

import (
	"slices"
	"testing"

	"github.com/cualloc/cualloc/stats"
)

// row is the steps that make a state, the calls under test, and the state after them.
type row struct {
	name, conf       string
	before, calls    []step
	layout, counters string
}

func runRows(t *testing.T, rows []row) {
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			r := newRig(t, row.conf)
			r.LiveAt(0) // builds the index, which Check then covers
			r.run(slices.Concat(row.before, row.calls)...)
			if got := r.layout(); got != row.layout {
				t.Errorf("blocks:\n got %s\nwant %s", got, row.layout)
			}
			if got := r.counters(); got != row.counters {
				t.Errorf("counters:\n got %s\nwant %s", got, row.counters)
			}
		})
	}
}

func TestRounding(t *testing.T) {
	for _, row := range []struct {
		name, conf      string
		requested, size int64
		kind            Kind
	}{
		{"one byte takes the smallest block", "", 1, 512, Small},
		{"a multiple of 512 stays", "", 1024, 1024, Small},
		{"a byte more takes the next", "", 1025, 1536, Small},
		{"1 MiB is small", "", mib, mib, Small},
		{"a byte more is large", "", mib + 1, mib + 512, Large},
		{"the largest request does not overflow", "roundup_power2_divisions:2", MaxRequest - 1, MaxRequest, Large},
		{"divisions cut each power of two", "roundup_power2_divisions:4", 9 * mib, 10 * mib, Large},
		{"a power of two needs no division", "roundup_power2_divisions:4", 8 * mib, 8 * mib, Large},
		{"divisions finer than 512 do not apply", "roundup_power2_divisions:4", 1200, 1536, Small},
		{"debug adds two guards", "debug:True", 513, 1536, Small},
		{"no_caching rounds as the driver does", "no_caching:True", 257 + 256, 768, Small},
	} {
		t.Run(row.name, func(t *testing.T) {
			r := rules(t, row.conf)
			if size := r.BlockSize(row.requested); size != row.size || KindOf(size) != row.kind {
				t.Errorf("got %d of kind %d, want %d of kind %d", size, KindOf(size), row.size, row.kind)
			}
		})
	}
}

func TestMaxSplitSizeRefusesBlocks(t *testing.T) {
	r := rules(t, "max_split_size_mb:64")
	for _, row := range []struct {
		name        string
		block, size int64
		allowed     bool
	}{
		{"a block below it serves anything", 62 * mib, 2 * mib, true},
		{"an oversize block serves no request below it", 64 * mib, 62 * mib, false},
		{"an oversize request takes a block a little larger", 82 * mib, 64 * mib, true},
		{"but none 20 MiB larger", 84 * mib, 64 * mib, false},
	} {
		if got := r.Allows(row.block, row.size); got != row.allowed {
			t.Errorf("%s: got %v", row.name, got)
		}
	}
}

func TestBestFit(t *testing.T) {
	runRows(t, []row{{
		name:   "the smallest block that is large enough",
		before: []step{segments(20*mib, 2*mib, 6*mib)},
		calls:  []step{alloc("a", 4*mib)},
		layout: "free:20 | free:2 | a:4 free:2", counters: "requested 4, allocated 4, split 2, reserved 28",
	}, {
		name:   "the lowest address among equals",
		before: []step{segments(4*mib, 4*mib), fill("ab", 4*mib), free("a", "b")},
		calls:  []step{alloc("c", 4*mib)},
		layout: "c:4 | free:4", counters: "requested 4, allocated 4, reserved 8",
	}, {
		name:   "a gap before the larger rest of its segment",
		before: []step{segments(20 * mib), fill("abc", 4*mib), free("b")},
		calls:  []step{alloc("d", 4*mib)},
		layout: "a:4 d:4 c:4 free:8", counters: "requested 12, allocated 12, split 8, reserved 20",
	}, {
		name:   "never another cache's block",
		before: []step{segments(20 * mib), in("other stream"), segments(4 * mib), in("large")},
		calls:  []step{alloc("a", 4*mib)},
		layout: "a:4 free:16 | free:4", counters: "requested 4, allocated 4, split 16, reserved 24",
	}})
}

func TestSplit(t *testing.T) {
	runRows(t, []row{{
		name:   "a small block leaves any rest",
		before: []step{in("small"), segments(2 * mib), alloc("a", mib)},
		calls:  []step{alloc("b", mib-1000)},
		layout: "a:1 b:1048064B free:512B", counters: "requested 2096152B, allocated 2096640B, split 512B, reserved 2",
	}, {
		name:   "a large block keeps a rest of 1 MiB",
		before: []step{segments(20 * mib)},
		calls:  []step{alloc("a", 19*mib)},
		layout: "a:20", counters: "requested 19, allocated 20, reserved 20",
	}, {
		name:   "a large block leaves more than that",
		before: []step{segments(20 * mib)},
		calls:  []step{alloc("a", 19*mib-kib)},
		layout: "a:19455K free:1025K", counters: "requested 19455K, allocated 19455K, split 1025K, reserved 20",
	}, {
		name:   "the last of a split segment",
		before: []step{segments(20 * mib), alloc("a", 10*mib)},
		calls:  []step{alloc("b", 9*mib)},
		layout: "a:10 b:10", counters: "requested 19, allocated 20, reserved 20",
	}, {
		name: "an oversize block stays whole", conf: "max_split_size_mb:64",
		before: []step{segments(80 * mib)},
		calls:  []step{alloc("a", 64*mib)},
		layout: "a:80", counters: "requested 64, allocated 80, reserved 80",
	}, {
		name:   "an exact request leaves any rest",
		before: []step{segments(20 * mib)},
		calls:  []step{place("a", 19*mib, true)},
		layout: "a:19 free:1", counters: "requested 19, allocated 19, split 1, reserved 20",
	}, {
		name: "on pages nothing is oversize, and no rest counts as split", conf: "max_split_size_mb:64",
		before: []step{in("pages"), region(128*mib, 80*mib)},
		calls:  []step{alloc("a", 79*mib)},
		layout: "a:79 free:1 hole:48", counters: "requested 79, allocated 79, reserved 80",
	}})
}

func TestMerge(t *testing.T) {
	five := []step{segments(20 * mib), fill("abcde", 4*mib)}
	runRows(t, []row{{
		name: "with nothing", before: five,
		calls:  []step{free("b", "d")},
		layout: "a:4 free:4 c:4 free:4 e:4", counters: "requested 12, allocated 12, split 8, reserved 20",
	}, {
		name: "with the block before", before: five,
		calls:  []step{free("b", "c")},
		layout: "a:4 free:8 d:4 e:4", counters: "requested 12, allocated 12, split 8, reserved 20",
	}, {
		name: "with the block after", before: five,
		calls:  []step{free("d", "c")},
		layout: "a:4 b:4 free:8 e:4", counters: "requested 12, allocated 12, split 8, reserved 20",
	}, {
		name: "with both", before: five,
		calls:  []step{free("b", "d", "c")},
		layout: "a:4 free:12 e:4", counters: "requested 8, allocated 8, split 12, reserved 20",
	}, {
		name: "into a whole segment, which is no split", before: five,
		calls:  []step{free("a", "b", "d", "e", "c")},
		layout: "free:20", counters: "reserved 20",
	}, {
		name: "not across adjacent segments", conf: "max_split_size_mb:64",
		before: []step{segments(64*mib, 64*mib), fill("ab", 64*mib)},
		calls:  []step{free("a", "b")},
		layout: "free:64 | free:64", counters: "reserved 128",
	}, {
		name:   "not with a hole",
		before: []step{in("pages"), region(20*mib, 4*mib), alloc("a", 4*mib)},
		calls:  []step{free("a")},
		layout: "free:4 hole:16", counters: "reserved 4",
	}})
}

func TestPending(t *testing.T) {
	two := []step{segments(20 * mib), fill("ab", 4*mib), freeBehind(2, "b")}
	runRows(t, []row{{
		name: "a pending block is not reused", before: two,
		calls:  []step{alloc("c", 4*mib)},
		layout: "a:4 (b):4 c:4 free:8", counters: "requested 12, allocated 8, pending 4, split 8, reserved 20",
	}, {
		name: "it waits for each of its events, and merges with nothing", before: two,
		calls:  []step{settle("b"), free("a")},
		layout: "free:4 (b):4 free:12", counters: "requested 4, pending 4, split 16, reserved 20",
	}, {
		name: "after the last it merges", before: two,
		calls:  []step{free("a"), settle("b"), settle("b")},
		layout: "free:20", counters: "reserved 20",
	}, {
		name: "it moves with its segment", before: two,
		calls:  []step{transfer("a", "other stream"), settle("b"), settle("b"), in("other stream"), alloc("c", 16*mib)},
		layout: "a:4 c:16", counters: "requested 20, allocated 20, reserved 20",
	}, {
		name:   "in a pool it stays active",
		before: []step{in("pool"), segments(20 * mib), fill("abc", 4*mib)},
		calls:  []step{freeBehind(1, "a"), free("b")},
		layout: "(a):4 free:4 c:4 free:8", counters: "requested 8, allocated 4, pending 4, split 12, reserved 20, pool 8",
	}})
}

func TestResize(t *testing.T) {
	growable := []step{in("pool's pages"), region(32*mib, 16*mib), alloc("g", 8*mib)}
	runRows(t, []row{{
		name: "into the free block after it", before: growable,
		calls:  []step{resize("g", 16*mib)},
		layout: "g:16 hole:16", counters: "requested 16, allocated 16, reserved 16, pool 16",
	}, {
		name: "within its last 512 bytes", before: growable,
		calls:  []step{resize("g", 8*mib-1)},
		layout: "g:8 free:8 hole:16", counters: "requested 8388607B, allocated 8, reserved 16, pool 8",
	}, {
		name: "what is cut off merges", before: growable,
		calls:  []step{resize("g", 2*mib)},
		layout: "g:2 free:14 hole:16", counters: "requested 2, allocated 2, reserved 16, pool 2",
	}, {
		name: "or is withheld", before: growable,
		calls:  []step{resize("g", 2*mib), withhold("tail", 6*mib)},
		layout: "g:2 (tail):6 free:8 hole:16", counters: "requested 2, allocated 2, pending 6, reserved 16, pool 8",
	}, {
		name: "until it is settled", before: growable,
		calls:  []step{resize("g", 2*mib), withhold("tail", 6*mib), settle("tail"), resize("g", 4*mib)},
		layout: "g:4 free:12 hole:16", counters: "requested 4, allocated 4, reserved 16, pool 4",
	}})
}

func TestRelease(t *testing.T) {
	runRows(t, []row{{
		name: "a segment leaves with its bytes", conf: "max_split_size_mb:64",
		before: []step{segments(20*mib, 64*mib)},
		calls:  []step{release(64 * mib)},
		layout: "free:20", counters: "reserved 20",
	}, {
		name:   "one that the driver kept serves again",
		before: []step{in("pool"), segments(20 * mib)},
		calls:  []step{failToRelease(20 * mib), alloc("a", 20*mib)},
		layout: "a:20", counters: "requested 20, allocated 20, reserved 20, pool 20",
	}})
}

func TestSides(t *testing.T) {
	pool := []step{segments(2 * mib), alloc("x", 2*mib), in("pool's pages"), region(12*mib, 12*mib), fill("abc", 4*mib), freeBehind(1, "c")}
	host := []step{in("host"), segments(12 * mib)}
	runRows(t, []row{{
		name: "a pool that sleeps leaves the device's counters", before: pool,
		calls:  []step{sleep(12 * mib)},
		layout: "x:2 | a:4 b:4 (c):4", counters: "requested 2, allocated 2, reserved 2, asleep 8",
	}, {
		name: "a free in its sleep does not touch them", before: pool,
		calls:  []step{sleep(12 * mib), free("b"), settle("c")},
		layout: "x:2 | a:4 free:8", counters: "requested 2, allocated 2, reserved 2, asleep 4",
	}, {
		name: "what is left returns when it wakes", before: pool,
		calls:  []step{sleep(12 * mib), free("b"), wake(12 * mib)},
		layout: "x:2 | a:4 free:4 (c):4", counters: "requested 10, allocated 6, pending 4, reserved 14, pool 8",
	}, {
		name: "the host's blocks count only there", before: host,
		calls:  []step{fill("abc", 4*mib), free("a"), freeBehind(1, "b")},
		layout: "free:4 (b):4 c:4", counters: "host 8, host reserved 12",
	}, {
		name: "and so does their release", before: host,
		calls: []step{alloc("a", 4*mib), free("a"), release(12 * mib)},
	}})
}

func TestPeaks(t *testing.T) {
	peaks := func(requested, allocated, active, reserved int64) stats.Peaks {
		return stats.Peaks{Requested: requested * mib, Allocated: allocated * mib, Active: active * mib, Reserved: reserved * mib}
	}
	// A peak of 40 MiB that is over, with 4 MiB live.
	before := []step{segments(20*mib, 36*mib), alloc("a", 4*mib), alloc("b", 35*mib), free("b"), release(36 * mib)}
	high, low := peaks(39, 40, 40, 56), peaks(4, 4, 4, 20)
	for _, row := range []struct {
		name           string
		calls          []step
		stats, reading stats.Peaks
		step           int64
	}{
		{"a free lowers none", nil, high, high, 40 * mib},
		{"a reset lowers only those of Stats", []step{resetPeaks}, low, high, 40 * mib},
		{"a reading lowers only its own", []step{read}, high, low, 40 * mib},
		{"and so does the end of a step", []step{endStep}, high, high, 4 * mib},
		{
			"a pending block counts as active, not as allocated",
			[]step{resetPeaks, read, endStep, freeBehind(1, "a"), alloc("c", 6*mib), settle("a")},
			peaks(10, 6, 10, 20), peaks(10, 6, 10, 20), 6 * mib,
		},
		{
			"the host counts only in a step's",
			[]step{resetPeaks, read, endStep, in("host"), segments(8 * mib), alloc("c", 8*mib), free("c")},
			low, low, 12 * mib,
		},
	} {
		t.Run(row.name, func(t *testing.T) {
			r := newRig(t, "")
			r.run(slices.Concat(before, row.calls)...)
			s := r.Stats()
			got := stats.Peaks{
				Requested: s.RequestedBytes.All.Peak, Allocated: s.AllocatedBytes.All.Peak,
				Active: s.ActiveBytes.All.Peak, Reserved: s.ReservedBytes.All.Peak,
			}
			if got != row.stats {
				t.Errorf("Stats: got %+v, want %+v", got, row.stats)
			}
			if got := r.Reading().RecentPeaks; got != row.reading {
				t.Errorf("Reading: got %+v, want %+v", got, row.reading)
			}
			if got, _ := r.EndStep(); got != row.step {
				t.Errorf("EndStep: got %d, want %d", got, row.step)
			}
			if got := r.PeakRequested(0); got != high.Requested {
				t.Errorf("PeakRequested, which nothing lowers: got %d, want %d", got, high.Requested)
			}
		})
	}
}
