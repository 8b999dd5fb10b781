package allocator_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cualloc/cualloc/allocator"
)

// action is one thing that a worker of TestEverythingAtOnce may do. It reports whether it
// had its effect, and a run lasts until each has had it.
type action struct {
	name   string
	weight int
	when   actionTime
	do     func(*worker) bool
}

type actionTime bool

// An action for anyTime also runs inside the worker's own captures, on other streams.
const anyTime, betweenCaptures actionTime = true, false

// everyAction has a row for each feature. Some actions run others, so init fills it.
var everyAction []action

func init() {
	everyAction = []action{
		{"Alloc", 14, anyTime, func(w *worker) bool { return w.keep(w.client, w.Alloc) }},
		{"Alloc from segments", 4, anyTime, func(w *worker) bool { return w.keep(w.client, w.pools[allocator.Segments].Alloc) }},
		{"Alloc from pages", 4, anyTime, func(w *worker) bool { return w.keep(w.client, w.pools[allocator.Pages].Alloc) }},
		{"TryAlloc", 4, anyTime, (*worker).tryAlloc},
		{"AllocWait", 5, betweenCaptures, (*worker).allocWait},
		{"Free", 30, anyTime, (*worker).freeOne},
		{"FreePtr", 6, anyTime, (*worker).freeByPointer},
		{"RecordStream", 8, anyTime, (*worker).changeStream},
		{"scopes", 4, anyTime, (*worker).nestScopes},
		{"hand-off", 4, anyTime, (*worker).handOff},
		{"Collected", 1, anyTime, (*worker).dropCollected},
		{"evictable buffer", 3, anyTime, (*worker).offerEvictable},
		{"Retire", 2, anyTime, (*worker).retireStream},
		{"a foreign stream", 8, anyTime, (*worker).useForeignStream},
		{"Export and Import", 2, betweenCaptures, (*worker).shareBuffer},
		{"Pool.Close", 2, anyTime, (*worker).replacePool},
		{"capture", 1, betweenCaptures, (*worker).capture},
		{"undeclared capture", 1, betweenCaptures, (*worker).captureUndeclared},
		{"replay", 5, betweenCaptures, (*worker).replay},
		{"closing a graph's pool", 1, betweenCaptures, (*worker).dropGraphs},
		{"EmptyCache", 1, anyTime, func(w *worker) bool { return w.ok(w.EmptyCache()) }},
		{"Configure", 1, anyTime, (*worker).changeLimit},
		{"Configure segment_slack", 1, anyTime, (*worker).changeSlack},
		{"overflow", 2, betweenCaptures, (*worker).overflow},
		{"quota", 2, betweenCaptures, (*worker).fillQuota},
		{"Available", 2, anyTime, (*worker).askAvailable},
		{"Trim", 1, anyTime, func(w *worker) bool { return w.ok(w.Trim(w.random.Int64N(768 * mib))) }},
		{"Configure release_after_idle", 1, anyTime, (*worker).changeIdleRelease},
		{"growing", 8, anyTime, (*worker).grow},
		{"shrinking", 6, anyTime, (*worker).shrink},
		{"freeing a growable", 1, anyTime, (*worker).freeGrowable},
		{"Sleep", 2, betweenCaptures, (*worker).sleepWithWeights},
		{"Wake", 2, betweenCaptures, (*worker).wakeWeights},
		{"Free while asleep", 1, anyTime, (*worker).freeWhileAsleep},
		{"Sleep of a graph's pool", 3, betweenCaptures, (*worker).sleepWithGraphs},
		{"monitoring", 2, anyTime, (*worker).monitor},
		{"RecordTrace", 1, anyTime, (*worker).recordTrace},
		{"Check", 2, anyTime, func(w *worker) bool { must(w.t, w.Check()); return true }},
		{"waiting for a stream", 4, anyTime, (*worker).waitForStream},
	}
}

// keep allocates a buffer on a stream of c, for c to hold.
func (w *worker) keep(c *client, alloc func(int64, allocator.Stream) (allocator.Buffer, error)) bool {
	s := c.anyStream()
	buf, err := alloc(w.anySize(), s)
	if !w.ok(err) || buf.Len() == 0 {
		return false
	}
	c.held = append(c.held, w.written(buf, s))
	return true
}

func (w *worker) tryAlloc() bool {
	return w.keep(w.client, func(size int64, s allocator.Stream) (allocator.Buffer, error) {
		buf, _, err := w.TryAlloc(size, s)
		return buf, err
	})
}

func (w *worker) allocWait() bool {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(time.Duration(w.random.IntN(4000))*time.Microsecond, cancel).Stop()
	from := []waitingAllocator{w.Allocator, w.Allocator, w.pools[0], w.pools[1]}[w.random.IntN(4)]
	s, sizes := w.anyStream(), []int64{w.anySize(), w.anySize(), 2 * w.anySize()}[w.random.IntN(3):]
	bufs, err := from.AllocWait(ctx, s, sizes...)
	if w.crowd.noteIf(errors.Is(err, context.Canceled), "wait cancelled") || !w.crowd.noteIf(w.ok(err), "wait served") {
		equal(w.t, "buffers beside an error", len(bufs), 0)
		return false
	}
	for i, buf := range bufs {
		equal(w.t, "size", buf.Len(), sizes[i])
		w.held = append(w.held, w.written(buf, s))
	}
	return true
}

func (w *worker) freeOne() bool {
	if len(w.held) == 0 {
		return false
	}
	w.release(w.random.IntN(len(w.held)))
	return true
}

func (w *worker) freeByPointer() bool {
	if len(w.held) == 0 {
		return false
	}
	h := w.held[0]
	w.held = w.held[1:]
	found, err := w.Lookup(h.Ptr())
	must(w.t, err)
	equal(w.t, "the buffer at its address", found, h.Buffer)
	w.verify(h)
	defer func() { equal(w.t, "live after FreePtr", h.Live(), false) }()
	return w.ok(w.FreePtr(h.Ptr()))
}

func (w *worker) changeStream() bool {
	return len(w.held) > 0 && w.handOver(&w.held[w.random.IntN(len(w.held))], w.anyStream())
}

// nestScopes lets one of an inner scope's buffers escape twice, to the worker.
func (w *worker) nestScopes() bool {
	outer := []func(string) *allocator.Scope{w.Scope, w.pools[0].Scope, w.pools[1].Scope}[w.random.IntN(3)]("outer")
	inner := outer.Scope("inner")
	var made []held
	for _, scope := range []*allocator.Scope{outer, inner, inner} {
		s := w.anyStream()
		buf, err := scope.Alloc(w.anySize(), s)
		if !w.ok(err) {
			break
		}
		made = append(made, w.written(buf, s))
	}
	escaped := len(made) == 3
	if escaped {
		must(w.t, errors.Join(inner.Escape(made[2].Buffer), outer.Escape(made[2].Buffer)))
		w.held, made = append(w.held, made[2]), made[:2]
	}
	for _, h := range made {
		w.verify(h)
	}
	w.ok(outer.Close())
	for _, h := range made {
		equal(w.t, "live after its scope", h.Live(), false)
	}
	return escaped
}

func (w *worker) dropCollected() bool {
	if len(w.held) == 0 {
		return false
	}
	h := w.held[0]
	w.held = w.held[1:]
	c, err := h.Collected()
	must(w.t, err)
	w.verify(h)
	runtime.KeepAlive(c)
	return true
}

func (w *worker) offerEvictable() bool {
	buf, err := w.Alloc(w.anySize(), legacy)
	if !w.ok(err) {
		return false
	}
	h := w.written(buf, legacy)
	w.crowd.mu.Lock()
	defer w.crowd.mu.Unlock()
	w.crowd.evictable = append(w.crowd.evictable, h)
	return true
}

func (w *worker) retireStream() bool {
	fresh, err := w.NewStream()
	if !w.ok(err) {
		return false
	}
	old := &w.streams[len(w.streams)-1]
	for i := len(w.held) - 1; i >= 0; i-- {
		if w.held[i].last == *old && !w.handOver(&w.held[i], fresh) {
			w.release(i)
		}
	}
	err = old.Retire()
	*old = fresh
	return w.ok(err)
}

// renew replaces a pool, and tries to close it and those that would not close before.
func (w *worker) renew(p **allocator.Pool, policy allocator.Policy) (closed bool) {
	fresh, err := w.NewPool("private", policy)
	if !w.ok(err) {
		return false
	}
	w.unclosed = slices.DeleteFunc(append(w.unclosed, *p), func(old *allocator.Pool) bool {
		err := old.Close()
		return !errors.Is(err, allocator.ErrCapture) && w.ok(err)
	})
	*p = fresh
	return len(w.unclosed) == 0
}

func (w *worker) replacePool() bool {
	policy := allocator.Policy(w.random.IntN(2))
	return w.renew(&w.pools[policy], policy)
}

func (w *worker) changeLimit() bool {
	limits := []string{"", "", "", ",memory_limit:600MiB", ",per_process_memory_fraction:0.75", ",headroom:128MiB"}
	return w.ok(w.Configure("memory_limit:off,per_process_memory_fraction:off,headroom:off")) &&
		w.ok(w.Configure(limits[w.random.IntN(len(limits))]))
}

func (w *worker) changeSlack() bool {
	return w.ok(w.Configure("segment_slack:" + []string{"off", "0", "0.03", "1"}[w.random.IntN(4)]))
}

// overflow turns the setting on until a buffer is on the host. Others' requests overflow
// meanwhile, and fail again afterwards.
func (w *worker) overflow() bool {
	if !w.ok(w.Configure("host_overflow:512MiB")) {
		return false
	}
	defer func() { w.ok(w.Configure("host_overflow:off")) }()
	first := len(w.held)
	defer func() {
		for len(w.held) > first+1 { // all but the last, which other actions then meet
			w.release(first)
		}
	}()
	large := func(size int64, s allocator.Stream) (allocator.Buffer, error) { return w.Alloc(size+64*mib, s) }
	for w.keep(w.client, large) {
		if w.held[len(w.held)-1].Overflowed() {
			return true
		}
	}
	return false
}

func (w *worker) monitor() bool {
	r := w.Reading()
	requested, active, reserved := r.RequestedBytes.All.Current, r.ActiveBytes.All.Current, r.ReservedBytes.All.Current
	equal(w.t, "requested <= active <= reserved", requested <= active && active <= reserved, true)
	var labelled int64
	for _, bytes := range r.BytesByLabel {
		labelled += bytes
	}
	equal(w.t, "the sum over labels", labelled, r.AllocatedBytes.All.Current+r.Overflow.AllocatedBytes.Current+r.Sleep.LiveBytes)
	w.crowd.noteIf(r.Waits > 0, "queue used")
	w.crowd.noteIf(r.Collections > 0, "collector run")
	return len(w.Snapshot().Segments) > 0 && len(w.Holders()) > 0
}

func (w *worker) recordTrace() bool {
	if w.crowd.tracing.Swap(true) {
		return false
	}
	defer w.crowd.tracing.Store(false)
	var text strings.Builder
	stop, err := w.RecordTrace(&text)
	if !w.ok(err) {
		return false
	}
	for range 5 {
		w.step()
	}
	must(w.t, stop())
	return strings.Contains(text.String(), "\nf ")
}

// waitForStream is relaxed, since a capture may be open.
func (w *worker) waitForStream() bool {
	return w.ok(w.graphAPI().Relaxed(func() error { return w.dev.SynchronizeStream(w.anyStream().Handle()) }))
}
