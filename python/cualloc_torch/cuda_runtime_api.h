// Stands in for CUDA's header, so that the shim compiles with no toolkit. It has what c10's headers and the shim use.
// Type names are part of c10's symbols, and must be CUDA's own. The functions come from the runtime that PyTorch has loaded.
#pragma once

#include <stddef.h>

enum cudaError : int { cudaSuccess = 0, cudaErrorNotReady = 600 };
enum cudaMemcpyKind : int { cudaMemcpyDeviceToDevice = 3 };
enum cudaStreamCaptureMode : int { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus : int { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive, cudaStreamCaptureStatusInvalidated };

using cudaError_t = cudaError;
using cudaStream_t = struct CUstream_st *;
struct cudaIpcMemHandle_t {
  char reserved[64];
};

#pragma GCC visibility push(default)
extern "C" {
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest);
const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *base);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size, cudaStream_t stream);
cudaError_t cudaMemGetInfo(size_t *free, size_t *total);
// Only c10's inline functions name this one, and the shim calls none of those. Its real arguments differ by release.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, ...);
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode);
}
#pragma GCC visibility pop
