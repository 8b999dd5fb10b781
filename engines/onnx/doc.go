// Package onnx runs ONNX Runtime's CUDA provider on memory from cualloc, for programs that use
// github.com/yalue/onnxruntime_go. It needs Linux and cgo, and is tested with ONNX Runtime 1.26.
//
//	session, err := onnx.NewSession(a, onnx.Config{
//		Path:    "encoder.onnx",
//		Inputs:  []string{"x"},
//		Outputs: []string{"y"},
//		Scope:   a.Scope("encoder"),
//	})
//	defer session.Destroy()
//	err = session.Run(inputs, outputs)
//
// # Design
//
// The engine's environment holds one allocator for each device, and a session keeps the one that
// was there when it was made. So [NewSession] registers an allocator of the session's own, makes
// the session, and takes the allocator out again. Every later call then names its session, on
// whichever thread the engine makes it.
//
//   - The provider is given the session's stream, and a request on any other fails.
//   - A request that names no stream, such as for weights, is filled on the legacy stream. It
//     gets memory from that stream's cache, which no queued work still uses.
//   - The engine does not check for NULL, so a failure is a C++ exception. It is thrown after Go
//     has returned, and carries a number by which the failed call finds its own cause.
//   - Handles of cuBLAS and cuDNN, and pinned memory, come from the driver. If it has no room for
//     them, the call is repeated after emptying the cache.
//   - No panic reaches the engine.
//
// # Waiting
//
// The engine does not say what a run will need, and runs that waited with half of their buffers
// could wait for each other for ever. So [Session.RunContext] never waits inside the engine. It makes
// an attempt, which fails at the first request that finds no room. It then waits, holding nothing, for
// all the sizes that it had and wanted, and the next attempt starts with those. Each attempt thus
// gets further, until the run's peak is known.
//
// A run waits rather than overflow to the host. In the engine's parallel mode the work is on the
// engine's own threads. A session's waiting runs then take turns, their buffers name no line of the
// caller's, and one that is short of room beside another run may count a failure before it waits.
package onnx
