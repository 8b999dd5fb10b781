// Starting the driver, and the devices that it lists.
#include <stdio.h>
#include <string.h>

#include "mock.h"

bool initialised;
static struct device devices[MAX_DEVICES];
static int device_count;
static long access_refusals;

struct device *find_device(CUdevice handle) {
  return handle >= 0 && handle < device_count ? &devices[handle] : NULL;
}

bool has_virtual_memory(void) { return setting("MOCKCUDA_VIRTUAL_MEMORY", 1); }

long export_support(void) { return setting("MOCKCUDA_EXPORT", 1); }

long rdma_support(void) { return setting("MOCKCUDA_RDMA", 1); }

static bool is_integrated(void) { return setting("MOCKCUDA_PAGE_CACHE_BYTES", -1) >= 0; }

long compute_capability(void) { return setting("MOCKCUDA_COMPUTE_CAPABILITY", 90); }

static long driver_version(void) { return setting("MOCKCUDA_VERSION", CUDA_VERSION); }

size_t device_room(const struct device *device) {
  return device->total + setting("MOCKCUDA_SPILL_BYTES", 0) - device->charged;
}

size_t reported_free(const struct device *device) {
  size_t used = device->charged + setting("MOCKCUDA_PAGE_CACHE_BYTES", 0);
  return used < device->total ? device->total - used : 0;
}

CUresult charge(struct device *device, size_t size) {
  REQUIRE(size <= device_room(device), CUDA_ERROR_OUT_OF_MEMORY);
  device->charged += size;
  return CUDA_SUCCESS;
}

CUresult check_access_ready(void) {
  if (access_refusals <= 0) return CUDA_SUCCESS;
  access_refusals--;
  return CUDA_ERROR_NOT_READY;
}

void mockAccessNotReady(long times) {
  lock_driver();
  access_refusals = times;
  unlock_driver(NULL);
}

// As 10 x major + minor. CUDA 11.4 has PTX 7.4 and so on, but 12.6 brought no new one.
static long newest_ptx(void) {
  long major = driver_version() / 1000, minor = driver_version() % 1000 / 10;
  return 10 * (major - 4) + minor - (major == 12 && minor >= 6);
}

CUresult check_ptx_age(const char *ptx) {
  const char *version = strstr(ptx, ".version "), *target = strstr(ptx, ".target ");
  int major, minor, capability;
  if (version && sscanf(version, ".version %d.%d", &major, &minor) == 2)
    REQUIRE(10 * major + minor <= newest_ptx(), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  if (target && sscanf(target, ".target sm_%d", &capability) == 1)
    REQUIRE(capability <= compute_capability(), CUDA_ERROR_INVALID_PTX);
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  ENTER(NEEDS_NOTHING);
  VALID(flags == 0);
  if (initialised) return CUDA_SUCCESS;
  long count = setting("MOCKCUDA_DEVICES", 1);
  REQUIRE(count > 0, CUDA_ERROR_NO_DEVICE);
  VALID(count <= MAX_DEVICES);
  device_count = count;
  for (int i = 0; i < device_count; i++) devices[i].total = setting("MOCKCUDA_BYTES", 8L << 30);
  access_refusals = setting("MOCKCUDA_ACCESS_NOT_READY", 0);
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *out) {
  ENTER(NEEDS_NOTHING);
  VALID(out);
  *out = driver_version();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *out) {
  ENTER(NEEDS_INIT);
  VALID(out);
  *out = device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out, int ordinal) {
  ENTER(NEEDS_INIT);
  VALID(out);
  REQUIRE(find_device(ordinal), CUDA_ERROR_INVALID_DEVICE);
  *out = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *out, int size, CUdevice device) {
  ENTER(NEEDS_INIT);
  VALID(out && size > 0);
  REQUIRE(find_device(device), CUDA_ERROR_INVALID_DEVICE);
  snprintf(out, size, "Mock GPU %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *out, CUdevice device) {
  ENTER(NEEDS_INIT);
  VALID(out);
  REQUIRE(find_device(device), CUDA_ERROR_INVALID_DEVICE);
  for (int i = 0; i < 16; i++) out->bytes[i] = (char)(device << 4 | i);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *out, CUdevice device) {
  ENTER(NEEDS_INIT);
  VALID(out);
  REQUIRE(find_device(device), CUDA_ERROR_INVALID_DEVICE);
  *out = find_device(device)->total;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
  ENTER(NEEDS_INIT);
  VALID(out);
  REQUIRE(find_device(device), CUDA_ERROR_INVALID_DEVICE);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: *out = 1; break;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: *out = has_virtual_memory(); break;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: *out = export_support() != 0; break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: *out = rdma_support() != 0; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *out = compute_capability() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *out = compute_capability() % 10; break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: *out = is_integrated(); break;
    case CU_DEVICE_ATTRIBUTE_TCC_DRIVER: *out = setting("MOCKCUDA_TCC", 0); break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}
