package main

import (
	"fmt"
	"strings"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
)

var ways = []string{"plain", "stream", "scope", "pointer", "pool", "history"}

// player turns events into calls, for one goroutine.
type player struct {
	dev       cudaext.Device
	a         *allocator.Allocator
	scope     *allocator.Scope
	pool      *allocator.Pool
	byPointer bool
	streams   []allocator.Stream
	buffers   []allocator.Buffer
}

func newPlayer(dev cudaext.Device, a *allocator.Allocator, t *trace.Trace, way string, ownsDefaultStream bool) (p *player, err error) {
	p = &player{dev: dev, a: a, streams: make([]allocator.Stream, len(t.Streams)), buffers: make([]allocator.Buffer, t.Slots)}
	switch way {
	case "plain":
	case "stream": // a created one, on which each free asks about a capture
		ownsDefaultStream = false
	case "scope":
		p.scope = a.Scope("step")
	case "pointer":
		p.byPointer = true
	case "pool":
		p.pool, err = a.NewPool("pool", allocator.Segments)
	case "history":
		err = a.Configure("history:100000")
	default:
		err = fmt.Errorf("there is no way %q; there are %s", way, strings.Join(ways, ", "))
	}
	for i := 0; i < len(p.streams) && err == nil; i++ {
		if i > 0 || !ownsDefaultStream {
			p.streams[i], err = a.NewStream()
		}
	}
	return p, err
}

// play calls each way directly, as a program would, and not through a function value.
func (p *player) play(lap []trace.Event) (err error) {
	for i := range lap {
		e := &lap[i]
		switch buf := &p.buffers[e.Slot]; e.Op {
		case line.Alloc:
			switch stream := p.streams[e.Stream]; {
			case p.scope != nil:
				*buf, err = p.scope.Alloc(e.Bytes, stream)
			case p.pool != nil:
				*buf, err = p.pool.Alloc(e.Bytes, stream)
			default:
				*buf, err = p.a.Alloc(e.Bytes, stream)
			}
		case line.Free:
			if p.byPointer {
				err = p.a.FreePtr(buf.Ptr())
			} else {
				err = buf.Free()
			}
		case line.Record:
			err = buf.RecordStream(p.streams[e.Stream])
		default:
			err = p.dev.Synchronize()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
