// Copies and fills. The asynchronous forms touch host memory only when the work
// runs, which is the least that the driver promises.
#include "mock.h"

enum waiting { QUEUE_ONLY, WAIT };

static CUresult submit(struct work work, enum sides on_device, CUstream stream, enum waiting waiting) {
  struct queue *queue;
  TRY(find_queue(stream, &queue));
  if (work.size == 0) return CUDA_SUCCESS;
  VALID(work.dst && (work.src || work.kind == WORK_FILL));
  work.checked = on_device | (region_at(work.dst) ? DST : 0) | (region_at(work.src) ? SRC : 0);
  VALID(sides_are_usable(work));
  if (capture_id(queue)) return capture_work(queue, work);
  queue_add(queue, work, (struct mark){0});
  if (waiting == WAIT) queue_wait(queue);
  return sticky_result();
}

static struct work copy(CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return (struct work){.kind = WORK_COPY, .dst = dst, .src = src, .size = size};
}

static struct work fill(CUdeviceptr dst, unsigned char value, size_t size) {
  return (struct work){.kind = WORK_FILL, .dst = dst, .value = value, .size = size};
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return submit(copy(dst, (CUdeviceptr)src, size), DST, stream, QUEUE_ONLY);
}

CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return submit(copy((CUdeviceptr)dst, src, size), SRC, stream, QUEUE_ONLY);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return submit(copy(dst, src, size), DST | SRC, stream, QUEUE_ONLY);
}

// It needs no peer access, since each side is reached from its own context.
CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext dst_handle, CUdeviceptr src, CUcontext src_handle, size_t size,
                           CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  struct queue *queue;
  struct context *to = find_context(dst_handle), *from = find_context(src_handle);
  TRY(find_queue(stream, &queue));
  REQUIRE(to && from, CUDA_ERROR_INVALID_CONTEXT);
  if (size == 0) return CUDA_SUCCESS;
  VALID(range_is_usable_by(to, dst, size) && range_is_usable_by(from, src, size));
  struct work work = copy(dst, src, size);
  work.checked = DST | SRC;
  if (capture_id(queue)) return capture_work(queue, work);
  queue_add(queue, work, (struct mark){0});
  return sticky_result();
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return submit(fill(dst, value, size), DST, stream, QUEUE_ONLY);
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void *src, size_t size) {
  ENTER(NEEDS_CONTEXT);
  return submit(copy(dst, (CUdeviceptr)src, size), DST, NULL, WAIT);
}

CUresult cuMemcpyDtoH(void *dst, CUdeviceptr src, size_t size) {
  ENTER(NEEDS_CONTEXT);
  return submit(copy((CUdeviceptr)dst, src, size), SRC, NULL, WAIT);
}

// Despite their names, these two do not wait on a real driver either.

CUresult cuMemcpyDtoD(CUdeviceptr dst, CUdeviceptr src, size_t size) {
  ENTER(NEEDS_CONTEXT);
  return submit(copy(dst, src, size), DST | SRC, NULL, QUEUE_ONLY);
}

CUresult cuMemsetD8(CUdeviceptr dst, unsigned char value, size_t size) {
  ENTER(NEEDS_CONTEXT);
  return submit(fill(dst, value, size), DST, NULL, QUEUE_ONLY);
}
