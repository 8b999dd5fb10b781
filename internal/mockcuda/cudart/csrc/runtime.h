// A stand-in for libcudart.so.12 over the mock driver. See ../doc.go.
//
// Handles are the driver's, and so are the numbers of the errors that can occur.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>

// TRY returns a failure from the calling function, and keeps it for cudaGetLastError.
#define TRY(call)                          \
  do {                                     \
    int result_ = (call);                  \
    if (result_) return failed(result_);   \
  } while (0)

// FORWARD is the whole body of a function that is one call of the driver.
#define FORWARD(call) \
  TRY(enter());       \
  TRY(call);          \
  return cudaSuccess

// Exported for tests.
long mockRuntimeMallocs(void);
long mockRuntimeMallocBytes(void);
long mockRuntimeSkippedKernels(void);

// Exported for the other libraries. It counts a kernel that cannot run, and returns 0.
int mockRuntimeSkipKernel(void);

// From the mock driver.
bool mockIsPage(const void *address);
CUresult mockCaptureId(CUstream stream, unsigned long long *out);
CUresult mockMemoryAt(const void *address, size_t size, CUmemorytype *type, CUdevice *device);

#pragma GCC visibility push(hidden)
cudaError_t failed(int result);
CUresult enter(void);  // makes a primary context current if the thread has none
CUresult primary_context(int device, CUcontext *out);
#pragma GCC visibility pop
