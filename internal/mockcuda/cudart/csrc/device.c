// Devices, errors, and the driver's entry points.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

enum { MAX_DEVICES = 16 };

static _Thread_local cudaError_t last_error;

cudaError_t failed(int result) {
  if (result != cudaErrorNotReady) last_error = result;
  return result;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorName(cudaError_t error) {
  static _Thread_local char text[64];
  snprintf(text, sizeof text, "error %d of the mock runtime", error);
  return text;
}

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : cudaGetErrorName(error);
}

// Like the real runtime, this one retains each primary context once and for good.
CUresult primary_context(int device, CUcontext *out) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static CUcontext primary[MAX_DEVICES];
  if (device < 0 || device >= MAX_DEVICES) return CUDA_ERROR_INVALID_DEVICE;
  pthread_mutex_lock(&mutex);
  CUresult result = cuInit(0);
  if (!result && !primary[device]) result = cuDevicePrimaryCtxRetain(&primary[device], device);
  *out = primary[device];
  pthread_mutex_unlock(&mutex);
  return result;
}

static CUresult use_device(int device) {
  CUcontext context;
  CUresult result = primary_context(device, &context);
  return result ? result : cuCtxSetCurrent(context);
}

CUresult enter(void) {
  CUcontext context;
  return cuCtxGetCurrent(&context) == CUDA_SUCCESS && context ? CUDA_SUCCESS : use_device(0);
}

cudaError_t cudaSetDevice(int device) {
  TRY(use_device(device));
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *out) {
  if (cuCtxGetDevice(out) != CUDA_SUCCESS) *out = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *out) {
  TRY(cuInit(0));
  TRY(cuDeviceGetCount(out));
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *out) {
  TRY(cuDriverGetVersion(out));
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *out) {
  *out = CUDART_VERSION;
  return cudaSuccess;
}

// The figures are an A100's.
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
  *out = (struct cudaDeviceProp){
      .major = 8,
      .warpSize = 32,
      .multiProcessorCount = 108,
      .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 2048,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {0x7fffffff, 65535, 65535},
      .sharedMemPerBlock = 48 << 10,
      .sharedMemPerBlockOptin = 163 << 10,
      .sharedMemPerMultiprocessor = 164 << 10,
      .regsPerBlock = 64 << 10,
      .regsPerMultiprocessor = 64 << 10,
      .maxBlocksPerMultiProcessor = 32,
      .l2CacheSize = 40 << 20,
      .unifiedAddressing = 1,
  };
  TRY(cuInit(0));
  TRY(cuDeviceGetName(out->name, sizeof out->name, device));
  TRY(cuDeviceTotalMem(&out->totalGlobalMem, device));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr attribute, int device) {
  struct cudaDeviceProp properties;
  TRY(cudaGetDeviceProperties(&properties, device));
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *out = properties.major; break;
    case cudaDevAttrComputeCapabilityMinor: *out = properties.minor; break;
    case cudaDevAttrMultiProcessorCount: *out = properties.multiProcessorCount; break;
    case cudaDevAttrWarpSize: *out = properties.warpSize; break;
    case cudaDevAttrMaxThreadsPerBlock: *out = properties.maxThreadsPerBlock; break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *out = properties.maxThreadsPerMultiProcessor; break;
    case cudaDevAttrMaxGridDimX: *out = properties.maxGridSize[0]; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *out = properties.sharedMemPerBlock; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *out = properties.sharedMemPerBlockOptin; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *out = properties.sharedMemPerMultiprocessor; break;
    default: TRY(cuDeviceGetAttribute(out, (CUdevice_attribute)attribute, device));
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *out, int user, int owner) { FORWARD(cuDeviceCanAccessPeer(out, user, owner)); }

cudaError_t cudaDeviceEnablePeerAccess(int owner, unsigned flags) {
  CUcontext context;
  TRY(primary_context(owner, &context));
  FORWARD(cuCtxEnablePeerAccess(context, flags));
}

cudaError_t cudaDeviceSynchronize(void) { FORWARD(cuCtxSynchronize()); }

static void missing_entry_point(void) {
  fputs("mock libcudart.so.12: called an entry point that the mock driver lacks\n", stderr);
  abort();
}

// PyTorch looks up all that it may ever call, and insists on each.
cudaError_t cudaGetDriverEntryPoint(const char *name, void **out, unsigned long long,
                                    enum cudaDriverEntryPointQueryResult *status) {
  TRY(enter());  // PyTorch goes on to reserve addresses, for which the mock driver wants a context
  char second_version[128];
  snprintf(second_version, sizeof second_version, "%s_v2", name);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *out = dlsym(driver, name) ?: dlsym(driver, second_version) ?: (void *)missing_entry_point;
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
  return cudaGetDriverEntryPoint(name, out, flags, status);
}
