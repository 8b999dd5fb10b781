//go:build cgo && linux

package capi

// #cgo LDFLAGS: -ldl
// #include "internal.h"
import "C"

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

// report makes err, if there is one, the failure of the call from C. A goroutine that C
// called stays on the caller's thread.
func report(err error) {
	if err != nil {
		C.cualloc_fail(statusOf(err), C.CString(textOf(err)))
	}
}

func statusOf(err error) C.int {
	switch {
	case errors.Is(err, cudaext.ErrOutOfMemory):
		return C.CUALLOC_OUT_OF_MEMORY
	case errors.Is(err, allocator.ErrNotLive):
		return C.CUALLOC_BAD_POINTER
	case errors.Is(err, allocator.ErrCapture):
		return C.CUALLOC_CAPTURING
	}
	return C.CUALLOC_FAILED
}

// contain is deferred by every exported function. A pressure callback or a logger may panic.
func contain() {
	if p := recover(); p != nil {
		report(fmt.Errorf("cualloc: panic: %v", p))
	}
}

// mostWarnings keeps a faulty loop from flooding the log.
const mostWarnings = 20

var warnings atomic.Int64

// reportAndLog is report for the functions that return nothing, whose status few callers read.
func reportAndLog(function string, err error) {
	if err == nil {
		return
	}
	report(err)
	if n := warnings.Add(1); n <= mostWarnings {
		slog.Warn("cualloc: a call from C failed", "function", function, "error", err, "warnings_left", mostWarnings-n)
	}
}
