// The part of cuBLAS that gives real numbers: a product of float32 matrices, on the host.
#include <cublas_v2.h>
#include <stdlib.h>

#include "runtime.h"

struct cublasContext {
  cudaStream_t stream;
  cublasMath_t math;
};

cublasStatus_t cublasCreate(cublasHandle_t *out) {
  *out = calloc(1, sizeof **out);
  return *out ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t *out) {
  *out = handle->stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *out) {
  *out = handle->math;
  return CUBLAS_STATUS_SUCCESS;
}

// A matrix as it is after its operation: element (i, j) is at i * down + j * across.
struct matrix {
  const float *at;
  size_t down, across;
};

static struct matrix operand(const float *at, cublasOperation_t operation, size_t leading) {
  return operation == CUBLAS_OP_N ? (struct matrix){at, 1, leading} : (struct matrix){at, leading, 1};
}

static bool is_usable(struct matrix m, size_t rows, size_t columns) {
  CUmemorytype type;
  CUdevice device;
  if (rows == 0 || columns == 0) return true;
  size_t size = ((rows - 1) * m.down + (columns - 1) * m.across + 1) * sizeof *m.at;
  return mockMemoryAt(m.at, size, &type, &device) == CUDA_SUCCESS;
}

// It waits for the handle's stream and then computes at once. In a capture it is skipped like a kernel.
cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                           const float *alpha, const float *at_a, int lda, const float *at_b, int ldb,
                           const float *beta, float *c, int ldc) {
  struct matrix a = operand(at_a, op_a, lda), b = operand(at_b, op_b, ldb);
  if (m < 0 || n < 0 || k < 0) return CUBLAS_STATUS_INVALID_VALUE;
  enum cudaStreamCaptureStatus capture;
  if (cudaStreamIsCapturing(handle->stream, &capture) != cudaSuccess || !is_usable(a, m, k) || !is_usable(b, k, n) ||
      !is_usable(operand(c, CUBLAS_OP_N, ldc), m, n))
    return CUBLAS_STATUS_EXECUTION_FAILED;
  if (capture == cudaStreamCaptureStatusActive) return mockRuntimeSkipKernel();
  if (cudaStreamSynchronize(handle->stream) != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
  for (int j = 0; j < n; j++) {
    float *column = c + (size_t)j * ldc;
    for (int i = 0; i < m; i++) column[i] = *beta == 0 ? 0 : *beta * column[i];
    for (int l = 0; l < k; l++) {
      float factor = *alpha * b.at[l * b.down + j * b.across];
      for (int i = 0; i < m; i++) column[i] += factor * a.at[i * a.down + l * a.across];
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}
