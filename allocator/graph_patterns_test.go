package allocator_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// grapher is a client that also uses pools and graphs. Its graphs write and verify
// patterns at every launch. It never waits for the device, which would break the
// captures of others.
type grapher struct {
	*client
	captured  *client // works on the two streams that are captured
	api       cudaext.Graphs
	pools     [2]*allocator.Pool // by policy
	graphPool *allocator.Pool
	graphs    []cudaext.Graph
	everyPool []*allocator.Pool
	launches  int
}

func newGrapher(r rig, seed uint64, damaged *atomic.Int64) *grapher {
	api, err := r.dev.Graphs()
	must(r.t, err)
	g := &grapher{client: newClient(r, seed, damaged), captured: newClient(r, ^seed, damaged), api: api}
	g.captured.streams = g.captured.streams[1:]
	g.pools, g.graphPool = [2]*allocator.Pool{g.newPool(allocator.Segments), g.newPool(allocator.Pages)}, g.newPool(allocator.Policy(seed%2))
	return g
}

func (g *grapher) newPool(policy allocator.Policy) *allocator.Pool {
	g.everyPool = append(g.everyPool, g.pool(policy))
	return g.everyPool[len(g.everyPool)-1]
}

func (g *grapher) tryClose(p *allocator.Pool) {
	if err := p.Close(); !errors.Is(err, allocator.ErrCapture) {
		g.succeeded(err)
	}
}

func (c *client) allocateFrom(alloc func(int64, allocator.Stream) (allocator.Buffer, error), s allocator.Stream) {
	if buf, err := alloc(8+c.random.Int64N([]int64{mib, 24 * mib}[c.random.IntN(2)]), s); c.succeeded(err) {
		c.held = append(c.held, held{Buffer: buf})
		c.write(&c.held[len(c.held)-1], s)
	}
}

// actBeside does what a program may do beside a capture.
func (g *grapher) actBeside() {
	switch n := g.random.IntN(100); {
	case n < 20 || len(g.held) == 0:
		g.allocate()
	case n < 40:
		g.allocateFrom(g.pools[n%2].Alloc, g.anyStream())
	case n < 78:
		g.release(g.random.IntN(len(g.held)))
	case n < 88:
		g.handOver(&g.held[g.random.IntN(len(g.held))], g.anyStream())
	case n < 92:
		g.replaceStream()
	case n < 95:
		g.succeeded(g.EmptyCache())
	case n < 98:
		g.tryClose(g.pools[n%2])
		g.pools[n%2] = g.newPool(allocator.Policy(n % 2))
	default:
		g.MarkStep()
		g.Reading()
	}
}

func (c *client) orderAfter(earlier, later allocator.Stream) {
	must(c.t, c.dev.RecordEvent(c.event, earlier.Handle()))
	must(c.t, c.dev.WaitEvent(later.Handle(), c.event))
}

// body frees the constants, which only the graph reads, between its own buffers.
func (g *grapher) body(constants []held) {
	c := g.captured
	c.orderAfter(c.streams[0], c.streams[1])
	for i := 0; i < 16 || len(c.held)+len(constants) > 0; i++ {
		switch n := c.random.IntN(10); {
		case n < 3 && i < 16:
			c.allocateFrom(c.Alloc, c.anyStream())
		case n < 5 && len(constants) > 0:
			c.verify(constants[0])
			c.succeeded(constants[0].Free())
			constants = constants[1:]
		case n < 7 && len(c.held) > 0:
			c.release(c.random.IntN(len(c.held)))
		case n < 8 && len(c.held) > 0:
			c.handOver(&c.held[c.random.IntN(len(c.held))], c.anyStream())
		default:
			g.actBeside()
		}
	}
	c.orderAfter(c.streams[1], c.streams[0])
}

func (g *grapher) capture() {
	c := g.captured
	origin := c.streams[0]
	c.allocateFrom(c.Alloc, origin)
	c.allocateFrom(g.pools[g.random.IntN(2)].Alloc, origin)
	fresh := len(g.graphs) == 0
	if fresh {
		c.allocateFrom(g.graphPool.Alloc, origin)
	}
	g.succeeded(g.graphPool.Capturing(func() error {
		constants := c.held
		c.held = nil
		graph, err := g.api.Capture(origin.Handle(), func() error { g.body(constants); return nil })
		must(g.t, err)
		g.graphs = append(g.graphs, graph)
		return nil
	}, c.streams...))
	for len(c.held) > 0 { // the capture could not begin
		c.release(0)
	}
}

func (g *grapher) dropGraphs() {
	for _, graph := range g.graphs {
		must(g.t, g.api.Destroy(graph))
	}
	g.tryClose(g.graphPool)
	g.graphs, g.graphPool = nil, g.newPool(allocator.Policy(g.random.IntN(2)))
}

func (g *grapher) act() {
	switch n := g.random.IntN(100); {
	case n < 8:
		g.capture()
	case n < 28 && len(g.graphs) > 0:
		must(g.t, g.api.Launch(g.graphs[g.random.IntN(len(g.graphs))], g.captured.streams[0].Handle()))
		g.launches++
	case n < 32:
		g.dropGraphs()
	case n < 34: // the graphs outlive one of their streams
		if fresh, err := g.NewStream(); g.succeeded(err) {
			g.succeeded(g.captured.streams[1].Retire())
			g.captured.streams[1] = fresh
		}
	default:
		g.actBeside()
	}
}

// runGraphers is runClients with pools and graphs. It returns the number of launches.
func runGraphers(t tester, conf string, capacity int64, seed uint64, failOneIn, graphers, operations int) (launches int) {
	dev := sim.New(capacity)
	flaky := newFlaky(dev, seed)
	r := newRigOn(t, dev, flaky, allocator.WithConf(conf))
	var damaged atomic.Int64
	var all []*grapher
	for i := range graphers {
		all = append(all, newGrapher(r, seed+uint64(i), &damaged))
	}
	flaky.oneIn.Store(int64(failOneIn))
	play := func(g *grapher) {
		for range operations {
			g.act()
			must(t, r.Check())
		}
	}
	var wg sync.WaitGroup
	for _, g := range all[1:] {
		wg.Go(func() { play(g) })
	}
	play(all[0])
	wg.Wait()
	flaky.oneIn.Store(0)
	if !strings.Contains(conf, "no_caching") { // there the driver rounds each buffer up
		r.check()
	}
	for _, g := range all {
		g.dropGraphs()
		g.leave()
		g.captured.leave()
		for _, p := range g.everyPool {
			must(t, p.Close())
		}
		launches += g.launches
	}
	dev.Finish()
	equal(t, "damaged words", damaged.Load(), 0)
	r.closeClean()
	return launches
}

var graphTunings = append([]string{",no_caching:True"}, tunings...)

func TestPatternsSurvivePoolsAndGraphs(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		var launches int
		rapid.Check(t, func(t *rapid.T) {
			launches += runGraphers(t, conf+rapid.SampledFrom(graphTunings).Draw(t, "tuning"),
				rapid.Int64Range(100, 600).Draw(t, "capacity")*mib, rapid.Uint64().Draw(t, "seed"),
				rapid.SampledFrom([]int{0, 5, 30}).Draw(t, "fail one in"), 1, 60)
		})
		equal(t, "graphs were launched", launches > 0, true)
	})
}

func TestPatternsSurviveCapturesOnManyGoroutines(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		for i, tuning := range graphTunings {
			equal(t, "graphs were launched", runGraphers(t, conf+tuning, gib, uint64(i), 40, 4, testenv.Size(120, 30)) > 0, true)
		}
	})
}
