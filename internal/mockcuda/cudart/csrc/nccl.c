// NCCL at one rank, where every collective is a copy on its stream. A copy onto itself is queued
// too, so that the driver notices memory which goes too early.
//
// The types are declared here, since nccl.h comes only with the 330 MB library.
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

typedef enum { SUCCESS, CUDA_FAILED, SYSTEM_FAILED, INVALID_ARGUMENT = 4, INVALID_USAGE } result;

typedef struct {
  char bytes[128];
} unique_id;

static const unique_id only_id = {"the mock's only group"};

struct communicator {
  int device;
};

static _Thread_local int open_groups;

result ncclGetVersion(int *out) {
  *out = 22903;
  return SUCCESS;
}

const char *ncclGetErrorString(result) { return "an error of the mock NCCL"; }

const char *ncclGetLastError(struct communicator *) { return ""; }

result ncclGetUniqueId(unique_id *out) {
  *out = only_id;
  return SUCCESS;
}

result ncclCommInitRankConfig(struct communicator **out, int ranks, unique_id id, int rank, void *) {
  if (ranks != 1 || rank != 0 || memcmp(&id, &only_id, sizeof id) != 0) return INVALID_ARGUMENT;
  if (!(*out = malloc(sizeof **out))) return SYSTEM_FAILED;
  return cudaGetDevice(&(*out)->device) ? CUDA_FAILED : SUCCESS;
}

result ncclCommSplit(struct communicator *, int color, int, struct communicator **out, void *config) {
  *out = NULL;
  return color < 0 ? SUCCESS : ncclCommInitRankConfig(out, 1, only_id, 0, config);
}

result ncclCommGetAsyncError(struct communicator *, result *out) {
  *out = SUCCESS;
  return SUCCESS;
}

// PyTorch then polls for the last collectives, which would never run unless someone waited.
result ncclCommFinalize(struct communicator *) { return cudaDeviceSynchronize() ? CUDA_FAILED : SUCCESS; }

result ncclCommDestroy(struct communicator *communicator) {
  free(communicator);
  return SUCCESS;
}

result ncclCommAbort(struct communicator *communicator) { return ncclCommDestroy(communicator); }

result ncclGroupStart(void) {
  open_groups++;
  return SUCCESS;
}

result ncclGroupEnd(void) {
  if (open_groups == 0) return INVALID_USAGE;
  open_groups--;
  return SUCCESS;
}

static bool is_on(int device, const void *address) {
  struct cudaPointerAttributes where;
  return !cudaPointerGetAttributes(&where, address) && where.type == cudaMemoryTypeDevice && where.device == device;
}

result ncclAllGather(const void *from, void *to, size_t count, unsigned type, struct communicator *communicator,
                     cudaStream_t stream) {
  static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};  // by ncclDataType_t
  if (type >= sizeof sizes / sizeof *sizes) return INVALID_ARGUMENT;
  if (count == 0) return SUCCESS;
  if (!is_on(communicator->device, from) || !is_on(communicator->device, to)) return INVALID_ARGUMENT;
  return cudaMemcpyAsync(to, from, count * sizes[type], cudaMemcpyDeviceToDevice, stream) ? CUDA_FAILED : SUCCESS;
}

// The sum, product, maximum, minimum and mean of one value are that value.
result ncclAllReduce(const void *from, void *to, size_t count, unsigned type, unsigned operation,
                     struct communicator *communicator, cudaStream_t stream) {
  return operation > 4 ? INVALID_ARGUMENT : ncclAllGather(from, to, count, type, communicator, stream);
}

result ncclReduceScatter(const void *from, void *to, size_t count, unsigned type, unsigned operation,
                         struct communicator *communicator, cudaStream_t stream) {
  return ncclAllReduce(from, to, count, type, operation, communicator, stream);
}

result ncclReduce(const void *from, void *to, size_t count, unsigned type, unsigned operation, int root,
                  struct communicator *communicator, cudaStream_t stream) {
  return root != 0 ? INVALID_ARGUMENT : ncclAllReduce(from, to, count, type, operation, communicator, stream);
}

result ncclBroadcast(const void *from, void *to, size_t count, unsigned type, int root,
                     struct communicator *communicator, cudaStream_t stream) {
  return root != 0 ? INVALID_ARGUMENT : ncclAllGather(from, to, count, type, communicator, stream);
}

result ncclBcast(void *buffer, size_t count, unsigned type, int root, struct communicator *communicator,
                 cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}
