// cuDNN has one engine for every graph, which needs a workspace. It checks that and computes nothing.
#include <cudnn.h>
#include <stdlib.h>

#include "runtime.h"

enum { WORKSPACE = 4 << 20 };

struct cudnnContext {
  cudaStream_t stream;
};

struct descriptor {
  void *workspace;  // of a variant pack
};

// PyTorch refuses an older cuDNN than it was built with.
size_t cudnnGetVersion(void) { return CUDNN_MAJOR * 10000 + 9900; }

size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int *out) {
  *out = type == MAJOR_VERSION ? CUDNN_MAJOR : type == MINOR_VERSION ? 99 : 0;
  return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t) { return "an error of the mock cuDNN"; }

void cudnnGetLastErrorString(char *out, size_t size) {
  if (size) *out = 0;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *out) {
  *out = calloc(1, sizeof **out);
  return *out ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_ALLOC_FAILED;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  free(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *out) {
  *out = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t, cudnnBackendDescriptor_t *out) {
  *out = calloc(1, sizeof(struct descriptor));
  return *out ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_ALLOC_FAILED;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  free(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t, const void *values) {
  if (name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE) ((struct descriptor *)descriptor)->workspace = *(void *const *)values;
  return CUDNN_STATUS_SUCCESS;
}

// The caller makes the descriptors that it asks for, so they need no filling. Other lists are empty.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
  bool is_number = type == CUDNN_TYPE_INT64;
  if (count) *count = is_number || name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE;
  if (!is_number || room < 1) return CUDNN_STATUS_SUCCESS;
  switch (name) {
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
    case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE: *(int64_t *)values = WORKSPACE; break;
    case CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT: *(int64_t *)values = 1; break;
    default: *(int64_t *)values = 0;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t, cudnnBackendDescriptor_t pack) {
  CUmemorytype type;
  CUdevice device;
  if (mockMemoryAt(((struct descriptor *)pack)->workspace, WORKSPACE, &type, &device)) return CUDNN_STATUS_BAD_PARAM;
  return mockRuntimeSkipKernel();
}

// Batch normalization needs no memory of its own.

static cudnnStatus_t nothing(size_t *size) {
  *size = 0;
  return CUDNN_STATUS_SUCCESS;
}

typedef cudnnTensorDescriptor_t tensor;

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                       cudnnBatchNormOps_t, tensor, tensor, tensor, tensor,
                                                                       cudnnActivationDescriptor_t, size_t *size) {
  return nothing(size);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t,
                                                                tensor, tensor, tensor, tensor, tensor, tensor,
                                                                cudnnActivationDescriptor_t, size_t *size) {
  return nothing(size);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                   cudnnBatchNormOps_t, cudnnActivationDescriptor_t,
                                                                   tensor, size_t *size) {
  return nothing(size);
}
