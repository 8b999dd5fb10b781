// What the compiler makes of cuda.h, for comparison with the Go binding.
#include <string.h>

#include "mock.h"

#define VALUE(expression) {#expression, expression}

static const struct {
  const char *name;
  long value;
} constants[] = {
    VALUE(CU_STREAM_NON_BLOCKING),
    VALUE(CU_EVENT_DISABLE_TIMING),
    VALUE(CU_DEVICE_ATTRIBUTE_INTEGRATED),
    VALUE(CU_DEVICE_ATTRIBUTE_TCC_DRIVER),
    VALUE(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
    VALUE(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
    VALUE(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
    VALUE(CU_MEM_ALLOCATION_TYPE_PINNED),
    VALUE(CU_MEM_LOCATION_TYPE_DEVICE),
    VALUE(CU_MEM_ACCESS_FLAGS_PROT_READWRITE),
    VALUE(CU_MEM_ALLOC_GRANULARITY_MINIMUM),
    VALUE(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED),
    VALUE(CU_MEMHOSTALLOC_PORTABLE),
    VALUE(CU_MEMHOSTALLOC_DEVICEMAP),
    VALUE(CU_STREAM_CAPTURE_MODE_GLOBAL),
    VALUE(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
    VALUE(CU_STREAM_CAPTURE_MODE_RELAXED),
    VALUE(CU_STREAM_CAPTURE_STATUS_NONE),
    VALUE(CU_STREAM_CAPTURE_STATUS_ACTIVE),
    VALUE(CU_STREAM_SET_CAPTURE_DEPENDENCIES),
    VALUE(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
    VALUE(sizeof(CUstreamCaptureMode)),
    VALUE(sizeof(CUstreamCaptureStatus)),
    VALUE((long)CU_STREAM_LEGACY),
    VALUE((long)CU_STREAM_PER_THREAD),
    VALUE(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
    VALUE(sizeof(CUipcMemHandle)),
    VALUE(sizeof(CUresult)),
    VALUE(sizeof(CUdevice)),
    VALUE(sizeof(CUdeviceptr)),
    VALUE(sizeof(CUmemGenericAllocationHandle)),
    VALUE(sizeof(CUmemLocation)),
    VALUE(offsetof(CUmemLocation, type)),
    VALUE(offsetof(CUmemLocation, id)),
    VALUE(sizeof(CUmemAccessDesc)),
    VALUE(offsetof(CUmemAccessDesc, location)),
    VALUE(offsetof(CUmemAccessDesc, flags)),
    VALUE(sizeof(CUmemAllocationProp)),
    VALUE(offsetof(CUmemAllocationProp, type)),
    VALUE(offsetof(CUmemAllocationProp, location)),
    VALUE(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
    VALUE(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
    VALUE(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
    VALUE(offsetof(CUmemAllocationProp, requestedHandleTypes)),
    VALUE(offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)),
};

long mockConstant(const char *name) {
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
    if (strcmp(constants[i].name, name) == 0) return constants[i].value;
  return -1;
}
