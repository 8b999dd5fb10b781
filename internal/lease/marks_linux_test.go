package lease

import (
	"math"
	"os"
	"path/filepath"
	"testing"
)

func descriptors(t *testing.T) (n int) {
	links, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	for _, link := range links {
		if target, _ := os.Readlink(link); target == directory {
			n++
		}
	}
	return n
}

func TestThousandsOfLeasesTakeOneDescriptorAndLeaveNone(t *testing.T) {
	var table Table[int]
	ids := make([]ID, 5000)
	for key := range ids {
		id, err := table.Offer(key)
		must(t, err)
		must(t, Hold(id))
		ids[key] = id
	}
	if n := descriptors(t); n != 1 {
		t.Errorf("%d descriptors are open", n)
	}
	for key, id := range ids {
		table.Withdraw(key)
		must(t, Release(id))
	}
	if ended, n := table.Poll(math.MaxInt), descriptors(t); len(ended) != len(ids) || n != 0 {
		t.Errorf("%d leases ended, and %d descriptors are open", len(ended), n)
	}
}
