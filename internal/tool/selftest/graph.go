package selftest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/tool/conformance"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	replays = 3
	// graphSize is that of the graph's buffers and of those that compete for their
	// memory, which would get it first if the allocator let it go.
	graphSize = 3 * units.MiB
)

// graph captures copies through buffers that are allocated and freed in the capture.
// Before each replay, other buffers take all the memory that the limit leaves. Neither
// they nor the graph's result may suffer.
func graph(t *trial, paged bool) {
	graphs := capability(t, t.dev.Graphs)
	in, out := t.alloc(graphSize), t.alloc(graphSize)
	t.share = min(t.share, minLimit)
	a := t.allocator(paged)
	if a == nil {
		return
	}
	stream := get(t, a.NewStream)
	pool := acquire(t, func() (*allocator.Pool, error) { return a.NewPool("graph", allocator.Segments) }, (*allocator.Pool).Close)
	g := t.capture(graphs, pool, stream, func() error { return relay(a, stream, out, in) })
	t.replayAtTheLimit(a, stream, func() error { return graphs.Launch(g, stream.Handle()) }, out, in)
}

// undeclaredGraph is graph for a capture that the allocator is not told of, and that meets no
// miss after a warm-up. Its memory must return once the graph is destroyed.
func undeclaredGraph(t *trial, paged bool) {
	graphs := capability(t, t.dev.Graphs)
	in, out := t.alloc(graphSize), t.alloc(graphSize)
	t.share = min(t.share, minLimit)
	a := t.allocator(paged)
	if a == nil {
		return
	}
	stream := get(t, a.NewStream)
	step := func() error { return relay(a, stream, out, in) }
	t.do(step)
	g := get(t, func() (cudaext.Graph, error) { return graphs.Capture(stream.Handle(), step) })
	destroy := sync.OnceValue(func() error { return graphs.Destroy(g) })
	t.later(destroy)
	t.replayAtTheLimit(a, stream, func() error { return graphs.Launch(g, stream.Handle()) }, out, in)
	t.require(a.Stats().GraphBytes > 0, "no memory is counted as the graph's")
	t.do(destroy)
	t.do(t.dev.Synchronize)
	returned := conformance.Eventually(func() bool {
		t.do(a.EmptyCache)
		return !t.ok() || a.Stats().ReservedBytes.All.Current == 0
	})
	t.require(returned, "%s stay reserved after the graph was destroyed", units.Format(a.Stats().ReservedBytes.All.Current))
	t.do(a.Check)
}

// replayAtTheLimit launches a graph that copies in to out.
func (t *trial) replayAtTheLimit(a *allocator.Allocator, stream allocator.Stream, launch func() error, out, in cudaext.Ptr) {
	random, data, competitors := rand.NewChaCha8([32]byte{}), make([]byte, graphSize), 0
	for replay := 0; replay < replays && t.ok(); replay++ {
		scope := t.scope(a)
		t.do(a.EmptyCache)
		others := t.exhaust(scope, stream)
		_, _ = random.Read(data) // never fails
		t.do(func() error { return t.dev.CopyToDevice(in, data, stream.Handle()) })
		t.do(launch)
		t.require(bytes.Equal(t.read(out, graphSize, stream.Handle()), data), "replay %d gave a wrong result", replay+1)
		for _, m := range others {
			t.verify(m)
		}
		competitors += len(others)
		t.do(scope.Close)
	}
	t.do(a.Check)
	t.detail = fmt.Sprintf("%d replays at the limit, beside %d other buffers", replays, competitors)
}

// capture returns a graph whose memory is in the pool.
func (t *trial) capture(graphs cudaext.Graphs, pool *allocator.Pool, stream allocator.Stream, body func() error) (g cudaext.Graph) {
	t.do(func() error {
		return pool.Capturing(func() (err error) {
			g, err = graphs.Capture(stream.Handle(), body)
			t.undo = append(t.undo, func() error {
				if g == 0 {
					return nil
				}
				return graphs.Destroy(g)
			})
			return err
		}, stream)
	})
	return g
}

// relay queues copying in to out through a chain of buffers, each cleared and freed
// once the next has its bytes.
func relay(a *allocator.Allocator, stream allocator.Stream, out, in cudaext.Ptr) error {
	const links = 3
	t := &trial{dev: a.Device()}
	scope := a.Scope("relay")
	var previous allocator.Buffer
	for from, i := in, 0; i < links; i++ {
		next := get(t, func() (allocator.Buffer, error) { return scope.Alloc(graphSize, stream) })
		t.copy(next.Ptr(), from, graphSize, stream.Handle())
		if i > 0 {
			t.fill(from, 0, graphSize, stream.Handle())
			t.do(previous.Free)
		}
		previous, from = next, next.Ptr()
	}
	t.copy(out, previous.Ptr(), graphSize, stream.Handle())
	return errors.Join(t.err, scope.Close())
}

// exhaust allocates and marks buffers until every step of recovery has failed.
func (t *trial) exhaust(scope *allocator.Scope, stream allocator.Stream) (all []marked) {
	for t.ok() {
		buf, err := scope.Alloc(graphSize, stream)
		if errors.Is(err, cudaext.ErrOutOfMemory) && len(all) > 0 {
			break
		}
		t.err = err
		m := marked{buf, len(all), stream}
		t.mark(m)
		all = append(all, m)
	}
	return all
}
