// Package kernels computes on device memory. Every operation exists twice: as a
// CUDA kernel in cuda/, whose PTX is embedded, and as a Go twin for the
// simulator. A [Runner]'s method checks its sizes and describes one launch, with
// both the kernel's arguments and the twin, so the two cannot be given
// different work.
//
// Numbers are float32 and indices int32. Sizes and strides count elements.
// Pointers need only be aligned to 4 bytes, and data is contiguous unless an
// [Operand] describes it. Outputs must not overlap inputs, except where a method
// says so. Methods queue their work and do not wait.
//
// Sums are kept in float64, except in MatMul, Stencil, Convolve,
// ConvolveInputGrad and MaxPoolGrad. A reduction to one result runs on one
// block.
//
// Invariants:
//   - On one device, results depend on the values and shapes alone: not on
//     addresses, timing or what the output held. No kernel uses atomics. A kernel
//     and its twin agree to rounding, not to the bit.
//   - An index out of range touches no memory. It gives NaN where there is an
//     output to put it in.
package kernels
