//go:build cgo && linux

package capi

import (
	"errors"
	"strings"

	"github.com/cualloc/cualloc/allocator"
)

// pythonWords pairs each phrase of a diagnosis that speaks of the Go API with what a PyTorch user can do.
var pythonWords = []string{
	"(labels, or the setting record_stacks, would name them)",
	"(CUALLOC_CONF=record_stacks:all, or torch.cuda.memory._record_memory_history(), names the Python lines of tensors made afterwards)",
	"call the pressure callbacks", "run Python's collector and empty the pools",
	"EmptyCache", "torch.cuda.empty_cache()",
	"Close the pool of a graph", "Delete a graph",
	"until their pools are closed", "until those are destroyed",
	"only a plain Alloc overflows, outside pools and captures", "nothing overflows in pools and captures",
	"Free some buffers", "Delete some tensors",
	"buffers", "tensors",
	"buffer", "tensor",
}

var inPythonWords = strings.NewReplacer(pythonWords...)

// textOf returns the text of a failure, for the language that the program is in.
func textOf(err error) string {
	oom, ok := errors.AsType[*allocator.OOMError](err)
	if !ok || !pytorch.started.Load() {
		return err.Error()
	}
	text := inPythonWords.Replace(err.Error())
	if oom.Fix != "" {
		text += "\nAdvice:    Settings go in the variable CUALLOC_CONF, which os.environ may set before CUDA's first use."
	}
	return text
}
