// Contexts, and the stack of them that each thread has.
#include <stdlib.h>

#include "mock.h"

enum { MAX_DEPTH = 64 };

static struct table contexts = {.base = 0xc0000000000};
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

struct context *find_context(CUcontext handle) { return table_find(&contexts, (uintptr_t)handle); }

struct context *current_context(void) { return depth ? find_context(stack[depth - 1]) : NULL; }

CUcontext context_handle(const struct context *context) {
  size_t i = 0;
  while (contexts.objects[i] != context) i++;
  return (CUcontext)table_handle(&contexts, i);
}

long mockContextDepth(void) { return depth; }

static CUcontext create_context(CUdevice device) {
  struct context *context = zeroed(sizeof *context);
  context->device = device;
  context->legacy = queue_create(context, true);
  return (CUcontext)table_add(&contexts, context);
}

static void destroy_context(CUcontext handle) {
  struct context *context = find_context(handle);
  abandon_captures(context);
  context_wait(context);
  destroy_graphs(context);
  forget_peers(context);
  destroy_streams_and_events(context);
  unload_modules(context);
  free_allocations(context);
  queue_release(context->legacy);
  table_remove(&contexts, (uintptr_t)handle);
  free(context);
}

static CUresult push(CUcontext handle) {
  REQUIRE(find_context(handle), CUDA_ERROR_INVALID_CONTEXT);
  if (depth == MAX_DEPTH) return violation(CUDA_ERROR_UNKNOWN, "contexts are pushed and never popped");
  stack[depth++] = handle;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice handle) {
  ENTER(NEEDS_INIT);
  struct device *device = find_device(handle);
  VALID(out);
  REQUIRE(device, CUDA_ERROR_INVALID_DEVICE);
  if (device->primary_holds++ == 0) device->primary = create_context(handle);
  *out = device->primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice handle) {
  ENTER(NEEDS_INIT);
  struct device *device = find_device(handle);
  REQUIRE(device, CUDA_ERROR_INVALID_DEVICE);
  if (device->primary_holds == 0)
    return violation(CUDA_ERROR_INVALID_CONTEXT, "released a primary context that was not retained");
  if (--device->primary_holds == 0) {
    destroy_context(device->primary);
    device->primary = NULL;
  }
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device) {
  ENTER(NEEDS_INIT);
  VALID(out && (flags & ~CU_CTX_FLAGS_MASK) == 0);
  REQUIRE(find_device(device), CUDA_ERROR_INVALID_DEVICE);
  *out = create_context(device);
  return push(*out);
}

CUresult cuCtxDestroy(CUcontext handle) {
  ENTER(NEEDS_INIT);
  struct context *context = find_context(handle);
  REQUIRE(context && find_device(context->device)->primary != handle, CUDA_ERROR_INVALID_CONTEXT);
  destroy_context(handle);
  if (depth && stack[depth - 1] == handle) depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  ENTER(NEEDS_INIT);
  return push(handle);
}

CUresult cuCtxPopCurrent(CUcontext *out) {
  ENTER(NEEDS_INIT);
  REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT);
  depth--;
  if (out) *out = stack[depth];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  ENTER(NEEDS_INIT);
  REQUIRE(!handle || find_context(handle), CUDA_ERROR_INVALID_CONTEXT);
  if (depth) depth--;
  return handle ? push(handle) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
  ENTER(NEEDS_INIT);
  VALID(out);
  *out = depth ? stack[depth - 1] : NULL;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out) {
  ENTER(NEEDS_CONTEXT);
  VALID(out);
  *out = current_context()->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_context_wait());
  context_wait(current_context());
  return sticky_result();
}
