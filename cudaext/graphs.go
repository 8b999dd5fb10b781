package cudaext

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/cualloc/cualloc/internal/seal"
)

// Graph is a raw handle of an executable graph (CUgraphExec).
type Graph uintptr

// Graphs records work once, to launch it many times.
//
// While a capture is open, the driver refuses the calls that a graph could not
// repeat: allocating, mapping, freeing, waiting, and querying events. It does so for
// every device, on the capturing thread or, in CUDA's global mode, on all threads.
// Each such call also ruins the capture.
// Relaxed lifts that ban, except for waiting for the whole context (which the
// Free methods do) or for a capturing stream, and for observing an event that
// was recorded in a capture.
type Graphs interface {
	seal.Sealed

	// Capture runs f on a locked thread and returns the work that f queued on s
	// as a graph, without running it. s may not be the legacy stream. Another
	// stream joins the capture by waiting for an event recorded in it, and s must
	// wait for that stream in turn before f returns. The capture is in
	// thread-local mode, so that it does not bind other devices' allocators, but a
	// wait for the whole context ruins it from any thread. It always ends, also
	// if f fails or panics.
	Capture(s Stream, f func() error) (Graph, error)
	// Launch queues the work of g on s. It uses the addresses that were
	// captured, whatever is at them now.
	Launch(g Graph, s Stream) error
	// Destroy does not wait: launches already queued still run.
	Destroy(g Graph) error
	// Relaxed runs f on a locked thread in relaxed capture mode, and restores
	// the mode. Goroutines that f starts are not relaxed.
	Relaxed(f func() error) error
	// IsCapturing reports whether s is part of an open capture, even a ruined one.
	IsCapturing(s Stream) (bool, error)
}

// gpuGraphs is the Graphs of a gpu.
type gpuGraphs struct {
	seal.Seal
	device *gpu
	mode   uintptr // of its captures
}

// graphTemplate is a CUgraph, which must be instantiated to be launched.
type graphTemplate uintptr

func (d *gpu) Graphs() (Graphs, error) { return d.graphs(captureModeThread) }

// GlobalGraphs lets the conformance checks capture as other libraries do.
func (g gpuInner) GlobalGraphs() (Graphs, error) { return g.device.graphs(captureModeGlobal) }

func (d *gpu) graphs(mode uintptr) (Graphs, error) {
	if err := needSymbols("capturing graphs", cuStreamBeginCapture, cuStreamEndCapture, cuStreamIsCapturing,
		cuThreadExchangeStreamCaptureMode, cuGraphInstantiate, cuGraphDestroy, cuGraphLaunch, cuGraphExecDestroy); err != nil {
		return nil, err
	}
	return gpuGraphs{device: d, mode: mode}, nil
}

func (g gpuGraphs) Capture(s Stream, f func() error) (graph Graph, err error) {
	if f == nil {
		return 0, errNoFunction
	}
	err = g.device.within(func() error {
		template, err := g.record(s, f)
		if err != nil {
			return err
		}
		defer g.device.destroyTemplates(template)
		// Relaxed, so as not to ruin a capture on another thread.
		return relaxed(func() error {
			return cuGraphInstantiate.call(uintptr(unsafe.Pointer(&graph)), uintptr(template), 0)
		})
	})
	if err != nil {
		return 0, err
	}
	return graph, nil
}

// record goes past the device's methods, so that the capture ends even if f
// closes the device. The thread is locked, with the context current.
func (g gpuGraphs) record(s Stream, f func() error) (template graphTemplate, err error) {
	if err := cuStreamBeginCapture.call(uintptr(s), g.mode); err != nil {
		return 0, err
	}
	returned := false
	defer func() {
		// f may have made another context current.
		pushed := cuCtxPushCurrent.call(uintptr(g.device.context)) == nil
		err = errors.Join(err, cuStreamEndCapture.call(uintptr(s), uintptr(unsafe.Pointer(&template))))
		if (err != nil || !returned) && template != 0 {
			g.device.destroyTemplates(template)
		}
		if pushed {
			var popped Context
			_ = cuCtxPopCurrent.call(uintptr(unsafe.Pointer(&popped))) // see leave
		}
	}()
	err = f()
	returned = true
	return 0, err
}

// destroyTemplates keeps those that the driver refuses for its next call. It reports
// nothing, since its caller has a graph or a better error to return. It needs a locked thread.
func (d *gpu) destroyTemplates(templates ...graphTemplate) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.templates = slices.DeleteFunc(append(d.templates, templates...), func(template graphTemplate) bool {
		return relaxed(func() error { return cuGraphDestroy.call(uintptr(template)) }) == nil
	})
}

func (g gpuGraphs) Launch(graph Graph, s Stream) error {
	return g.device.run(cuGraphLaunch, uintptr(graph), uintptr(s))
}

func (g gpuGraphs) Destroy(graph Graph) error {
	return g.Relaxed(func() error { return cuGraphExecDestroy.call(uintptr(graph)) })
}

func (g gpuGraphs) Relaxed(f func() error) error {
	if f == nil {
		return errNoFunction
	}
	return g.device.within(func() error { return relaxed(f) })
}

// relaxed needs a locked thread. Like leave, it does not report a failure to
// restore, which would make the caller lose what f allocated.
func relaxed(f func() error) error {
	mode := int32(captureModeRelaxed)
	if err := cuThreadExchangeStreamCaptureMode.call(uintptr(unsafe.Pointer(&mode))); err != nil {
		return err
	}
	defer func() { _ = cuThreadExchangeStreamCaptureMode.call(uintptr(unsafe.Pointer(&mode))) }()
	return f()
}

func (g gpuGraphs) IsCapturing(s Stream) (bool, error) {
	var status int32
	err := g.device.call(cuStreamIsCapturing, uintptr(s), uintptr(unsafe.Pointer(&status)))
	return err == nil && status != captureStatusNone, err
}
