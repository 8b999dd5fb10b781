// The attributes of a device's pool. That of pool.c keeps no idle memory and counts nothing, so its peak reads 0.
#include "mock.h"

static char the_pool;

CUresult cuDeviceGetMemPool(CUmemoryPool *out, CUdevice device) {
  ENTER(NEEDS_INIT);
  VALID(out && find_device(device));
  *out = (CUmemoryPool)&the_pool;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  ENTER(NEEDS_INIT);
  VALID(pool == (CUmemoryPool)&the_pool && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  ENTER(NEEDS_INIT);
  VALID(pool == (CUmemoryPool)&the_pool && attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && value);
  *(cuuint64_t *)value = 0;
  return CUDA_SUCCESS;
}
