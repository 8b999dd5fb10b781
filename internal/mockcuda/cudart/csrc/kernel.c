// The kernels that cannot run, and what an engine asks before it launches one.
#include <stdatomic.h>

#include "runtime.h"

static atomic_long skipped_kernels;

long mockRuntimeSkippedKernels(void) { return skipped_kernels; }

int mockRuntimeSkipKernel(void) {
  skipped_kernels++;
  return 0;
}

cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t) { return mockRuntimeSkipKernel(); }

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *, const void *, void **) { return mockRuntimeSkipKernel(); }

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *) {
  *out = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 80, .binaryVersion = 80};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *, int, size_t, unsigned) {
  *out = 2;
  return cudaSuccess;
}
