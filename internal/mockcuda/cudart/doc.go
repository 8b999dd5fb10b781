// Package cudart builds stand-ins for the CUDA runtime and NVIDIA's other libraries, so that
// the CUDA builds of PyTorch and ONNX Runtime run on the mock driver of package mockcuda.
//
//   - libcudart, in csrc, forwards devices, memory, copies, streams, events and graphs to the
//     driver. Work stays as lazy as it is there, except for copies of pageable memory, host
//     functions and exported events. Between devices, only copies of pages need peer access.
//   - cublasSgemm is a loop on the host, so products of float32 matrices give real numbers.
//     In a capture it is skipped.
//   - cuDNN offers one engine, which needs a workspace. CUPTI records nothing.
//   - NCCL has one rank, and its collectives are copies.
//   - An engine's own kernels cannot run. A launch is counted and skipped, as are the other
//     computations of cuBLAS and cuDNN. So a test of values keeps to copies and products.
//   - Every other function that the engine imports is generated. Those that register kernels
//     or set up handles succeed; the rest print their name and abort.
//
// libcudart.so.12 exports three counters for the process, which Go tests read with [Counters] and
// [MallocBytes]:
//
//	long mockRuntimeMallocs(void);        // calls of cudaMalloc
//	long mockRuntimeMallocBytes(void);    // what they asked for
//	long mockRuntimeSkippedKernels(void);
package cudart
