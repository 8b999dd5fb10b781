//go:build cgo && linux

package capi

import (
	"errors"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/allocator"
)

// pythonWords pairs each phrase of a diagnosis that speaks of the Go API with what a PyTorch user can do.
var pythonWords = []string{
	"(labels, or the setting record_stacks, would name them)",
	"(CUALLOC_CONF=record_stacks:all, or torch.cuda.memory._record_memory_history(), names the Python lines of tensors made afterwards)",
	"call the pressure callbacks", "run Python's collector and empty the pools",
	"or to allocator.WithConf in its code", "or in os.environ before CUDA's first use",
	"EmptyCache", "torch.cuda.empty_cache()",
	"Close the pool of a graph", "Delete a graph",
	"until their pools are closed", "until those are destroyed",
	"only a plain Alloc overflows, outside pools and captures", "nothing overflows in pools and captures",
	"Allocate from the pool that has the idle memory, free the", "Delete the",
	"Free some buffers", "Delete some tensors",
	"buffers", "tensors",
	"buffer", "tensor",
}

// inPythonWords leaves alone the names of the program's files and of other processes.
func inPythonWords(text string) string {
	var out strings.Builder
	words := strings.NewReplacer(pythonWords...)
	for line := range strings.Lines(text) {
		names := len(line)
		if i := strings.Index(line, ": "); i >= 0 && (strings.HasPrefix(line, "  ") || strings.HasPrefix(line, "Others:")) {
			names = i
		}
		out.WriteString(words.Replace(line[:names]) + line[names:])
	}
	return out.String()
}

// textOf returns the text of a failure, for the language that the program is in.
func textOf(err error) string {
	oom, ok := errors.AsType[*allocator.OOMError](err)
	if !ok || !pytorch.started.Load() {
		return err.Error()
	}
	shown := *oom
	shown.Holders, shown.Pins = withoutSites(oom.Holders), withoutSites(oom.Pins)
	return inPythonWords(shown.Error())
}

// withoutSites leaves the labels, which are the lines of Python. Each site is a line of this package.
func withoutSites(list []allocator.Holder) []allocator.Holder {
	list = slices.Clone(list)
	for i := range list {
		if list[i].Label != "" {
			list[i].Site = ""
		}
	}
	return list
}
