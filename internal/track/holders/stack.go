package holders

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
)

// Sample decides whether to record the stack of a buffer, when about one is wanted
// for every interval bytes. It returns how many buffers this one stands for, or 0.
// Buffers of at least interval bytes are always recorded.
func Sample(size, interval int64) (weight int64) {
	if size >= interval {
		return 1
	}
	if weight = interval / size; rand.Int64N(weight) != 0 {
		return 0
	}
	return weight
}

// Our own frames say nothing of who asked.
var libraries = []string{"allocator.", "allocator/pinned.", "cudaext/gorgonia.", "internal/core/", "tensor."}

// An engine calls back into one of hooks. Between that and the program's call of the engine lie cgo,
// the engine's binding and Device.Do.
var (
	hooks   = []string{"engines/onnx.", "capi."}
	between = []string{"runtime.", "_cgoexp_", "github.com/yalue/onnxruntime_go.", module + "cudaext."}
)

const module = "github.com/cualloc/cualloc/"

// within reports whether the function of a frame has one of the prefixes after root, and is no test.
func within(frame runtime.Frame, root string, prefixes []string) bool {
	name, ok := strings.CutPrefix(frame.Function, root)
	return ok && !strings.HasSuffix(frame.File, "_test.go") &&
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Frames returns a stack from the first frame outside this library upwards.
func Frames(stack []uintptr) (frames []runtime.Frame) {
	if len(stack) == 0 {
		return nil
	}
	for all, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = all.Next()
		frames = append(frames, frame)
	}
	return frames[caller(frames):]
}

// caller returns the index of the frame that asked. On an engine's own thread the program has no
// frame, and the engine's entry into Go stands for it.
func caller(frames []runtime.Frame) int {
	entry := -1
	for i, frame := range frames {
		switch {
		case within(frame, module, hooks):
			entry = i
		case within(frame, module, libraries), entry >= 0 && within(frame, "", between):
		default:
			return i
		}
	}
	if entry >= 0 {
		return entry
	}
	return len(frames) - 1
}

func siteOf(stack []uintptr) string {
	frame := Frames(stack)[0]
	return fmt.Sprintf("%s:%d (%s)", frame.File, frame.Line, frame.Function[strings.LastIndex(frame.Function, "/")+1:])
}
