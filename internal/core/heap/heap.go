// Package heap is the allocator of one device: its locks and streams, the hit, the free and the
// miss. The blocks and counters are package ledger's. A [Policy] gets memory from the driver,
// and all else looks on: an [Observer] hears of events, and a [View] shows the blocks.
//
// An arena is the allocator's own memory, or a pool's. In each arena every stream has two caches,
// for small and for large requests. Start with hit.go, free.go and miss.go.
//
// # Locks
//
// They are taken in this order, and only here. Exported methods take what they need, and
// an unexported one says what its caller must hold; see locks.go for the assertions.
//
//   - waits is held to wait for the device or to free to the driver. A declared capture begins
//     under it, so none begins during a wait. Hits and calls that must not wait never take it.
//   - growth is held to reserve memory, and to change which streams, pools and
//     settings exist. The driver calls under it do not wait for work, but in debug mode.
//   - mu guards the ledger. The only driver calls under it record and query events, and ask
//     about captures.
//
// The user's code runs under none of them. Other packages read exported fields under mu, and
// write only those that say so.
//
// # Invariants
//
//   - A segment belongs to one cache, so its memory is reused only in that stream's order.
//   - A block that other streams used stays pending until their events complete.
//   - A retired stream's segments pass to the unowned caches when its last event
//     completes. No work is queued on their free blocks, so any stream may take them over.
//   - The handle of a stream that we did not create may be dead: see stream_adopted.go.
//   - While a capture is open nothing is polled, waited for or released. Beside one that we cannot
//     see, all calls are made in relaxed mode, and only a wait for the whole device can ruin it.
package heap

import (
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/meter"
	"github.com/cualloc/cualloc/internal/core/order"
	"github.com/cualloc/cualloc/internal/core/pressure"
	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/optional"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// Owner is the rest of the allocator, as far as the heap calls on it.
type Owner struct {
	Observer Observer
	Overflow Overflow
	Guards   Guards
	// Fail explains a request for which there is no room, and Refuse one that a quota forbids.
	// Both may run the user's code.
	Fail   func(*Request) error
	Refuse func(*QuotaError) error
	// FellBack hears of the change to pages, or why there are none. It may run the user's code.
	FellBack func(noPages error)
	// Log takes the error of a free that has no caller to return it to.
	Log func(error)
}

// Heap is the allocator of one device. It is safe for any number of goroutines.
type Heap struct {
	// First, what a hit reads.
	mu ledgerLock
	// slowAlloc says that an allocation needs more than the plain hit, and slowFree
	// that a free does.
	slowAlloc, slowFree bool
	notedFree           bool // a free concerns a record or a capture
	recording, flushDue bool // see [View.Subscribe]
	main                *Arena
	legacy              *Stream
	fences              order.Tracker[*Block]
	wakeUpTo            uint64 // freeing a block up to this serial wakes the waiter
	ledger              ledger.Ledger

	arenas        map[*Arena]struct{} // those that are open or have segments
	graphs        map[*Arena]struct{}
	host          *Arena // nil until a request overflows
	lastArena     int64
	unowned       *Stream
	streams       map[cudaext.Stream]*Stream // the legacy one, and those created and not retired
	open          []*Stream                  // the same, in an order that depends only on the calls
	retiring      map[*queue]*Stream         // those whose last event is pending
	adopted       adoptedStreams
	lastID        int64
	waiter        *Waiter // the one that is woken by frees
	holders       holders.Table
	stackInterval int64                  // bytes between recorded stacks; 0 records none
	quotas        map[*quota]struct{}    // of open scopes
	refusals      map[string]int64       // by quotas, for each label that has had one
	collected     map[*Block]func() bool // to whether the program can still reach it
	growables     map[*Growable]struct{} // those not freed
	donors        []*Growable            // those that may have idle pages or an empty region
	sleepers      int                    // pools that are not awake
	savedBytes    int64                  // their copies on the host
	cleanUps      []func() error         // that have failed so far
	strayBytes    int64                  // of pages that those have yet to release
	changes       int64                  // other than frees that may have made room: see [View.Version]
	putOff        int64                  // what a release that a capture put off would keep, or Unset
	releasedAt    uint64                 // the serial at the last release
	unreleasable  int64                  // what seemed releasable right after the last release

	captures     map[*queue]*Arena
	openCaptures [][]*Stream // the streams of each
	following    []*graph    // the undeclared ones among them
	undeclared   []*graph    // those that have ended, and whose graphs live
	leases       leases

	// These change under both growth and mu, so either is enough to read them.
	closed   bool
	policies []namedPolicy
	fallback fallback
	peers    []cudaext.Device

	growth   sync.Mutex
	waits    semaphore
	priority atomic.Pointer[turn] // for which room is being made

	// Pressure is the program's own means of freeing buffers.
	Pressure pressure.Means

	config          atomic.Pointer[settings.Config]
	device          meter.Device
	calls           optional.Calls
	info            cudaext.Info
	owner           Owner
	upkeep          []Step
	debug, uncached bool
}

// Init prepares a zero Heap, in place so that the allocator can embed it. The events of pending
// frees go to dev, and all other calls to watched, which is dev underneath. [Heap.Start] must follow.
func (h *Heap) Init(dev, watched cudaext.Device, config *settings.Config, owner Owner) {
	h.device.Device, h.info, h.calls, h.owner = watched, dev.Info(), optional.Of(dev), owner
	h.debug, h.uncached = config.Debug, config.NoCaching
	h.waits, h.putOff, h.upkeep = make(semaphore, 1), ledger.Unset, h.upkeepSteps()
	h.ledger.Init(h)
	h.mu.ledger = &h.ledger
	for _, cause := range oom.Causes {
		h.ledger.CountFailures(string(cause), 0)
	}
	h.fences = order.NewTracker(dev, h.fenceCompleted)
	h.arenas, h.graphs = map[*Arena]struct{}{}, map[*Arena]struct{}{}
	h.streams, h.retiring = map[cudaext.Stream]*Stream{}, map[*queue]*Stream{}
	h.captures, h.collected = map[*queue]*Arena{}, map[*Block]func() bool{}
	h.growables, h.quotas = map[*Growable]struct{}{}, map[*quota]struct{}{}
	h.refusals = map[string]int64{}
	h.adopted.known = map[adoptedKey]weak.Pointer[Stream]{}
	h.unowned = &Stream{heap: h, id: noStream}
	h.config.Store(config)
}

// Start gives the allocator's own arena its policy, and perhaps one to change to when the device
// refuses. After an error it may be called with others.
func (h *Heap) Start(f, fallback *Factory) error {
	h.growth.Lock()
	defer h.growth.Unlock()
	policy, err := h.policyFrom(f)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.main, h.fallback.to = h.newArena(policy), fallback
	h.legacy = h.addStream(0)
	h.apply(h.Settings())
	h.register()
	return nil
}

// Device returns the device, whose calls are counted.
func (h *Heap) Device() *meter.Device { return &h.device }

// Settings returns the settings in force.
func (h *Heap) Settings() *settings.Config { return h.config.Load() }

// Configure changes the settings that conf names. If more is reserved than they allow,
// it releases what is idle.
func (h *Heap) Configure(conf string) ([]settings.Warning, error) {
	h.growth.Lock()
	config, warnings, err := h.Settings().Update(conf)
	h.mu.Lock()
	before := h.ledger.Rules.Ceiling
	if err == nil {
		h.apply(config)
	}
	lowered := h.ledger.Rules.Ceiling < before && h.ledger.OverLimit()
	h.mu.Unlock()
	h.growth.Unlock()
	if lowered {
		// The settings are in force, so this is no error of theirs. The next allocation tries again.
		_ = h.releaseTo(nothing)
	}
	return warnings, wrap(err)
}

// apply needs growth and mu.
func (h *Heap) apply(config *settings.Config) {
	h.assertBothHeld()
	h.config.Store(config)
	h.ledger.SetRules(config, h.info.TotalBytes)
	h.unreleasable, h.stackInterval = 0, 0
	if config.Stacks == settings.StacksAll || config.Debug {
		h.stackInterval = 1
	} else if config.Stacks == settings.StacksSampled {
		h.stackInterval = max(config.StackInterval, 1)
	}
	h.emit(Event{Op: Configured})
	h.refresh()
	h.changed()
}

// refresh works out what hits and frees may skip. It needs mu.
func (h *Heap) refresh() {
	h.assertMuHeld()
	h.slowFree = h.closed || h.debug || h.uncached
	h.notedFree = h.recording || h.capturing()
	h.slowAlloc = h.slowFree || h.capturing() || h.stackInterval > 0 || h.ledger.OverLimit() || h.flushDue
	// A record has no event for a merge, and could not be replayed.
	h.mu.parks = h.ledger.Rules.Parks && !h.slowFree && !h.notedFree && !h.ledger.OverLimit()
	h.ledger.Parking = h.ledger.Parking && h.mu.parks
}

// AllowPeer lets a device reach all memory, from now on.
func (h *Heap) AllowPeer(peer cudaext.Device) error {
	h.growth.Lock()
	defer h.growth.Unlock()
	if h.isCapturing() {
		return errorf(ErrCapture, "peer access cannot change now")
	}
	if err := h.device.AllowPeer(peer); err != nil {
		return wrap(Failed("allowing peer access", err))
	}
	return h.addPeer(peer)
}

// SharePages is AllowPeer for pages only, where the program enables peer access to segments
// itself. The peer must be able to reach the device. It ruins no capture.
func (h *Heap) SharePages(peer cudaext.Device) error {
	h.growth.Lock()
	defer h.growth.Unlock()
	defer h.calls.Unrelax(h.calls.Relax())
	return h.addPeer(peer)
}

// addPeer needs growth.
func (h *Heap) addPeer(peer cudaext.Device) error {
	for _, p := range h.policies {
		if err := p.AddPeer(peer); err != nil {
			return wrap(err)
		}
	}
	if !slices.ContainsFunc(h.peers, func(known cudaext.Device) bool { return known.Info() == peer.Info() }) {
		h.peers = append(h.peers, peer)
	}
	return nil
}
