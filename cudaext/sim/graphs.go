package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/seal"
)

// graph is the calls of a capture in their order, each on the lane of its stream.
type graph struct {
	steps []step
	lanes int
	last  position // the end of its latest launch
	alive bool     // it has a handle
}

type step struct {
	kind   stepKind
	lane   int
	work   *entry // of a workStep: a pattern that is never queued itself
	record int    // of a waitStep: the index of the recordStep that it waits for
}

type stepKind uint8

const (
	workStep stepKind = iota
	recordStep
	waitStep
)

// Graphs returns the calls that capture and launch graphs. A goroutine stands
// in for a thread, and a capture restricts only its own device.
func (d *Device) Graphs() (cudaext.Graphs, error) {
	if err := d.broken(); err != nil {
		return nil, err
	}
	if d.config.Peer {
		return nil, fmt.Errorf("sim: a device that queues no work has no graphs: %w", cudaext.ErrNotSupported)
	}
	return graphs{d: d}, nil
}

type graphs struct {
	seal.Seal
	d *Device
}

func (g graphs) Capture(s cudaext.Stream, f func() error) (handle cudaext.Graph, err error) {
	if f == nil {
		return 0, callError(CallCapture, cudaext.ErrInvalidValue, "the function is nil")
	}
	c, err := g.d.beginCapture(s)
	if err != nil {
		return 0, err
	}
	keep := false
	defer func() {
		var endErr error
		handle, endErr = g.d.endCapture(c, keep)
		err = errors.Join(err, endErr)
	}()
	err = f()
	keep = err == nil
	return 0, err
}

func (d *Device) beginCapture(s cudaext.Stream) (*capture, error) {
	if err := d.begin(CallCapture); err != nil {
		return nil, err
	}
	defer d.mu.Unlock()
	st, err := d.stream(CallCapture, s)
	switch {
	case err != nil:
		return nil, err
	case st == &d.legacy:
		return nil, d.misuse(CallCapture, errCaptureUnsupported, "the legacy stream cannot be captured")
	case st.lane != nil:
		return nil, d.misuse(CallCapture, errIllegalState, "%v is already capturing", st)
	}
	c := &capture{id: captureIDs.Add(1), owner: currentGoroutine()}
	c.join(st)
	d.captures = append(d.captures, c)
	d.openCaptures.Add(1)
	return c, nil
}

func (d *Device) endCapture(c *capture, keep bool) (cudaext.Graph, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c.ended = true
	d.openCaptures.Add(-1)
	d.captures = slices.DeleteFunc(d.captures, func(open *capture) bool { return open == c })
	for _, l := range c.members {
		l.stream.lane = nil
	}
	if c.ruined != nil {
		return 0, c.invalidated(CallCapture)
	}
	if !keep {
		return 0, nil
	}
	if err := d.broken(); err != nil {
		return 0, err
	}
	origin := c.members[0]
	for _, l := range c.members {
		if origin.seen[l] < l.seen[l] {
			return 0, d.misuse(CallCapture, errCaptureUnjoined,
				"%v joined the capture, and %v did not wait for all of it", l.stream, origin.stream)
		}
	}
	d.resources.Graphs++
	c.alive = true
	return cudaext.Graph(d.graphs.add(&c.graph)), nil
}

func (g graphs) Launch(handle cudaext.Graph, s cudaext.Stream) error {
	d := g.d
	if err := d.begin(CallLaunchGraph); err != nil {
		return err
	}
	defer d.mu.Unlock()
	graph, err := d.graph(CallLaunchGraph, handle)
	if err != nil {
		return err
	}
	st, err := d.stream(CallLaunchGraph, s)
	if err != nil {
		return err
	}
	if st.lane != nil {
		return st.lane.capture.ruin(d.misuse(CallLaunchGraph, errCaptureUnsupported, "%v is capturing", st))
	}
	return d.replay(graph, st)
}

// replay queues the first lane on s and each other one on a stream of its own,
// so that branches with nothing to order them are checked for hazards.
func (d *Device) replay(g *graph, s *stream) error {
	d.orderWithLegacy(s)
	d.wait(s, g.last.mark, g.last.clock) // launches of one graph never overlap
	lanes := []*stream{s}
	for len(lanes) < g.lanes {
		d.streamIDs++
		lanes = append(lanes, &stream{id: d.streamIDs, handle: s.handle, branch: true})
	}
	records := map[int]position{}
	for i, step := range g.steps {
		on := lanes[step.lane]
		switch step.kind {
		case recordStep:
			records[i] = on.position()
		case waitStep:
			d.wait(on, records[step.record].mark, records[step.record].clock)
		case workStep:
			if err := d.repeatWork(step.work, on); err != nil {
				return err
			}
		}
	}
	g.last = s.position()
	return d.makeRoom()
}

func (d *Device) repeatWork(pattern *entry, s *stream) error {
	e := d.queue.newEntry()
	e.stream, e.call, e.name, e.reads = s, pattern.call, pattern.name, pattern.reads
	e.run, e.fill = pattern.run, pattern.fill
	for i, o := range pattern.operands {
		add := d.addOperand
		if o.host {
			add = d.addHostOperand
		}
		if err := add(e, o.Range, i >= e.reads); err != nil {
			return err
		}
	}
	d.queue.push(s, e)
	d.track(e)
	return nil
}

func (g graphs) Destroy(handle cudaext.Graph) error {
	d := g.d
	if err := d.begin(CallDestroyGraph); err != nil {
		return err
	}
	defer d.mu.Unlock()
	graph, err := d.graph(CallDestroyGraph, handle)
	if err != nil {
		return err
	}
	graph.alive = false
	d.graphs.remove(uint64(handle))
	d.resources.Graphs--
	return nil
}

func (g graphs) Relaxed(f func() error) error {
	if f == nil {
		return callError(CallRelaxed, cudaext.ErrInvalidValue, "the function is nil")
	}
	d, caller := g.d, currentGoroutine()
	if err := d.begin(CallRelaxed); err != nil {
		return err
	}
	d.relaxed[caller]++
	d.mu.Unlock()
	defer d.unrelax(caller)
	return f()
}

func (d *Device) unrelax(caller goroutine) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.relaxed[caller]--
	if d.relaxed[caller] == 0 {
		delete(d.relaxed, caller)
	}
}

func (g graphs) IsCapturing(s cudaext.Stream) (bool, error) {
	d := g.d
	if err := d.begin(CallIsCapturing); err != nil {
		return false, err
	}
	defer d.mu.Unlock()
	if s <= cudaext.LegacyStream && d.perThread.lane != nil { // an error, but the capture survives it
		return false, callError(CallIsCapturing, errCaptureImplicit, "a stream that the legacy stream waits for is capturing")
	}
	st, err := d.stream(CallIsCapturing, s)
	return err == nil && st.lane != nil, err
}

func (d *Device) graph(c Call, handle cudaext.Graph) (*graph, error) {
	if g := d.graphs.get(uint64(handle)); g != nil {
		return g, nil
	}
	return nil, d.misuse(c, cudaext.ErrInvalidValue, "graph %#x was destroyed, or never captured on this device", uintptr(handle))
}
