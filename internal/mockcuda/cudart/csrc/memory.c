// Memory, copies and fills.
#include <stdatomic.h>

#include "runtime.h"

static atomic_long mallocs, malloc_bytes;

long mockRuntimeMallocs(void) { return mallocs; }

long mockRuntimeMallocBytes(void) { return malloc_bytes; }

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) { FORWARD(cuMemGetInfo(free_bytes, total)); }

cudaError_t cudaMalloc(void **out, size_t size) {
  mallocs++;
  malloc_bytes += size;
  *out = NULL;
  FORWARD(size ? cuMemAlloc((CUdeviceptr *)out, size) : CUDA_SUCCESS);
}

// Both frees wait for the device, and engines rely on that.

static cudaError_t free_on_this_device(void *address) {
  if (address) TRY(cudaDeviceSynchronize());
  FORWARD(address ? cuMemFree((CUdeviceptr)address) : CUDA_SUCCESS);
}

// PyTorch empties the caches of all devices from whichever is current.
cudaError_t cudaFree(void *address) {
  CUmemorytype type;
  int current, owner;
  cudaGetDevice(&current);
  if (!address || mockMemoryAt(address, 0, &type, &owner) != CUDA_SUCCESS || type != CU_MEMORYTYPE_DEVICE || owner == current)
    return free_on_this_device(address);
  TRY(cudaSetDevice(owner));
  cudaError_t result = free_on_this_device(address);
  TRY(cudaSetDevice(current));
  return result;
}

cudaError_t cudaFreeHost(void *address) {
  if (address) TRY(cudaDeviceSynchronize());
  FORWARD(address ? cuMemFreeHost(address) : CUDA_SUCCESS);
}

cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags) {
  *out = NULL;
  FORWARD(size ? cuMemHostAlloc(out, size, flags) : CUDA_SUCCESS);
}

cudaError_t cudaMallocHost(void **out, size_t size) { return cudaHostAlloc(out, size, 0); }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *address) {
  CUmemorytype type;
  TRY(enter());
  *out = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
  if (mockMemoryAt(address, 0, &type, &out->device) != CUDA_SUCCESS) return cudaSuccess;
  out->type = type == CU_MEMORYTYPE_HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  out->devicePointer = (void *)address;
  out->hostPointer = type == CU_MEMORYTYPE_HOST ? (void *)address : NULL;
  return cudaSuccess;
}

static bool is_pageable(const void *address) {
  CUmemorytype type;
  CUdevice device;
  return mockMemoryAt(address, 0, &type, &device) != CUDA_SUCCESS;
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dst_device, const void *src, int src_device, size_t size,
                                cudaStream_t stream) {
  CUcontext to, from;
  TRY(primary_context(dst_device, &to));
  TRY(primary_context(src_device, &from));
  FORWARD(cuMemcpyPeerAsync((CUdeviceptr)dst, to, (CUdeviceptr)src, from, size, stream));
}

// Between devices, only pages need peer access. PyTorch relies on that for cudaMalloc's memory.
static cudaError_t copy_on_devices(void *dst, const void *src, size_t size, cudaStream_t stream) {
  struct cudaPointerAttributes to, from;
  TRY(cudaPointerGetAttributes(&to, dst));
  TRY(cudaPointerGetAttributes(&from, src));
  bool across = to.type == cudaMemoryTypeDevice && from.type == cudaMemoryTypeDevice && to.device != from.device;
  if (across && !mockIsPage(dst) && !mockIsPage(src))
    return cudaMemcpyPeerAsync(dst, to.device, src, from.device, size, stream);
  FORWARD(cuMemcpyDtoDAsync((CUdeviceptr)dst, (CUdeviceptr)src, size, stream));
}

// The real call is done with pageable memory when it returns, so this one waits then.
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
  TRY(enter());
  if (size == 0) return cudaSuccess;
  bool to_pageable = is_pageable(dst), from_pageable = is_pageable(src);
  if (kind == cudaMemcpyDefault)
    kind = to_pageable ? cudaMemcpyDeviceToHost : from_pageable ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToDevice;
  switch (kind) {
    case cudaMemcpyHostToDevice: TRY(cuMemcpyHtoDAsync((CUdeviceptr)dst, src, size, stream)); break;
    case cudaMemcpyDeviceToHost: TRY(cuMemcpyDtoHAsync(dst, (CUdeviceptr)src, size, stream)); break;
    case cudaMemcpyDeviceToDevice: TRY(copy_on_devices(dst, src, size, stream)); break;
    default: TRY(cudaErrorNotSupported);
  }
  if (to_pageable || from_pageable) TRY(cuStreamSynchronize(stream));
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t size, enum cudaMemcpyKind kind) {
  TRY(cudaMemcpyAsync(dst, src, size, kind, NULL));
  return kind == cudaMemcpyDeviceToDevice ? cudaSuccess : cudaStreamSynchronize(NULL);
}

cudaError_t cudaMemsetAsync(void *dst, int value, size_t size, cudaStream_t stream) {
  FORWARD(cuMemsetD8Async((CUdeviceptr)dst, value, size, stream));
}

cudaError_t cudaMemset(void *dst, int value, size_t size) { return cudaMemsetAsync(dst, value, size, NULL); }
