package allocator_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

var everythingSeeds = flag.Uint64("everything.seeds", 2, "the seeds that TestEverythingAtOnce tries with each policy")

// The outcomes that each run must see, beside an effect of every action.
var outcomes = []string{
	"injected fault", "callback freed", "observer called", "wait cancelled", "wait served", "queue used", "collector run",
	"Available checked",
}

// TestEverythingAtOnce has workers draw from everyAction on a small, flaky card until all
// has happened, and then closes the allocator under them. A seed fixes each worker's
// random numbers, but not how the workers interleave.
func TestEverythingAtOnce(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for seed := range uint64(testenv.Size(int(*everythingSeeds), 1)) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				runEverything(t, conf+[]string{"", ",history:256,record_stacks:sampled"}[seed%2], seed)
			})
		}
	})
}

func runEverything(t *testing.T, conf string, seed uint64) {
	const workers, leastActions = 8, 3000
	dev := sim.New(768 * mib)
	faults := newFlaky(dev, seed)
	c := &crowd{rig: newRigOn(t, dev, faults, allocator.WithConf(conf)), seen: map[string]int{}}
	keeper := c.newWorker(^seed)
	c.OnPressure(func(int64) { c.noteIf(keeper.evict(), "callback freed") })
	c.OnOOM(func(e *allocator.OOMError) { c.noteIf(e.Error() != "", "observer called") })
	var all []*worker
	for i := range uint64(workers) {
		all = append(all, c.newWorker(seed*workers+i))
	}

	faults.oneIn.Store(50)
	var running sync.WaitGroup
	for _, w := range all {
		running.Go(w.run)
	}
	for start := time.Now(); !t.Failed() && (c.actions.Load() < leastActions || len(c.missing()) > 0); time.Sleep(time.Millisecond) {
		c.audit(faults)
		if time.Since(start) > 4*patience {
			t.Errorf("never happened in %d actions: %q", c.actions.Load(), c.missing())
		}
	}
	faults.oneIn.Store(0)
	c.closing.Store(true)
	_, leaked := errors.AsType[*allocator.LeakError](c.Close())
	c.closed.Store(true)
	running.Wait()
	equal(t, "Close reported the workers' buffers", leaked, true)
	equal(t, "changed to pages under load", c.Stats().ChangedToPages, !strings.Contains(conf, "expandable_segments"))
	equal(t, "calls were refused after Close", c.seen["refused"] > 0, true)

	for keeper.evict() {
	}
	keeper.leave()
	for _, w := range append(all, keeper) {
		for _, p := range slices.Concat(w.pools[:], w.unclosed, []*allocator.Pool{w.graphPool, w.sleeper}) {
			must(t, p.Close())
		}
	}
	c.closeClean()
	dev.Finish()
	equal(t, "damaged words", c.damaged.Load(), 0)
	t.Log(c.seen)
}

// crowd is what the workers share.
type crowd struct {
	rig
	damaged, actions         atomic.Int64
	closing, closed, tracing atomic.Bool

	pause   sync.RWMutex // which workers hold to read for each action
	audited int64        // the actions up to the last check of Available
	totals  map[string]int64

	mu        sync.Mutex
	seen      map[string]int
	evictable []held // on the legacy stream, for the pressure callback to free
}

func (c *crowd) noteIf(happened bool, what string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if happened {
		c.seen[what]++
	}
	return happened
}

// audit checks that no total has fallen and, now and then with the workers paused, that Alloc gets what is available.
func (c *crowd) audit(faults *flaky) {
	s := c.Stats()
	totals := s.Map()
	maps.DeleteFunc(totals, func(key string, _ int64) bool {
		return !strings.HasSuffix(key, ".allocated") && !strings.HasSuffix(key, ".freed") && !strings.HasPrefix(key, "num_")
	})
	maps.Copy(totals, map[string]int64{
		"hits": s.Hits, "misses": s.Misses, "waits": s.Waits, "sleeps": s.Sleep.Sleeps, "wakes": s.Sleep.Wakes, "pages": s.Pages.Created,
		"overflowed": s.Overflow.AllocatedBytes.Added, "left the host": s.Overflow.AllocatedBytes.Removed,
	})
	for key, before := range c.totals {
		if totals[key] < before {
			c.t.Fatalf("%s fell from %d to %d", key, before, totals[key])
		}
	}
	c.totals = totals
	if c.actions.Load() < c.audited+150 {
		return
	}
	c.pause.Lock()
	defer c.pause.Unlock()
	defer faults.oneIn.Store(faults.oneIn.Swap(0))
	c.audited = c.actions.Load()
	n, evicted := c.Available(legacy), c.seen["callback freed"]
	buf, err := c.Alloc(n, legacy)
	if err != nil || buf.Overflowed() || c.seen["callback freed"] != evicted {
		c.t.Fatalf("%d bytes were available, but took the host or a callback, or: %v", n, err)
	}
	c.noteIf(n > 0, "Available checked")
	must(c.t, buf.Free())
}

func (c *crowd) missing() []string {
	names := slices.Clone(outcomes)
	for _, a := range everyAction {
		names = append(names, a.name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(names, func(name string) bool { return c.seen[name] > 0 })
}

// worker is one goroutine's share. It never waits for the whole device, which would
// break the captures of others.
type worker struct {
	*client
	crowd *crowd
	// anchor stays live to the end, so that Close leaves the worker's streams valid.
	anchor    allocator.Buffer
	captured  *client            // works on the two streams that are captured
	pools     [2]*allocator.Pool // by policy
	graphPool *allocator.Pool
	graphs    []cudaext.Graph
	unclosed  []*allocator.Pool // whose Close met a capture or a fault
	capturing bool

	graphPolicy allocator.Policy
	growing     growing
	sleeper     *allocator.Pool
	weights     []held // in sleeper
}

func (c *crowd) newWorker(seed uint64) *worker {
	w := &worker{
		client: newClient(c.rig, seed, &c.damaged), captured: newClient(c.rig, seed+1<<32, &c.damaged), crowd: c,
		anchor: c.alloc(512, legacy), graphPool: c.pool(allocator.Policy(seed % 2)), graphPolicy: allocator.Policy(seed % 2), sleeper: c.pool(allocator.Pages),
		pools: [2]*allocator.Pool{c.pool(allocator.Segments), c.pool(allocator.Pages)},
	}
	w.captured.streams = w.captured.streams[1:]
	return w
}

func (w *worker) run() {
	for !w.crowd.closed.Load() {
		w.crowd.pause.RLock()
		w.step()
		w.crowd.pause.RUnlock()
	}
	for range 30 {
		w.step()
	}
	w.leave()
}

// step does one action, drawn by weight.
func (w *worker) step() {
	var chosen action
	total := 0
	for _, a := range everyAction {
		if w.capturing && a.when != anyTime {
			continue
		}
		if total += a.weight; w.random.IntN(total) < a.weight {
			chosen = a
		}
	}
	w.crowd.noteIf(chosen.do(w), chosen.name)
	w.crowd.actions.Add(1)
}

func (w *worker) leave() {
	w.destroyGraphs()
	w.freeGrowable()
	for _, h := range w.weights {
		w.ok(h.Free())
	}
	w.client.leave()
	w.captured.leave()
	w.ok(w.anchor.Free())
}

// ok reports success, and fails the test on an error that the run does not explain.
func (w *worker) ok(err error) bool {
	w.t.Helper()
	w.crowd.noteIf(errors.Is(err, errInjected), "injected fault")
	if w.crowd.noteIf(errors.Is(err, allocator.ErrClosed) && w.crowd.closing.Load(), "refused") {
		return false
	}
	return w.succeeded(err)
}

func (w *worker) anySize() int64 {
	return 8 + w.random.Int64N([]int64{4096, mib, 8 * mib, 48 * mib}[w.random.IntN(4)])
}

// written returns a new buffer with a pattern queued into it.
func (w *worker) written(buf allocator.Buffer, s allocator.Stream) held {
	h := held{Buffer: buf}
	w.write(&h, s)
	return h
}

// evict frees an evictable buffer. Any goroutine may call it.
func (w *worker) evict() bool {
	c := w.crowd
	c.mu.Lock()
	if len(c.evictable) == 0 {
		c.mu.Unlock()
		return false
	}
	h := c.evictable[0]
	c.evictable = c.evictable[1:]
	c.mu.Unlock()
	w.verify(h)
	w.ok(h.Free())
	return true
}
