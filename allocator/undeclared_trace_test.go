package allocator_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/replay"
)

// capturingProgram makes captures that the allocator is not told of, also within one another.
type capturingProgram struct {
	*randomProgram
	api    cudaext.Graphs
	graphs []cudaext.Graph
}

func (p *capturingProgram) destroyGraph() {
	if graph, ok := takeAny(p.randomProgram, &p.graphs); ok {
		must(p.t, p.api.Destroy(graph))
	}
}

func (p *capturingProgram) undeclared(actions int) {
	handle, err := p.dev.CreateStream()
	must(p.t, err)
	s, err := p.AdoptStream(handle)
	if p.random.IntN(2) == 0 {
		s, err = p.NewStream()
	}
	must(p.t, err)
	var mayGrow bool
	useIt := func() {
		if p.random.IntN(4) > 0 {
			p.keep(p.source().Alloc(p.size(), s))
		} else if g, err := p.NewGrowable(gib, s); p.try(err) {
			p.try(g.Resize(3 * mib))
			p.try(g.Resize(p.random.Int64N(2) * mib))
			p.growables, mayGrow = append(p.growables, g), true
		}
	}
	useIt()
	another := func() { p.undeclared(actions / 3) }
	graph, err := p.api.Capture(s.Handle(), func() error {
		p.keep(p.Alloc(512, s)) // until which a wait for the device cannot know of an adopted stream's capture
		for range actions {
			[]func(){useIt, useIt, p.free, p.free, p.alloc, p.changeScopes, p.escape, p.recordStream, p.destroyGraph, another}[p.random.IntN(10)]()
			must(p.t, p.Check())
		}
		return nil
	})
	must(p.t, err)
	p.graphs = append(p.graphs, graph)
	if p.random.IntN(2) == 0 {
		p.try(s.Retire())
	} else if s.Handle() == handle && !mayGrow {
		must(p.t, p.dev.DestroyStream(handle))
	}
}

func TestATraceWithUndeclaredCapturesReplays(t *testing.T) {
	for _, conf := range tracedConfs {
		for seed := range *traceSeeds / 2 {
			inBubble(t, fmt.Sprintf("%s seed %d", conf, seed), func(t *testing.T) {
				p := newRandomProgram(t, conf, seed)
				api, err := p.dev.Graphs()
				must(t, err)
				var text bytes.Buffer
				stop, err := p.RecordTrace(&text)
				must(t, err)
				g := capturingProgram{randomProgram: p, api: api}
				for range 12 {
					g.undeclared(10)
					p.run(p.random.IntN(20))
					must(t, p.Check())
				}
				final := p.Stats()
				must(t, stop())
				recorded, err := trace.Parse(bytes.NewReader(text.Bytes()))
				must(t, err)
				cfg := replay.AsRecorded(recorded)
				cfg.GoOn = true
				whole, err := replay.Run(recorded, cfg, nil)
				must(t, err)
				if len(whole.Failures)+len(p.failures) == 0 {
					equal(t, "live buffers", whole.Stats.Allocations.All.Current, final.Allocations.All.Current)
				}
			})
		}
	}
}
