// Package selftest checks and measures one device, and writes a table for a bug report.
//
// A run is a list of checks, taken one at a time. Each gives rows, which are written
// at once, so that a crash in the driver leaves the rows before it.
//
// Invariants:
//   - A check starts only if the memory that it may take is free, and gives all of it back.
//   - Only wrong results, errors and silence fail. A time never does.
//   - A check of order passes only if a long kernel kept its work pending.
//   - No check starts after a sticky fault or a check that did not return.
//   - No setting comes from the environment.
package selftest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/conformance"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	// No check starts after lastStart, and one that is still running at deadline fails.
	lastStart = 80 * time.Second
	deadline  = 110 * time.Second

	// smallNeed is enough for a few pages, or a module and its data.
	smallNeed = 16 * units.MiB
	// The checks that adapt to the device take half of its free memory, up to maxShare.
	maxShare = 128 * units.MiB
)

// check is one or more rows of the table.
type check struct {
	name  string
	needs int64 // free bytes
	run   func(*trial)
}

func checks(dev cudaext.Device, tr *trace.Trace) []check {
	var proper, misuses []check
	for _, c := range conformance.Checks() {
		wrapped := check{c.Name, smallNeed, func(t *trial) { t.do(func() error { return c.Run(t.dev) }) }}
		if c.Misuses {
			misuses = append(misuses, wrapped)
		} else {
			proper = append(proper, wrapped)
		}
	}
	proper = append(proper,
		check{"patterns/segments", 2 * minLimit, func(t *trial) { patterns(t, false) }},
		check{"patterns/pages", 2 * minLimit, func(t *trial) { patterns(t, true) }},
		check{"default/changes-to-pages", 2 * minLimit, changeToPages},
		check{"overflow/patterns", minLimit, overflowPatterns},
		check{"available/segments", 2 * minLimit, func(t *trial) { availableAndTrim(t, false) }},
		check{"available/pages", 2 * minLimit, func(t *trial) { availableAndTrim(t, true) }},
		check{"capture/segments", 2 * minLimit, func(t *trial) { graph(t, false) }},
		check{"capture/pages", 2 * minLimit, func(t *trial) { graph(t, true) }},
		check{"capture/undeclared-segments", 2 * minLimit, func(t *trial) { undeclaredGraph(t, false) }},
		check{"capture/undeclared-pages", 2 * minLimit, func(t *trial) { undeclaredGraph(t, true) }},
		check{"growable/segments", 2 * minLimit, func(t *trial) { growable(t, false) }},
		check{"growable/pages", 2 * minLimit, func(t *trial) { growable(t, true) }},
		check{"foreign/segments", 2 * minLimit, func(t *trial) { foreignStreams(t, false) }},
		check{"foreign/pages", 2 * minLimit, func(t *trial) { foreignStreams(t, true) }},
		check{"sleep/graph", 2 * minLimit, sleepWithGraph},
		check{"driver/aliases-agree", smallNeed, aliasesAgree},
		check{"driver/events-without-context", smallNeed, eventsNeedContext},
		check{"driver/pages-shareable", smallNeed, pageSharing},
		check{"blocks/cuMemFree", 2 * smallNeed, freeBlocks},
		check{"blocks/cuMemUnmap", 2 * smallNeed, unmapBlocks},
		check{"blocks/cuMemSetAccess", 2 * smallNeed, setAccessBlocks},
		check{"time/cache-segments", minLimit, func(t *trial) { timeCache(t, false) }},
		check{"time/cache-pages", minLimit, func(t *trial) { timeCache(t, true) }},
		check{"time/plain", smallNeed, timePlain},
		check{"time/overflow", minLimit, timeOverflow},
		check{"time/sleep", 2 * minLimit, timeSleep},
		check{"time/async", asyncNeed, timeAsync},
		check{"time/virtual", smallNeed, timeVirtual})
	// Peers come after all timings, since the access that they leave slows cuMemAlloc.
	proper = slices.Concat(proper, traceChecks(tr), peerChecks())
	// The simulator remembers bad calls, so those made on purpose come after asking it.
	if simulator, ok := dev.(interface{ Err() error }); ok {
		proper = append(proper, check{"simulator/no-hazards", smallNeed, func(t *trial) { t.do(simulator.Err) }})
	}
	return slices.Concat(proper, misuses)
}

// Run tests dev, plays tr on it unless that is nil, and writes the table to w. The error is that of w.
func Run(dev cudaext.Device, tr *trace.Trace, w io.Writer) (Report, error) {
	return run(dev, w, checks(dev, tr))
}

func run(dev cudaext.Device, w io.Writer, list []check) (Report, error) {
	start, out := time.Now(), &table{Report: newReport(dev), w: w}
	out.header()
	for i, c := range list {
		if time.Since(start) > lastStart {
			out.row(Row{Name: c.name, Result: skipped, Detail: "out of time"})
			continue
		}
		var stop string
		if t, returned := c.within(dev, deadline-time.Since(start)); returned {
			for _, r := range t.result(c.name) {
				out.row(r)
			}
			if t.ruined {
				stop = "the fault has ruined the context"
			}
		} else {
			out.row(Row{Name: c.name, Result: failed, Detail: fmt.Sprintf("still running %.0f s after the self-test began", deadline.Seconds())})
			out.Stuck, stop = true, "the device does not answer"
		}
		if stop != "" {
			out.NotRun = len(list) - i - 1
			out.printf("\nStopped with %d of %d checks not run: %s.\n", out.NotRun, len(list), stop)
			break
		}
	}
	out.Seconds = time.Since(start).Seconds()
	out.footer()
	return out.Report, out.err
}

// within abandons the check after limit, since a driver call cannot be interrupted.
func (c check) within(dev cudaext.Device, limit time.Duration) (t *trial, returned bool) {
	done := make(chan *trial, 1)
	go func() { done <- c.settle(dev) }()
	select {
	case t := <-done:
		return t, true
	case <-time.After(limit):
		return nil, false
	}
}

// settle tries the check with ever longer kernels while it is inconclusive.
func (c check) settle(dev cudaext.Device) (t *trial) {
	for _, length := range conformance.StallLengths {
		if t = c.attempt(dev, length); !t.ok() || t.doubt == "" {
			break
		}
	}
	return t
}

func (c check) attempt(dev cudaext.Device, stallLength time.Duration) *trial {
	t := &trial{dev: dev, standIn: standIn(dev.Info()), stallLength: stallLength}
	free, err := t.free()
	switch {
	case err != nil:
		t.err = fmt.Errorf("asking for the free memory: %w", err)
	case free < c.needs:
		t.skip("needs %s free, and the device has %s", units.Format(c.needs), units.Format(free))
	default:
		t.share = min(free/2, maxShare) &^ (2*units.MiB - 1)
		c.run(t)
	}
	t.finish()
	if errors.Is(t.err, cudaext.ErrOutOfMemory) {
		if now, err := t.free(); err == nil && now < free && now < max(c.needs, t.share+smallNeed) {
			t.err = skip(fmt.Sprintf("free memory fell from %s to %s during the check", units.Format(free), units.Format(now)))
		}
	}
	return t
}

// standIn names a device that is no GPU, and is empty for one that is.
func standIn(info cudaext.Info) string {
	switch {
	case info.Simulated:
		return "the simulator"
	case strings.HasPrefix(info.Name, "Mock GPU"):
		return "the mock library"
	}
	return ""
}
