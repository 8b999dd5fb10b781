package tensor

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/optional"
)

// Each launch of a CUDA graph uses the addresses that it captured. The allocator keeps for the graph
// what is allocated or freed during the capture. It never sees the other operands, so they are kept
// here: from the Go collector, and past their tensors' end, until the graph is destroyed.

// graphPoll is how often the driver is asked whether CUDA graphs are gone.
const graphPoll = 50 * time.Millisecond

type cudaGraph struct {
	capture  uint64
	follower optional.Follower // nil if the driver failed, and then the graph lasts as long as the root
	operands map[*storage]struct{}
}

// cudaGraphs are those that have captured an engine's work, and may still be launched.
type cudaGraphs struct {
	mu    sync.Mutex // also guards the fields of each storage that are about graphs
	live  []*cudaGraph
	timer *time.Timer // polls while there are any, since the root may be idle when others need the memory
	err   error       // of what was put off, for the root's Close to report
}

// noteCapture returns the id of the capture that the engine's stream is in, or 0, and ties the
// operands to its graph. They may be nil.
func (e *engine) noteCapture(operands ...*Tensor) (capture uint64, err error) {
	if capturing, err := bridge.Capturing(e.memory.Owner(), e.stream); err != nil || !capturing {
		return 0, err
	}
	calls, stream := optional.Of(e.device), e.stream.Handle()
	if capture, err = calls.CaptureID(stream); capture == 0 {
		return 0, err
	}
	c := &e.graphs
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.live) == 0 || c.live[len(c.live)-1].capture != capture { // a stream's captures follow each other
		g := &cudaGraph{capture: capture, operands: map[*storage]struct{}{}}
		if follower, err := calls.FollowCapture(stream); err == nil {
			g.follower = follower
		}
		c.live = append(c.live, g)
	}
	g := c.live[len(c.live)-1]
	for _, t := range operands {
		if t == nil || t.storage.madeIn == capture {
			continue
		}
		if _, known := g.operands[t.storage]; !known {
			g.operands[t.storage] = struct{}{}
			t.storage.graphs++
		}
	}
	if c.timer == nil {
		c.timer = time.AfterFunc(graphPoll, c.poll)
	}
	return capture, nil
}

// free frees storage whose last tensor has ended, now or with its last graph.
func (c *cudaGraphs) free(s *storage) error {
	c.forgetGone()
	c.mu.Lock()
	s.ended = true
	held := s.graphs > 0
	c.mu.Unlock()
	if held {
		return nil
	}
	return s.free()
}

func (c *cudaGraphs) poll() {
	c.forgetGone()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.live) == 0 {
		c.timer = nil
		return
	}
	c.timer.Reset(graphPoll)
}

func (c *cudaGraphs) forgetGone() {
	c.forget(func(g *cudaGraph) bool { return g.follower != nil && g.follower.Gone() })
}

// forget lets go of the operands of the graphs that are over. It frees them under mu, so that an
// allocation never fails for memory that the timer is about to free.
func (c *cudaGraphs) forget(isOver func(*cudaGraph) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.live = slices.DeleteFunc(c.live, func(g *cudaGraph) bool {
		over := isOver(g)
		if over {
			c.err = errors.Join(c.err, g.release())
		}
		return over
	})
}

func (g *cudaGraph) release() (err error) {
	for s := range g.operands {
		if s.graphs--; s.graphs > 0 || !s.ended {
			continue
		}
		if failure := s.free(); !errors.Is(failure, allocator.ErrNotLive) { // or its pool was closed first
			err = errors.Join(err, failure)
		}
	}
	if g.follower == nil {
		return err
	}
	return errors.Join(err, g.follower.Close())
}

// close is for the root's Close, after which no graph may be launched.
func (c *cudaGraphs) close() error {
	c.forget(func(*cudaGraph) bool { return true })
	return c.err
}
