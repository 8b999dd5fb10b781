// Package tensor is float32 tensors with automatic differentiation, in the memory of
// an allocator. It has what the examples need and is no framework.
//
// On a GPU it launches embedded kernels, so it needs only the driver. On a simulated
// device the same program runs Go code on the device's bytes.
//
//	root, err := tensor.New(a, allocator.Stream{})
//	defer root.Close()
//	w := root.Normal(random, 0.1, 784, 10).RequireGrad()
//
//	step := root.Scope("step")
//	defer step.Close()
//	loss := step.CrossEntropy(step.MatMul(images, w), labels)
//	err = loss.Backward()
//
// # Errors
//
// An operation that fails returns a tensor that carries the error, and so does every
// operation on that tensor. So write a whole expression and check once, at Backward,
// Item, Floats or Err. Wrong shapes, freed tensors and lack of memory are all such
// errors. After one, closing the step's scope returns its memory.
//
// # Lifetimes
//
// An operation is a method of the [Scope] that owns its result. A tensor ends when its
// scope closes, when it is freed, or when Backward consumes it. Those of the root scope
// also end when they become unreachable: the allocator runs the Go collector before it
// runs out of memory.
//
// Views share storage, and the graph keeps what Backward will need, so storage is freed
// with its last user. A result that is kept therefore keeps its whole graph: use
// [Scope.Detach] or [Scope.NoGrad] where no gradient is wanted. The storage of a
// [Scope.View] stays the caller's to free.
//
// A CUDA graph that captured operations keeps their memory until it is destroyed, or the root closes.
//
// # Your own operations
//
// [Scope.Apply] runs an [Operation], whose result and gradient you compute from other
// operations or with your own kernels.
//
// # Other libraries
//
// [Tensor.Lend] and [Scope.Borrow] share memory without a copy. Package dlpack is built on them.
//
// # Checkpoints
//
// [Save] and [OpenCheckpoint] keep tensors and an optimizer's state in a safetensors file.
//
// # Invariants
//
//   - A storage counts the live tensors on it, saved ones included, and a node of the
//     graph counts its tensor and the nodes that use it. Each is freed at zero.
//   - All work of a root scope is queued on its one stream, so freeing never waits.
//   - Results do not depend on where the allocator puts anything.
//
// A root scope, with all its scopes and tensors, is for one goroutine at a time.
package tensor
