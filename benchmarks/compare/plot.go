package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

// plottedTraces are the worst for PyTorch's default, its median, and the one
// where its expandable segments beat our pages by most.
const plottedTraces = "^(bidaf|llm-decode|cuboid-points)$"

// buckets is how many points a curve has.
const buckets = 120

// curve is the most bytes seen in each equal stretch of a trace's events.
type curve [buckets]int64

func (c *curve) add(event, events int, size int64) {
	// In a short trace one event covers several buckets.
	first := event * buckets / events
	for i := first; i < max(first+1, (event+1)*buckets/events); i++ {
		c[i] = max(c[i], size)
	}
}

// panel is the plot of one trace.
type panel struct {
	name     string
	events   int
	live     curve
	reserved [len(lines)]curve
}

// lines are drawn in this order. The colours are mid-tones, to read on white and on black.
var lines = [...]struct {
	label, colour, dashes string
	ours                  bool
	conf                  string
}{
	{"PyTorch, default", "#d9603b", "5 3", false, ""},
	{"PyTorch, expandable", "#b8860b", "none", false, peer.Expandable},
	{"cualloc, pages", "#2f81f7", "none", true, peer.Expandable},
}

func (b *bench) plot(path string, files []peer.TraceFile) error {
	panels := make([]panel, len(files))
	for i, file := range files {
		var err error
		if panels[i], err = b.measurePanel(file); err != nil {
			return fmt.Errorf("%q: %w", file.Path, err)
		}
	}
	return os.WriteFile(path, drawSVG(panels), 0o644)
}

func (b *bench) measurePanel(file peer.TraceFile) (panel, error) {
	t, err := trace.Load(file.Path, nil)
	if err == nil && t.Format == 2 {
		err = errFormat2
	}
	if err != nil {
		return panel{}, err
	}
	if t.PeakLive == 0 {
		return panel{}, errors.New("nothing to plot: the trace allocates no bytes")
	}
	p, text := panel{name: file.Name, events: len(t.Events), live: liveCurve(t)}, t.Text()
	for i, line := range lines {
		program := b.pytorch
		if line.ours {
			program = b.cualloc
		}
		out, err := program.With("--log").Run(text, line.conf)
		if err != nil {
			return p, err
		}
		if out.OOMEvent != nil {
			return p, fmt.Errorf("%s runs out of memory at event %d", line.label, *out.OOMEvent)
		}
		if p.reserved[i], err = reservedCurve(out.Log, p.events); err != nil {
			return p, err
		}
	}
	return p, nil
}

func liveCurve(t *trace.Trace) (c curve) {
	var live int64
	sizes := make([]int64, t.Slots)
	for i, e := range t.Events {
		switch e.Op {
		case line.Alloc:
			sizes[e.Slot] = e.Bytes
			live += e.Bytes
		case line.Free:
			live -= sizes[e.Slot]
		default:
		}
		c.add(i, len(t.Events), live)
	}
	return c
}

// reservedCurve reads the last word of each line of a log.
func reservedCurve(log []byte, events int) (c curve, err error) {
	if n := bytes.Count(log, []byte("\n")); n != events {
		return c, fmt.Errorf("the log has %d lines for %d events", n, events)
	}
	event := 0
	for line := range bytes.Lines(log) {
		reserved, err := strconv.ParseInt(string(bytes.TrimSpace(line[bytes.LastIndexByte(line, ' ')+1:])), 10, 64)
		if err != nil {
			return c, fmt.Errorf("bad log line %q: %w", line, err)
		}
		c.add(event, events, reserved)
		event++
	}
	return c, nil
}
