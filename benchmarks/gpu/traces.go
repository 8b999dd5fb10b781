//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

// contender is an allocator that traces are timed on.
type contender struct {
	name, conf string
	way        string // of benchmarks/paths, or empty for PyTorch
}

var (
	ourDefault = contender{"cualloc", "", "plain"}
	pytorch    = contender{"PyTorch", "", ""}
	driverPool = contender{"cuMemAllocAsync", "", "driver"}
	contenders = []contender{
		ourDefault,
		{"cualloc, created stream", "", "stream"},
		{"cualloc, segments", "expandable_segments:False", "plain"},
		{"cualloc, pages", peer.Expandable, "plain"},
		pytorch,
		{"PyTorch, expandable", peer.Expandable, ""},
		driverPool,
	}
)

// laps is what both timers print.
type laps struct {
	Trace     string  `json:"trace"`
	Allocator string  `json:"allocator"`
	Threads   int     `json:"threads"`
	FirstLap  float64 `json:"first_lap_ms"`
	Peak      int64   `json:"peak_reserved_bytes_timed"`
	Median    float64 `json:"ns_per_event"`
	Best      float64 `json:"ns_per_event_min"`
}

func traces(ctx context.Context, m *machine, o *outcome) {
	names := []string{"results-copied-out", "gpt2-train", "prefetch-streams", "bidaf", "resnet50", "llm-decode", "host-waits-each-time"}
	if m.short {
		names = names[:1]
	}
	head := headings("trace", contenders)
	warm := o.table("Warm: nanoseconds an event in the best pass. No kernels run, so events complete at once. "+
		"The driver's pool is set to keep its memory.", head...)
	cold := o.table("Cold: milliseconds for the first lap, from an empty cache.", head...)
	peak := o.table("Peak reserved GiB, over all laps.", head...)
	for _, name := range names {
		runs := m.timeTrace(ctx, o, workload{name, 1, math.MaxInt}, 1, contenders)
		warm.add(name, cells(runs, func(r *laps) string { return fmt.Sprintf("%.0f", r.Best) })...)
		cold.add(name, cells(runs, func(r *laps) string { return fmt.Sprintf("%.0f", r.FirstLap) })...)
		peak.add(name, cells(runs, func(r *laps) string { return gib(r.Peak) })...)
	}
}

func goroutines(ctx context.Context, m *machine, o *outcome) {
	played := workload{"resnet50", 64, 10} // so that 16 copies fit a small card, and end soon on a contended lock
	counts, chosen := []int{1, 2, 4, 8, 16}, []contender{ourDefault, pytorch, driverPool}
	if m.short {
		counts = []int{2}
	}
	t := o.table(fmt.Sprintf("Wall nanoseconds an event in the median pass. Each goroutine or thread plays the start of `%s` on its own "+
		"streams, with sizes divided by %d.", played.name, played.divisor), headings("goroutines", chosen)...)
	for _, n := range counts {
		runs := m.timeTrace(ctx, o, played, n, chosen)
		t.add(strconv.Itoa(n), cells(runs, func(r *laps) string { return fmt.Sprintf("%.0f", r.Median) })...)
	}
}

func headings(first string, chosen []contender) []string {
	all := []string{first}
	for _, c := range chosen {
		all = append(all, c.name)
	}
	return all
}

// cells leaves those of failed runs empty.
func cells[T any](runs []*T, cell func(*T) string) []string {
	all := make([]string, len(runs))
	for i, r := range runs {
		if r != nil {
			all[i] = cell(r)
		}
	}
	return all
}

// timeTrace returns a run for each contender, or nil where it failed.
func (m *machine) timeTrace(ctx context.Context, o *outcome, w workload, threads int, chosen []contender) []*laps {
	if m.short {
		w.steps = 1
	}
	name := w.name
	runs := make([]*laps, len(chosen))
	text, err := w.read(m.path("traces"))
	if err != nil {
		o.fail("%v", err)
		return runs
	}
	for i, c := range chosen {
		r, err := m.timeOn(ctx, c, text, threads)
		if errors.Is(err, errNotStarted) {
			o.fail("%s x %d, from %s on: %v", name, threads, c.name, err)
			break
		} else if err != nil {
			o.fail("%s x %d on %s: %v", name, threads, c.name, err)
			continue
		}
		r.Trace, r.Allocator, r.Threads = name, c.name, threads
		runs[i], o.Runs = r, append(o.Runs, r)
	}
	return runs
}

var errNotStarted = errors.New("no time was left")

func (m *machine) timeOn(ctx context.Context, c contender, text string, threads int) (*laps, error) {
	if ctx.Err() != nil {
		return nil, errNotStarted
	}
	passes, events := "7", strconv.Itoa(200_000/threads)
	if m.short {
		passes, events = "1", "1"
	}
	args := []string{m.program("paths"), "-gpu", "-way", c.way, "-threads", strconv.Itoa(threads), "-passes", passes, "-events", events, "-"}
	if c.way == "" {
		if err := m.timer.wait(ctx); err != nil {
			return nil, fmt.Errorf("compiling the timer: %w", err)
		}
		args = []string{m.program("laps"), strconv.Itoa(threads), passes, events}
	}
	ctx, cancel := halfOf(ctx)
	defer cancel()
	runs, err := records[*laps](ctx, m, command{args, c.conf, text})
	if err != nil {
		return nil, err
	}
	return runs[0], nil
}

// workload is the first steps of a trace, with its sizes divided.
type workload struct {
	name    string
	divisor int64
	steps   int
}

func (w workload) read(folder string) (string, error) {
	path := filepath.Join(folder, w.name+".trace.gz")
	data, err := gunzip(path)
	if err != nil {
		return "", err
	}
	var b strings.Builder
	for line := range strings.Lines(string(data)) {
		if f := strings.Fields(line); len(f) == 4 && f[0] == "a" {
			size, err := strconv.ParseInt(f[2], 10, 64)
			if err != nil {
				return "", fmt.Errorf("%s: %w", path, err)
			}
			line = fmt.Sprintf("a %s %d %s\n", f[1], (size+w.divisor-1)/w.divisor, f[3])
		}
		b.WriteString(line)
		if line == "s\n" {
			w.steps--
		}
		if w.steps == 0 {
			break
		}
	}
	return b.String(), nil
}
