// Package pages is the policy on the virtual memory calls.
//
// Each cache reserves regions of addresses and maps pages into them as needed. Live
// blocks never move, but the pages under free blocks do: a request that no free block
// fits is served from a hole, filled with idle pages from wherever they lie. So idle
// memory is never too scattered to use.
//
// # A move
//
// A page may be mapped twice, so a move maps it at its new address, records an event on
// the stream that had it, and makes the receiving stream wait for that event on the
// device. The host does not wait. The old range drains: work queued earlier may still use
// it, so it is unmapped only after the event completes.
//
// An adopted stream may be dead, so it gets an event only for a request of its own. Other
// streams get at its idle pages by the last step, which releases them.
//
// # Invariants
//
//   - Every block of a region is a hole, a draining range, or wholly backed by pages
//     whose home it is. A page has at most one home.
//   - A page is idle only if it lies wholly within one free block.
//   - A page counts as reserved until the driver has taken it back, which is tried only
//     once it is mapped nowhere.
//   - Whatever a failed driver call leaves behind is a draining range or a page to
//     release, and is cleared up by a later miss.
package pages

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/units"
)

type page struct {
	handle   cudaext.Page
	size     int64
	kind     ledger.Kind // under which it counts as reserved
	home     blocks.Addr // 0 if none
	aliases  int         // mappings other than the home
	region   blocks.Addr // the start of the home's
	unmapped bool        // at its home, since its arena sleeps
}

func (pg *page) end() blocks.Addr { return pg.home + blocks.Addr(pg.size) }

// memory returns the bytes that a release would give the driver: none, as a rule, while its arena sleeps.
func (pg *page) memory() int64 {
	if pg.handle == 0 {
		return 0
	}
	return pg.size
}

// Factory makes the policy. It fails if the device's virtual memory calls do not work.
var Factory = &heap.Factory{Name: "pages", New: func(h heap.Backend) (heap.Policy, error) {
	if err := probe(h); err != nil {
		return nil, err
	}
	vm, err := h.Device().VirtualMemory()
	if err != nil {
		return nil, err
	}
	size := h.Settings().PageSize
	return &policy{
		backend: h, vm: vm, unit: units.RoundUp(max(size, 1), smallestPage(vm)), fixed: size > 0, sleepers: map[*heap.Arena][]*page{},
		byStream: map[*heap.Stream]*drainQueue{}, homes: btree.NewG(16, func(a, b *page) bool { return a.home < b.home }),
	}, nil
}}

type policy struct {
	backend heap.Backend
	vm      cudaext.VirtualMemory
	unit    int64 // the smallest page
	fixed   bool  // and the only size
	// notReady says that the driver refused to set access, as it does on Windows under
	// pressure. A wait for the device cures that.
	notReady atomic.Bool
	// regrowthWaited says that a growable buffer had to wait for the addresses of pages that it
	// had lent. From then on live ones lend only when the device is nearly full.
	regrowthWaited atomic.Bool

	// mu guards the rest. It is never held during a wait for the device.
	mu        sync.Mutex
	homes     *btree.BTreeG[*page]
	toRelease []*page       // those with no home
	drains    []*drainQueue // in the order of polling; none is empty
	byStream  map[*heap.Stream]*drainQueue
	settled   drainQueue // the moves that need no event
	moves     uint64     // ever started
	draining  int        // old mappings
	budget    budget
	peers     []cudaext.Device
	sleepers  map[*heap.Arena][]*page
}

func (p *policy) Traits() heap.Traits {
	return heap.Traits{Moves: true, LeastRest: [2]int64{ledger.Alignment, ledger.Alignment}}
}

func (p *policy) Steps() []heap.Step {
	return []heap.Step{
		{Name: "map idle or new pages", Grow: p.grow},
		{Name: "wait for pending frees and moves", MakeRoom: p.waitIfUseful, Grow: p.grow},
		// This gets at the pages that cannot move as they are: too large for the hole, or
		// passed over by the bounded search. It also frees address space.
		{Name: "release idle pages", MakeRoom: p.backend.ReleaseAll, Grow: p.grow},
	}
}

func (p *policy) waitIfUseful(r *heap.Request) (bool, error) {
	blocked := r.Grows() && p.BlocksGrowth()
	if blocked {
		p.regrowthWaited.Store(true)
	}
	if u := p.backend.Usage(); !u.HasPending && !blocked && !p.notReady.Load() && u.Pages.Draining < maxAliases/2 {
		return false, nil
	}
	return true, p.waitForDevice()
}

func (p *policy) AddPeer(peer cudaext.Device) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.homes.Ascend(func(pg *page) bool {
		if !pg.unmapped {
			err = p.allowPeer(peer, pg.home, pg.size)
		}
		return err == nil
	})
	if err == nil && !slices.ContainsFunc(p.peers, func(known cudaext.Device) bool { return known.Info() == peer.Info() }) {
		p.peers = append(p.peers, peer)
	}
	return err
}

func (p *policy) allowPeer(peer cudaext.Device, addr blocks.Addr, size int64) error {
	return heap.Failed("giving a peer access to pages", p.vm.SetPeerAccess(cudaext.Ptr(addr), size, peer))
}

// idlePages returns the pages that lie wholly within the free block b, from the highest
// down, until they add up to enough.
func (p *policy) idlePages(b *heap.Block, enough int64) (idle []*page) {
	p.homes.DescendLessOrEqual(&page{home: b.End() - 1}, func(pg *page) bool {
		if pg.home >= b.Addr() && pg.end() <= b.End() {
			idle = append(idle, pg)
			enough -= pg.memory()
		}
		return pg.home > b.Addr() && enough > 0
	})
	return idle
}

// run is adjacent idle pages, from the highest down, and the claimed block over them.
type run struct {
	block *heap.Block
	pages []*page
}

func claimRun(v heap.Claim, free *heap.Block, pages []*page) run {
	from, to := pages[len(pages)-1].home, pages[0].end()
	return run{v.TakePart(free, from, int64(to-from)), pages}
}

func blocksOf(runs []run) []*heap.Block {
	claimed := make([]*heap.Block, len(runs))
	for i, run := range runs {
		claimed[i] = run.block
	}
	return claimed
}
