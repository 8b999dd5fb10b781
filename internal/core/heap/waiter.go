package heap

import (
	"cmp"
	"slices"

	"github.com/cualloc/cualloc/internal/core/ledger"
)

// Waiter is the heap's side of a call that waits for memory. It makes room on the
// caller's behalf, and says when to look again.
type Waiter struct {
	heap  *Heap
	spec  Spec
	Sizes []int64
	woken chan struct{}

	// Guarded by mu.
	attemptedAt uint64 // the latest serial at the last attempt
	events      Events
	denied      bool // the observer has heard that it got nothing
}

// Events is what has happened since [Waiter.BeginAttempt].
type Events struct {
	// Freed says that a buffer from before then has gone, or a retired stream has left its
	// cache to others. Later buffers that come and go leave things at best as they were.
	Freed bool
	// Changed says that the settings did, or that a capture ended or a pool closed.
	Changed bool
}

// NewWaiter returns a waiter for sizes that are otherwise as spec says.
func (h *Heap) NewWaiter(spec Spec, sizes []int64) *Waiter {
	w := &Waiter{heap: h, spec: spec, Sizes: sizes}
	w.spec.Call, w.spec.Waiter = WaitCall, w
	return w
}

// Finish tells the observer how the call ended.
func (w *Waiter) Finish(buffers []Handle, err error) {
	h := w.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && (!w.denied || Refusal(err) != nil) {
		w.deny(denialOf(err))
	}
	var before int64
	for _, x := range buffers {
		if h.recording && x.block != nil && x.live() {
			h.emit(Event{Op: Granted, Block: x.block, Bytes: before})
			before++
		}
	}
}

// deny needs mu.
func (w *Waiter) deny(op Op) {
	if !slices.ContainsFunc(w.Sizes, func(size int64) bool { return size < 0 || size > ledger.MaxRequest }) {
		spec := w.spec
		spec.Size, w.denied = 0, true
		w.heap.deny(op, spec)
	}
}

// Spec returns the allocation of the i-th size.
func (w *Waiter) Spec(i int) Spec {
	spec := w.spec
	spec.Size = w.Sizes[i]
	return spec
}

// Total returns one request for all the sizes, to explain a failure with.
func (w *Waiter) Total(need int64) *Request {
	r := &Request{Spec: w.spec, Size: need, isSum: true}
	r.Spec.Size = 0
	for _, size := range w.Sizes {
		r.Spec.Size = min(r.Spec.Size+size, need)
	}
	return r
}

// Need is what a waiter needs.
type Need struct {
	Bytes    int64 // after rounding
	Cached   int64 // of the sizes that, each by itself, a cached block fits
	Capacity int64 // the most that could ever be live
	Charge   int64 // toward quotas
	Own      int64 // the live buffers that are the call's own, and so will not be freed meanwhile
	Captured bool  // its stream is being captured
	// Quotas are the scopes whose quotas it counts toward, innermost first.
	Quotas []*Scope
	// OverQuota says that one of them has no room for it now.
	OverQuota error
	Events
}

// Need returns an error if the allocation is not valid, or no longer, or is larger than a quota.
func (w *Waiter) Need() (d Need, err error) {
	h := w.heap
	h.lock()
	defer h.mu.Unlock()
	if err := h.pollIfDue(); err != nil {
		return d, err
	}
	spec := w.spec
	spec.Size = 0
	arena, err := spec.goal.validate(h, spec)
	for _, spec.Size = range w.Sizes {
		_, invalid := spec.goal.validate(h, spec)
		err = cmp.Or(err, invalid)
		if err != nil || spec.Size == 0 {
			continue
		}
		size := spec.goal.size(h, spec)
		d.Bytes = min(d.Bytes+size, 2*ledger.MaxRequest)
		if spec.IsBuffer() && h.peek(h.cachesOf(arena, spec.Stream)[arena.KindOf(size)], size) != nil {
			d.Cached += size
		}
	}
	d.Capacity = h.ledger.Rules.Ceiling
	if !h.uncached {
		d.Capacity -= d.Capacity % ledger.Granule
	}
	d.Captured, d.Events = err == nil && h.captures[&spec.Stream.queue] != nil, w.events
	d.Charge = d.Bytes
	var charged int64
	if g, length := spec.Growth(); g != nil {
		charged, spec.Scope = g.charge(g.Length), g.Spec.Scope // it may have escaped
		d.Charge, d.Capacity, d.Own = max(g.charge(length)-charged, 0), d.Capacity-g.bodySize(), min(g.bodySize(), 1)
	}
	if err == nil && spec.Scope.underQuota() {
		for q := spec.Scope.quota; q != nil; q = q.outer {
			d.Quotas = append(d.Quotas, q.scope)
			if d.Charge > 0 && d.Charge > q.limit-charged {
				return d, q.refusal(w.Total(d.Bytes).Spec.Size, d.Charge)
			}
		}
		d.OverQuota = h.checkQuota(spec.Scope, d.Bytes, d.Charge)
	}
	return d, err
}

// WatchQuota returns nil if the quota of one of [Need.Quotas] has room for n bytes. Otherwise
// it has the waiter woken when its use falls. Only one waiter at a time may watch a quota.
func (w *Waiter) WatchQuota(s *Scope, n int64) *QuotaError {
	w.heap.mu.Lock()
	defer w.heap.mu.Unlock()
	q := s.quota
	if n == 0 || n <= q.limit-q.used {
		return nil
	}
	q.waiter = w
	return q.refusal(n, n)
}

type waiterSet map[*Waiter]struct{}

func (s *waiterSet) add(w *Waiter) {
	if *s == nil {
		*s = waiterSet{}
	}
	(*s)[w] = struct{}{}
}

func (s waiterSet) wake() {
	for w := range s {
		w.wake()
	}
}

// sets returns the lists of what the allocation depends on.
func (w *Waiter) sets() []*waiterSet {
	sets := []*waiterSet{&w.spec.Stream.waiters, &w.heap.arenaOf(w.spec.Scope).waiters}
	if w.spec.Scope != nil {
		sets = append(sets, &w.spec.Scope.waiters)
	}
	if g, _ := w.spec.Growth(); g != nil {
		sets = append(sets, &g.waiters, &g.Cache.Arena.waiters)
	}
	return sets
}

// Enter returns a channel that gets a value when the waiter's stream, scope or pool has
// changed, and after [Waiter.Watch] also when memory has. [Waiter.Leave] must follow.
func (w *Waiter) Enter() <-chan struct{} {
	w.heap.mu.Lock()
	defer w.heap.mu.Unlock()
	w.woken = make(chan struct{}, 1)
	for _, set := range w.sets() {
		set.add(w)
	}
	return w.woken
}

// Leave undoes Enter and Watch.
func (w *Waiter) Leave() {
	h := w.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, set := range w.sets() {
		delete(*set, w)
	}
	if h.waiter == w {
		h.waiter, h.wakeUpTo = nil, 0
	}
}

// Watch polls the pending frees, and has the waiter woken when any buffer that exists now
// is freed. Only one waiter at a time may watch.
func (w *Waiter) Watch() error {
	h := w.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waiter, h.wakeUpTo = w, h.ledger.Serial()
	h.catchUp()
	return h.poll()
}

// BeginAttempt clears the events, before an attempt at recovery.
func (w *Waiter) BeginAttempt() {
	w.heap.mu.Lock()
	defer w.heap.mu.Unlock()
	w.attemptedAt, w.heap.wakeUpTo, w.events = w.heap.ledger.Serial(), w.heap.ledger.Serial(), Events{}
}

// EndAttempt ends a failed attempt, in which the waiter made own buffers. If others
// allocated meanwhile, that may be why it failed, so it counts as a free.
func (w *Waiter) EndAttempt(own int) {
	h := w.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	w.events.Freed = w.events.Freed || h.ledger.Serial()-w.attemptedAt > uint64(own)
	w.attemptedAt, h.wakeUpTo = h.ledger.Serial(), h.ledger.Serial()
	w.deny(Denied) // it has emptied the cache
}

// Asked tells the observer that the first step alone has failed, which may have moved pages.
func (w *Waiter) Asked() {
	w.heap.mu.Lock()
	defer w.heap.mu.Unlock()
	w.deny(Denied)
}

// wake needs mu. A nil waiter is allowed.
func (w *Waiter) wake() {
	if w != nil {
		select {
		case w.woken <- struct{}{}:
		default:
		}
	}
}

// freed needs mu. A nil waiter is allowed.
func (w *Waiter) freed(serial uint64) {
	if w == nil {
		return
	}
	w.events.Freed = w.events.Freed || serial <= w.attemptedAt
	w.wake()
}

// changed tells the waiter of room that may have come without a free. It needs mu.
func (h *Heap) changed() {
	h.changes++
	if h.waiter != nil {
		h.waiter.events.Changed = true
		h.waiter.wake()
	}
}
