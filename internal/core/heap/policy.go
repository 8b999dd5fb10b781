package heap

import (
	"iter"
	"math"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/stats"
)

// Policy is how an arena gets memory from the driver and gives it back.
//
// The heap calls its functions in two groups, one call of a group at a time. Grow and
// AddPeer must not wait for the device. MakeRoom and Release may, and are never called
// during a capture. The groups can overlap, so a policy guards its own records.
type Policy interface {
	Traits() Traits
	// Steps returns what to try on a miss, cheapest first.
	Steps() []Step
	// Release gives the driver idle memory of these arenas, until that is so many bytes. For
	// [All], it first waits for pending frees.
	Release(arenas []*Arena, bytes int64) error
	// AddPeer gives another device access to the policy's memory, where the device's own
	// AllowPeer does not.
	AddPeer(cudaext.Device) error
}

// All is the bytes of a release that keeps nothing idle.
const All int64 = math.MaxInt64

// Remapper is a policy whose memory can come and go behind fixed addresses. Its Grow also
// serves the requests of growable buffers and of pools that wake.
type Remapper interface {
	// Reserve gives the cache of a growable buffer its one region. It is called as Grow is.
	Reserve(c *Cache, size int64) error
	// Sleep gives back all memory of an arena, whose work has completed. It is called as Release
	// is. Unless it reports that the arena sleeps, that is as it was.
	Sleep(*Arena) (asleep bool, err error)
	// Missing returns the bytes that it would take to wake an arena.
	Missing(*Arena) int64
	// BlocksGrowth reports whether a growable buffer has addresses that it can use only after a
	// wait, and Unblock makes that wait. It is called as Release is.
	BlocksGrowth() bool
	Unblock() error
	// Check verifies the policy's records against its blocks, which come by address, and returns
	// the bytes of each kind that it has from the driver. It must not call the backend.
	Check(blocks iter.Seq[*Block], pages stats.Pages) (reserved [2]int64, err error)
}

// Traits are all that other code may know about a policy.
type Traits struct {
	// Moves says that the memory under a free block may go elsewhere, unless it is a graph's.
	// Otherwise it goes back to the driver only in whole segments.
	Moves bool
	// OnHost says that the memory is the host's, which the device's counters and limits leave out.
	// The heap does not search such an arena: the policy chooses a block, and calls [Claim.Serve].
	OnHost bool
	// Exportable says that a segment is one cuMemAlloc, which another process can open.
	Exportable bool
	// LeastRest is the smallest block of each kind that is worth splitting off.
	LeastRest [2]int64
}

// Step is one way to find memory.
type Step struct {
	Name string
	// MakeRoom, if not nil, waits or frees, and reports whether Grow is worth calling. Where
	// waiting is not possible, a first step goes without it, and a later one is left out. It only reads the
	// request, whose caller may have left meanwhile.
	MakeRoom func(*Request) (bool, error)
	// Due, if not nil, says whether MakeRoom has anything to do. If not, the
	// miss need not queue behind those that wait for the device. It must not wait itself.
	Due func(*Request) bool
	// Grow serves the request, or finds no room and returns nil, or fails.
	Grow func(*Request) error
}

func (s Step) due(r *Request) bool { return s.MakeRoom != nil && (s.Due == nil || s.Due(r)) }

// Factory makes a heap's one instance of a policy, which serves every arena that chose it.
type Factory struct {
	Name string
	New  func(Backend) (Policy, error)
}

type namedPolicy struct {
	Policy
	factory *Factory
}

// policyFrom sets up a policy the first time that it is needed. It needs growth.
func (h *Heap) policyFrom(f *Factory) (Policy, error) {
	h.assertGrowthHeld()
	for _, p := range h.policies {
		if p.factory == f {
			return p.Policy, nil
		}
	}
	defer h.calls.Unrelax(h.calls.Relax())
	p, err := f.New(Backend{h, h, f})
	for _, peer := range h.peers {
		if err == nil {
			err = p.AddPeer(peer)
		}
	}
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.policies = append(h.policies, namedPolicy{p, f})
	return p, nil
}
