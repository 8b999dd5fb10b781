/* cualloc: a caching allocator for CUDA device memory.
 *
 * Build the library with: go build -buildmode=c-shared -o libcualloc.so ./cmd/libcualloc
 *
 * Each device has one allocator on its primary context, made at first use from CUALLOC_CONF and
 * PYTORCH_CUDA_ALLOC_CONF. Every function may be called from any thread, and none throws. In the
 * child of a fork, each returns at once with CUALLOC_FORKED.
 *
 * A stream is a cudaStream_t or CUstream of the device. It must be alive during each call that
 * names it, and until every buffer that is recorded on it has been freed.
 *
 * A created stream may be under capture into a CUDA graph. Memory that is allocated or freed on it
 * then is kept for the graph, and returns once the graph and its executables are destroyed.
 */
#ifndef CUALLOC_H
#define CUALLOC_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the functions of type int return. */
enum cualloc_status {
  CUALLOC_OK = 0,
  CUALLOC_FAILED = 1, /* for any reason not below */
  CUALLOC_OUT_OF_MEMORY = 2,
  CUALLOC_BAD_POINTER = 3, /* not the start of a live buffer */
  CUALLOC_CAPTURING = 4,   /* a capture forbids it, as one of the per-thread stream does */
  CUALLOC_FORKED = 5
};

/* The status of this thread's latest call of any other function. */
int cualloc_last_status(void);

/* The text of this thread's latest failure, or "". It is valid until the thread's next failure. */
const char *cualloc_last_error(void);

/* Returns memory for use on the stream, aligned to 256 bytes, or NULL on failure. A size of 0
 * gives NULL and CUALLOC_OK. */
void *cualloc_malloc(size_t size, int device, void *stream);

/* For cualloc_free: the stream that the buffer was allocated on, even if that has been destroyed.
 * The driver is not asked about it, so it does not tell of a capture: name the captured stream to free
 * a buffer that is older than the capture and that the graph uses. */
#define CUALLOC_OWN_STREAM ((void *)-1)

/* Frees a buffer without waiting. Work that is already queued on its own stream, on this one and on
 * those recorded may still use it. The size is ignored, and so is NULL. A second free is refused,
 * unless the address has been allocated again. After CUALLOC_CAPTURING the buffer is still live. */
void cualloc_free(void *ptr, size_t size, int device, void *stream);

/* Notes that the buffer is used on another stream, which its free must then allow for. It does not
 * order the streams. The stream may be of any device. A default stream stands for those of the thread's
 * present device and of every device in use. If it fails, the free waits for every device in use. */
void cualloc_record_stream(void *ptr, void *stream);

/* Returns the idle memory of every device to the driver. It may wait for the devices. */
void cualloc_empty_cache(void);

/* The layout of cudssDeviceMemHandler_t, custatevecDeviceMemHandler_t and cutensornetDeviceMemHandler_t. */
typedef struct cualloc_mem_handler {
  void *ctx;
  int (*device_alloc)(void *ctx, void **ptr, size_t size, void *stream);
  int (*device_free)(void *ctx, void *ptr, size_t size, void *stream);
  char name[64];
} cualloc_mem_handler;

/* Fills in callbacks that are cualloc_malloc and cualloc_free for a device, and return a status. */
int cualloc_get_mem_handler(int device, cualloc_mem_handler *handler);

/* Changes settings, written as for CUALLOC_CONF. */
int cualloc_configure(int device, const char *conf);

/* Returns the metrics of every device in use, in Prometheus's text format, or NULL. Pass it to free(). */
char *cualloc_metrics(void);

/* Returns a JSON object of the counters of torch.cuda.memory_stats, with overflow_bytes.current and
 * overflow_bytes.peak, or NULL. Pass it to free(). */
char *cualloc_stats(int device);

/* Writes a file for cualloc inspect, cualloc report and PyTorch's viewer. */
int cualloc_write_snapshot(int device, const char *path);

/* Writes every request to a file for cualloc replay and cualloc tune, until cualloc_stop_trace or
 * exit(). Those also end the trace of the setting trace_file. */
int cualloc_start_trace(int device, const char *path);
int cualloc_stop_trace(int device);

/* Ends a step of the program's main loop on every device, for traces and for the warning about leaks. */
void cualloc_mark_step(void);

#ifdef __cplusplus
}
#endif

#endif
