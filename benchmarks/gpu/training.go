//go:build linux

package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// The names in pytorch/jobs.py. The first allocator gives the losses that the others must have.
var (
	trainers = []string{"PyTorch", "PyTorch, expandable", "cualloc", "cualloc, pages"}
	models   = []string{"transformer", "convnet", "pointnet"}
)

const kernelsSkipped = "the losses, since the mock skips PyTorch's kernels. " +
	"So nothing shows that training is right or that memory is not reused too early, only that each job completes"

// job is a line of pytorch/train.py.
type job struct {
	Job       string   `json:"job"`
	Allocator string   `json:"allocator"`
	PyTorch   string   `json:"pytorch"`
	Error     string   `json:"error,omitempty"`
	Losses    []string `json:"losses,omitempty"`
	FirstMs   float64  `json:"first_ms_per_step,omitempty"`
	Ms        float64  `json:"ms_per_step,omitempty"`
	Peak      int64    `json:"peak_reserved_bytes,omitempty"`

	// Of the search for the largest batch.
	Batch     int      `json:"batch,omitempty"`
	Refused   int      `json:"refused_batch,omitempty"`
	Limit     int64    `json:"limit_bytes,omitempty"`
	Unlimited []string `json:"losses_without_limit,omitempty"` // on PyTorch, with the same batch
}

// jobs holds the last line of each job on each allocator.
type jobs map[[2]string]*job

func (m *machine) train(ctx context.Context, o *outcome) jobs {
	if m.card.Mock {
		o.Unchecked = append(o.Unchecked, kernelsSkipped)
	}
	if err := m.shim.wait(ctx); err != nil {
		o.fail("compiling cualloc_torch: %v", err)
		return nil
	}
	end, _ := ctx.Deadline()
	size := "full"
	if m.short {
		size = "short"
	}
	lines, err := records[*job](ctx, m, m.script("train.py", o.Name,
		strconv.FormatInt(end.Add(-time.Second).Unix(), 10), strconv.FormatInt(m.card.TotalBytes, 10), size))
	if err != nil {
		o.fail("%v", err)
	}
	all := jobs{}
	for _, j := range lines {
		all[[2]string{j.Job, j.Allocator}] = j
	}
	return all
}

// row returns a job's result on each allocator, or nil where it failed.
func (all jobs) row(o *outcome, name string, allocators []string) []*job {
	row := make([]*job, len(allocators))
	for i, allocator := range allocators {
		j := all[[2]string{name, allocator}]
		if j == nil {
			o.fail("%s on %s: no result", name, allocator)
			continue
		}
		if o.Runs = append(o.Runs, j); j.Error != "" {
			o.fail("%s on %s: %s", name, allocator, j.Error)
			continue
		}
		row[i] = j
	}
	return row
}

func training(ctx context.Context, m *machine, o *outcome) {
	if all := m.train(ctx, o); len(all) > 0 {
		judgeLosses(all, m.card.Mock, o)
	}
}

func judgeLosses(all jobs, mock bool, o *outcome) {
	head := append([]string{"job"}, trainers...)
	losses := o.table("", head...)
	warm := o.table("Milliseconds a step, in the median round of shapes after the first.", head...)
	peak := o.table("Peak reserved GiB.", head...)
	for _, name := range append(slices.Clone(models), "graph", "nccl") {
		row := all.row(o, name, trainers)
		losses.add(name, cells(row, func(j *job) string {
			losses.caption = "Losses on PyTorch " + plain(j.PyTorch) + ", compared bit by bit at every step. " +
				"`graph` and `nccl` train the transformer in a captured graph, and with NCCL at one rank."
			if mock || row[0] == nil {
				return "unchecked"
			}
			if fault := compareLosses(j.Losses, row[0].Losses); fault != "" {
				o.fail("%s on %s: %s", name, j.Allocator, fault)
				return "FAIL"
			}
			if j == row[0] {
				return fmt.Sprintf("%.6s to %.6s", j.Losses[0], j.Losses[len(j.Losses)-1])
			}
			return "equal"
		})...)
		warm.add(name, cells(row, func(j *job) string { return fmt.Sprintf("%.2f", j.Ms) })...)
		peak.add(name, cells(row, func(j *job) string { return gib(j.Peak) })...)
	}
}

// compareLosses returns what is wrong, if anything. Losses that never change would be equal on any allocator.
func compareLosses(got, want []string) string {
	if len(got) != len(want) {
		return fmt.Sprintf("%d losses, and PyTorch has %d", len(got), len(want))
	}
	for i, text := range got {
		if loss, err := strconv.ParseFloat(text, 64); err != nil || math.IsNaN(loss) || math.IsInf(loss, 0) {
			return fmt.Sprintf("the loss of step %d is %s", i+1, text)
		}
		if text != want[i] {
			return fmt.Sprintf("the loss of step %d is %s, and PyTorch's is %s", i+1, text, want[i])
		}
	}
	if len(slices.Compact(slices.Clone(got))) < 2 {
		return "the loss never changes"
	}
	return ""
}

func batches(ctx context.Context, m *machine, o *outcome) {
	names := models
	if m.short {
		names = names[:1]
	}
	if all := m.train(ctx, o); len(all) > 0 {
		judgeBatches(all, names, m.card.Mock, o)
	}
}

func judgeBatches(all jobs, names []string, mock bool, o *outcome) {
	allocators := trainers[:3]
	t := o.table("The largest batch that completes two rounds of shapes under a memory fraction, by bisection, with a new process for each try. "+
		"*Losses* are those of cualloc's largest, beside PyTorch's with no limit; cuDNN changes its plans when memory is short.",
		slices.Concat([]string{"model"}, allocators, []string{"limit, GiB", "losses"})...)
	for _, name := range names {
		limit, losses := "", "unchecked"
		found := cells(all.row(o, name, allocators), func(j *job) string {
			limit = gib(j.Limit)
			switch {
			case j.Batch == 0:
				o.fail("%s on %s: no batch completes", name, j.Allocator)
			case j.Peak > j.Limit:
				o.fail("%s on %s: %d bytes were reserved under a limit of %d", name, j.Allocator, j.Peak, j.Limit)
			case j.Refused != j.Batch+1:
				o.fail("%s on %s: a batch of %d completes, and the next was not refused", name, j.Allocator, j.Batch)
			case j.Unlimited != nil && !mock:
				losses = "equal"
				if fault := compareLosses(j.Losses, j.Unlimited); fault != "" {
					o.fail("%s on %s: %s", name, j.Allocator, fault)
					losses = "FAIL"
				}
			}
			return strconv.Itoa(j.Batch)
		})
		t.add(name, append(found, limit, losses)...)
	}
}
