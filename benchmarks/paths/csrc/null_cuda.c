// A libcuda.so.1 that does next to nothing, as the peer's mock does, so that a timing through
// the real binding shows the binding's own cost. Events are pending until the next wait, and
// like NVIDIA's they need no context.
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_READY = 600, VIRTUAL_MEMORY_ATTRIBUTE = 102, GRANULE = 2 << 20 };
static const size_t total = (size_t)1 << 40;
static _Atomic uint64_t next_address = (uint64_t)1 << 40, next_handle = 16, epoch = 1;
static _Thread_local void *contexts[64];
static _Thread_local int depth;

#define NOTHING(name) int name(void) { return 0; }
NOTHING(cuInit) NOTHING(cuDevicePrimaryCtxRelease_v2) NOTHING(cuMemFree_v2) NOTHING(cuStreamDestroy_v2)
NOTHING(cuStreamWaitEvent) NOTHING(cuMemcpyHtoDAsync_v2) NOTHING(cuMemcpyDtoHAsync_v2)
NOTHING(cuMemcpyDtoDAsync_v2) NOTHING(cuMemsetD8Async)
NOTHING(cuMemAddressFree) NOTHING(cuMemRelease) NOTHING(cuMemMap) NOTHING(cuMemSetAccess) NOTHING(cuMemUnmap)
#define WAIT(name) int name(void) { return epoch++, 0; }
WAIT(cuCtxSynchronize) WAIT(cuStreamSynchronize) WAIT(cuEventSynchronize)

static uint64_t bump(size_t size) { return atomic_fetch_add(&next_address, (size + GRANULE - 1) / GRANULE * GRANULE); }

int cuDriverGetVersion(int *version) { return *version = 12090, 0; }
int cuDeviceGet(int *device) { return *device = 0, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "Null GPU"), 0; }
int cuDeviceGetUuid_v2(char *uuid) { return memset(uuid, 1, 16), 0; }
int cuDeviceGetAttribute(int *value, int attribute) { return *value = attribute == VIRTUAL_MEMORY_ATTRIBUTE, 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { return *bytes = total, 0; }
int cuDevicePrimaryCtxRetain(void **context) { return *context = (void *)&total, 0; }
int cuCtxGetCurrent(void **context) { return *context = contexts[depth], 0; }
int cuCtxPushCurrent_v2(void *context) { return contexts[++depth] = context, 0; }
int cuCtxPopCurrent_v2(void **context) { return *context = contexts[depth--], 0; }

int cuMemGetInfo_v2(size_t *available, size_t *bytes) { return *available = *bytes = total, 0; }
int cuMemAlloc_v2(uint64_t *address, size_t size) { return *address = bump(size), 0; }
int cuMemGetAllocationGranularity(size_t *bytes) { return *bytes = GRANULE, 0; }
int cuMemAddressReserve(uint64_t *address, size_t size) { return *address = bump(size), 0; }
int cuMemCreate(uint64_t *page) { return *page = next_handle++, 0; }

int cuStreamCreate(uint64_t *stream) { return *stream = next_handle++, 0; }
int cuStreamGetCaptureInfo_v2(uint64_t stream, int *status) { return (void)stream, *status = 0, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) {
  static _Thread_local int current;
  int previous = current;
  return current = *mode, *mode = previous, 0;
}
int cuEventCreate(uint64_t **event) { return *event = calloc(1, sizeof **event), 0; }
int cuEventDestroy_v2(uint64_t *event) { return free(event), 0; }
int cuEventRecord(uint64_t *event) { return *event = epoch, 0; }
int cuEventQuery(uint64_t *event) { return *event < epoch ? 0 : NOT_READY; }
