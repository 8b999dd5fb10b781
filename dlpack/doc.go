// Package dlpack passes device memory to and from other libraries without a copy, as DLPack
// tensors. It needs cgo and Linux, and is empty without them.
//
//	m, err := dlpack.ExportTensor(t, dlpack.Versioned, consumerStream)
//	consume(m.Ptr) // which calls the deleter when it is done
//
//	x, err := dlpack.Import(scope, dlpack.Managed{Ptr: produce(), Form: dlpack.Versioned})
//
// In Python, m.Ptr travels in a capsule named "dltensor", or "dltensor_versioned".
//
// # Design
//
// An export is one block of C memory: the struct, its shape and its strides. A table maps its
// address to what the deleter must release, so C holds no Go pointer.
//
// # Invariants
//
//   - An export's memory is released once, by its deleter, which may run on any thread and after
//     the allocator has closed. In the child of a fork it does nothing.
//   - An import's deleter is called once, after the work on it has completed and the graphs that
//     captured any are gone.
//   - A call that fails leaves the buffer, tensor or struct with its caller.
package dlpack
