// Memory and events that go to another process.
#include <string.h>

#include "runtime.h"

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *out, void *address) {
  FORWARD(cuIpcGetMemHandle((CUipcMemHandle *)out, (CUdeviceptr)address));
}

cudaError_t cudaIpcOpenMemHandle(void **out, cudaIpcMemHandle_t handle, unsigned flags) {
  CUipcMemHandle same;
  memcpy(&same, &handle, sizeof same);
  FORWARD(cuIpcOpenMemHandle((CUdeviceptr *)out, same, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *address) { FORWARD(cuIpcCloseMemHandle((CUdeviceptr)address)); }

// No process can run another's work. So an export waits for the event, and the importer gets one
// that is complete. It does not see later records.

static const cudaIpcEventHandle_t complete = {"a complete event"};

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *out, cudaEvent_t event) {
  *out = complete;
  return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *out, cudaIpcEventHandle_t handle) {
  if (memcmp(&handle, &complete, sizeof handle) != 0) TRY(cudaErrorInvalidValue);
  return cudaEventCreateWithFlags(out, cudaEventDisableTiming);
}
