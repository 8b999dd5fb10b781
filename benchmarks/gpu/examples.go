//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

var heldOutLoss = regexp.MustCompile(`Held-out loss: (\d+\.\d+) nats a character; a bigram model has (\d+\.\d+)`)

type exampleRun struct {
	Name    string  `json:"name"`
	Output  string  `json:"output"`
	Seconds float64 `json:"seconds"`
}

func examples(ctx context.Context, m *machine, o *outcome) {
	t := o.table("Each also fails if it leaks.", "example", "result", "seconds")
	device := "cuda:0"
	if m.card.Mock {
		device = "sim"
		o.Unchecked = append(o.Unchecked, "the examples' CUDA kernels, which take minutes on the mock. They ran on the simulator")
	}
	example := func(name, conf, program string, args []string, judge func(output string) (string, bool)) {
		ctx, cancel := halfOf(ctx)
		defer cancel()
		start := time.Now()
		output, err := m.run(ctx, command{args: append([]string{m.program(program), "--device", device}, args...), conf: conf})
		run := exampleRun{name, output, time.Since(start).Seconds()}
		o.Runs = append(o.Runs, run)
		result, ok := judge(output)
		if err != nil {
			result, ok = err.Error(), false
		}
		if !ok {
			o.fail("%s: %s", name, result)
		}
		t.add(name, result, fmt.Sprintf("%.1f", run.Seconds))
	}

	var trainArgs, serveArgs []string
	if m.short {
		model := filepath.Join(m.scratch, "model.safetensors")
		trainArgs, serveArgs = []string{"--steps", "2", "--save", model}, []string{model}
		o.Unchecked = append(o.Unchecked, "whether train learns, which takes more steps")
	}
	var firstLoss string
	trained := func(output string) (string, bool) { return judgeTraining(output, &firstLoss, !m.short) }
	example("train", "", "train", trainArgs, trained)
	example("train, with pages", peer.Expandable, "train", trainArgs, trained)
	example("serve", "", "serve", serveArgs, judgeServing)
}

// judgeTraining wants the loss that first holds, unless that is empty.
func judgeTraining(output string, first *string, mustLearn bool) (result string, ok bool) {
	match := heldOutLoss.FindStringSubmatch(output)
	if match == nil {
		return "no held-out loss", false
	}
	if *first == "" {
		*first = match[1]
	}
	loss, _ := strconv.ParseFloat(match[1], 64)
	bigram, _ := strconv.ParseFloat(match[2], 64)
	result = "a held-out loss of " + match[1]
	switch {
	case match[1] != *first:
		return result + ", and " + *first + " before", false
	case mustLearn && loss >= bigram:
		return result + ", no better than a bigram model", false
	}
	return result, true
}

// judgeServing relies on serve, which fails by itself if the texts differ.
func judgeServing(output string) (result string, ok bool) {
	if strings.Contains(output, "  out of memory\n") || !strings.Contains(output, "Nothing leaked.") {
		return "it did not compare each kind of cache", false
	}
	return "the same texts with each kind of cache", true
}
