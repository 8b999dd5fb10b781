package lease

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The twin is a count of holds for each key.
func TestTableAgreesWithItsTwin(t *testing.T) {
	var table Table[int]
	random := rand.New(rand.NewPCG(1, 2))
	ids, holds, withdrawn := map[int]ID{}, map[int]int{}, map[int]bool{}
	for step := range 5000 {
		key := step/20 + random.IntN(20)
		id, known := ids[key]
		switch action := random.IntN(6); {
		case !known || action == 0 && !withdrawn[key]:
			again, err := table.Offer(key)
			if err != nil || known && again != id {
				t.Fatalf("key %d had lease %d, and got %d, %v", key, id, again, err)
			}
			ids[key] = again
		case action <= 2:
			if err := Hold(id); withdrawn[key] != errors.Is(err, ErrNotOffered) {
				t.Fatalf("withdrawn is %v, and Hold gave %v", withdrawn[key], err)
			} else if err == nil {
				holds[key]++
			}
		case action == 3 && !withdrawn[key]:
			if lasts := table.Withdraw(key); lasts != (holds[key] > 0) {
				t.Fatalf("with %d holds, lasts is %v", holds[key], lasts)
			}
			withdrawn[key] = true
		case holds[key] > 0:
			must(t, Release(id))
			holds[key]--
			var want []int
			if holds[key] == 0 && withdrawn[key] {
				want = []int{key}
			}
			if ended := table.Poll(math.MaxInt); !slices.Equal(ended, want) {
				t.Fatalf("ended: %v, want %v", ended, want)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(ids)) {
		if !withdrawn[key] {
			table.Withdraw(key)
		}
		for range holds[key] {
			must(t, Release(ids[key]))
		}
	}
	lasting := slices.Collect(table.Lasting)
	if ended := table.Poll(math.MaxInt); len(ended) == 0 || len(ended) != len(lasting) || len(own.counts) > 0 {
		t.Errorf("%v ended of %v, and %d marks are left", ended, lasting, len(own.counts))
	}
}

func TestAnImporterIsRefusedOrSeen(t *testing.T) {
	var table Table[int]
	for key := range 2000 {
		id, err := table.Offer(key)
		must(t, err)
		result := make(chan error)
		go func() { result <- Hold(id) }()
		for range key % 8 {
			_, _ = lastOfRun(id.hold()) // gives the importer a start
		}
		lasts := table.Withdraw(key)
		if err := <-result; err == nil && !lasts {
			t.Fatal("an importer holds a lease that has ended")
		} else if err == nil {
			must(t, Release(id))
		}
		table.Poll(math.MaxInt)
	}
}

func TestShortPollsReachEveryLease(t *testing.T) {
	var table Table[int]
	var held []ID
	for key := range 40 {
		id, err := table.Offer(key)
		must(t, err)
		if key%2 == 0 { // so that no two form a run
			must(t, Hold(id))
			held = append(held, id)
		}
		table.Withdraw(key)
	}
	for i, id := range slices.Backward(held) {
		must(t, Release(id))
		var ended []int
		for range 5 {
			ended = append(ended, table.Poll(4)...)
		}
		if !slices.Equal(ended, []int{2 * i}) {
			t.Fatalf("ended: %v, want %d", ended, 2*i)
		}
	}
}

// BenchmarkPoll has 1,000 freed buffers that are still open: a run of exports, or every other one.
func BenchmarkPoll(b *testing.B) {
	for _, stride := range []int{1, 2} {
		b.Run(fmt.Sprint("stride=", stride), func(b *testing.B) {
			var table Table[int]
			for key := range 1000 * stride {
				id, err := table.Offer(key)
				must(b, err)
				if key%stride == 0 {
					must(b, Hold(id))
					defer func() { must(b, Release(id)) }()
				}
				table.Withdraw(key)
			}
			for b.Loop() {
				table.Poll(16)
			}
		})
	}
}
