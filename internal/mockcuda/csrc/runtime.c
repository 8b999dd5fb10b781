// What the mock runtime in ../cudart, and the engines that run on it, ask of the driver.
#include <stdio.h>

#include "mock.h"

// Exported for the mock runtime and not part of cuda.h.
CUresult mockCaptureId(CUstream stream, unsigned long long *out);
CUresult mockMemoryAt(const void *address, size_t size, CUmemorytype *type, CUdevice *device);
bool mockIsPage(const void *address);

CUresult cuDevicePrimaryCtxGetState(CUdevice handle, unsigned *flags, int *active) {
  ENTER(NEEDS_INIT);
  struct device *device = find_device(handle);
  VALID(flags && active);
  REQUIRE(device, CUDA_ERROR_INVALID_DEVICE);
  *flags = 0;
  *active = device->primary_holds > 0;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **out) {
  static _Thread_local char text[64];
  snprintf(text, sizeof text, "error %d of the mock driver", error);
  *out = text;
  return CUDA_SUCCESS;
}

CUresult mockCaptureId(CUstream stream, unsigned long long *out) {
  ENTER(NEEDS_CONTEXT);
  struct queue *queue;
  TRY(find_queue(stream, &queue));
  *out = capture_id(queue);
  return CUDA_SUCCESS;
}

// It fails for pageable memory, and unless the current context can use all size bytes.
CUresult mockMemoryAt(const void *address, size_t size, CUmemorytype *type, CUdevice *device) {
  ENTER(NEEDS_CONTEXT);
  struct region *region = region_at((CUdeviceptr)address);
  VALID(region && (size == 0 || range_is_usable((CUdeviceptr)address, size)));
  *type = region->place == ON_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  *device = region->device;
  return CUDA_SUCCESS;
}

bool mockIsPage(const void *address) {
  __attribute__((cleanup(unlock_driver))) int lock = lock_driver();
  struct region *region = region_at((CUdeviceptr)address);
  return region && region->page;
}
