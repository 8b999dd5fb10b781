// Streams, events and graphs.
#include "runtime.h"

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags) { FORWARD(cuStreamCreate(out, flags)); }

cudaError_t cudaStreamCreate(cudaStream_t *out) { return cudaStreamCreateWithFlags(out, cudaStreamDefault); }

// Priorities are accepted, and change nothing.

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int) {
  return cudaStreamCreateWithFlags(out, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t, int *out) {
  *out = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { FORWARD(cuStreamDestroy(stream)); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { FORWARD(cuStreamSynchronize(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  FORWARD(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  cudaEvent_t event;
  TRY(cudaEventCreate(&event));
  cudaError_t result = cudaEventRecord(event, stream);
  if (!result) result = cudaEventQuery(event);
  TRY(cudaEventDestroy(event));
  return result;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) {
  if ((flags & cudaEventInterprocess) && !(flags & cudaEventDisableTiming)) TRY(cudaErrorInvalidValue);
  FORWARD(cuEventCreate(out, flags & ~cudaEventInterprocess));
}

cudaError_t cudaEventCreate(cudaEvent_t *out) { return cudaEventCreateWithFlags(out, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) { FORWARD(cuEventDestroy(event)); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { FORWARD(cuEventRecord(event, stream)); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  FORWARD(flags ? CUDA_ERROR_NOT_SUPPORTED : cuEventRecord(event, stream));
}

cudaError_t cudaEventQuery(cudaEvent_t event) { FORWARD(cuEventQuery(event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { FORWARD(cuEventSynchronize(event)); }

// The mock has no clock, so everything takes a millisecond.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  TRY(cudaEventQuery(start));
  TRY(cudaEventQuery(end));
  *milliseconds = 1;
  return cudaSuccess;
}

// Work runs only when someone waits for it, so this waits. It cannot be captured.
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
  TRY(cudaStreamSynchronize(stream));
  function(argument);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
  FORWARD(cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  FORWARD(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out) { FORWARD(cuStreamEndCapture(stream, out)); }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *out) {
  FORWARD(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)out));
}

// A graph has no handle until its capture ends, and no nodes that could be named.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **nodes, size_t *node_count) {
  TRY(cudaStreamIsCapturing(stream, status));
  if (*status != cudaStreamCaptureStatusActive) return cudaSuccess;
  if (graph || nodes || node_count) TRY(cudaErrorNotSupported);
  if (id) TRY(mockCaptureId(stream, id));
  return cudaSuccess;
}

// Engines ask only to warn of an empty graph.
cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t *nodes, size_t *count) {
  if (nodes) TRY(cudaErrorNotSupported);
  *count = 1;
  return cudaSuccess;
}

// The flags concern memory that a graph owns, and the mock's own none.
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long) {
  FORWARD(cuGraphInstantiate(out, graph, 0));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(out, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { FORWARD(cuGraphLaunch(graph, stream)); }

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { FORWARD(cuGraphDestroy(graph)); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { FORWARD(cuGraphExecDestroy(graph)); }
