package main

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

var otherWays = []string{"stream", "scope", "pointer", "pool", "history"}

// wayColumns are followed by one for each of otherWays.
var wayColumns = func() []column {
	columns := []column{
		{"plain", "%.1f", true}, {"PyTorch", "%.1f", true}, {"RMM pool", "%.1f", true},
		{"vs PyTorch", "%.1fx", true}, {"vs RMM pool", "%.2fx", true},
	}
	for _, way := range otherWays {
		columns = append(columns, column{way + " / plain", "%.2f", true})
	}
	return columns
}()

var pathsTable = table{
	name:  "paths",
	title: "Speed through the binding",
	caption: "Nanoseconds per event in the best pass, on a driver that does next to nothing; how many times as fast " +
		"cualloc is; and what each other way costs. No free waits for an event.",
	columns: wayColumns,
	row: func(b *bench, text []byte) ([]float64, error) {
		if pending, err := hasPendingFrees(text); pending || err != nil {
			return nil, err
		}
		figures, _, _, err := b.timeWays(text)
		return figures, err
	},
}

var pendingTable = table{
	name:  "pending",
	title: "Speed through the binding, with frees that wait for events",
	caption: "As for `paths`, then event queries per 1,000 events, and peak reserved in the first lap. " +
		"RMM ignores recorded streams.",
	shapes: []string{"serving"},
	columns: slices.Concat(wayColumns, []column{
		{"queries", "%.1f", false}, {"PyTorch queries", "%.1f", false},
		{"reserved, GiB", "%.2f", false}, {"PyTorch reserved, GiB", "%.2f", false},
	}),
	row: func(b *bench, text []byte) ([]float64, error) {
		if pending, err := hasPendingFrees(text); !pending || err != nil {
			return nil, err
		}
		figures, ours, theirs, err := b.timeWays(text)
		if err != nil {
			return nil, err
		}
		once, err := b.pytorch.Run(text, "")
		if err != nil {
			return nil, err
		}
		return append(figures, queries(ours), queries(theirs), float64(ours.PeakReserved)/units.GiB, float64(once.PeakReserved)/units.GiB), nil
	},
}

var threadsTable = table{
	name:  "threads",
	title: "Speed through the binding, two threads with their own streams",
	// In the best pass, the threads may have run one after the other.
	caption: "Nanoseconds of wall time per event in the median pass, and how many times as fast cualloc is.",
	columns: wayColumns[:len(wayColumns)-len(otherWays)],
	row: func(b *bench, text []byte) ([]float64, error) {
		two := []string{"--threads", "2"}
		runs, err := b.inTurn(text, "", b.binding.With(two...), b.pytorch.With("--time").With(two...), b.rmm.With("--time").With(two...))
		if err != nil {
			return nil, err
		}
		return beside(median(runs[0]), median(runs[1]), median(runs[2])), nil
	},
}

func hasPendingFrees(text []byte) (bool, error) {
	t, err := trace.Load("-", bytes.NewReader(text))
	return err == nil && slices.ContainsFunc(t.Events, func(e trace.Event) bool { return e.Op == line.Record }), err
}

func queries(out *peer.Output) float64 {
	return 1000 * float64(out.TimedCalls["event_query"]) / float64(out.Passes*out.EventsPerPass)
}

func beside(ours, pytorch, rmm float64) []float64 {
	return []float64{ours, pytorch, rmm, pytorch / ours, rmm / ours}
}

// timeWays returns the figures of wayColumns, and a plain run of cualloc and of PyTorch.
func (b *bench) timeWays(text []byte) (figures []float64, ours, theirs *peer.Output, err error) {
	programs := []peer.Program{b.pytorch.With("--time"), b.rmm.With("--time"), b.binding}
	for _, way := range otherWays {
		programs = append(programs, b.binding.With("--way", way))
	}
	runs, err := b.inTurn(text, "", programs...)
	if err != nil {
		return nil, nil, nil, err
	}
	plain := best(runs[2])
	figures = beside(plain, best(runs[0]), best(runs[1]))
	for _, way := range runs[3:] {
		figures = append(figures, best(way)/plain)
	}
	return figures, runs[2][0], runs[0][0], nil
}

// inTurn returns each program's runs. The programs take turns, so that a change in the
// machine's load falls on all of them.
func (b *bench) inTurn(text []byte, conf string, programs ...peer.Program) ([][]*peer.Output, error) {
	runs := make([][]*peer.Output, len(programs))
	for range b.rounds {
		for i, p := range programs {
			out, err := p.With("--passes", "3").Run(text, conf)
			if err != nil {
				return nil, err
			}
			runs[i] = append(runs[i], out)
		}
	}
	return runs, nil
}

func best(runs []*peer.Output) float64 {
	return slices.MinFunc(runs, func(a, b *peer.Output) int { return cmp.Compare(a.BestNs, b.BestNs) }).BestNs
}

func median(runs []*peer.Output) float64 {
	slices.SortFunc(runs, func(a, b *peer.Output) int { return cmp.Compare(a.NsPerEvent, b.NsPerEvent) })
	return runs[len(runs)/2].NsPerEvent
}

// timeInTurn returns each program's best time per event. For cualloc it times the binding.
func (b *bench) timeInTurn(text []byte, conf string, threads int, programs ...peer.Program) ([]float64, error) {
	timed := make([]peer.Program, len(programs))
	for i, p := range programs {
		if timed[i] = p.With("--time"); slices.Equal(p, b.cualloc) {
			timed[i] = b.binding
		}
		timed[i] = timed[i].With("--threads", strconv.Itoa(threads))
	}
	runs, err := b.inTurn(text, conf, timed...)
	ns := make([]float64, len(runs))
	for i := range runs {
		ns[i] = best(runs[i])
	}
	return ns, err
}
