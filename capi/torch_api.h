/* What PyTorch's shim needs from libcualloc. It is no public interface, and changes with
 * CUALLOC_TORCH_API_VERSION. The Python package has a link to it.
 *
 * A function of type int returns a status of cualloc.h. None opens a device unless it says so. */
#ifndef CUALLOC_TORCH_API_H
#define CUALLOC_TORCH_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CUALLOC_TORCH_API_VERSION 2

typedef struct {
  int64_t current, peak, allocated, freed;
} cualloc_torch_stat;

/* Under PyTorch's names. Each array has all blocks, the small ones and the large ones. */
typedef struct {
  cualloc_torch_stat allocation[3], segment[3], active[3], inactive_split[3];
  cualloc_torch_stat allocated_bytes[3], reserved_bytes[3], active_bytes[3], inactive_split_bytes[3], requested_bytes[3];
  cualloc_torch_stat oversize_allocations, oversize_segments, overflow_bytes;
  int64_t num_alloc_retries, num_sync_all_streams, num_device_alloc, num_device_free;
  int64_t max_split_size; /* 0 unless CUALLOC_CONF sets it, which PyTorch does not read */
  bool has_pages;
} cualloc_torch_counters;

typedef struct {
  int64_t total_bytes, limit_bytes;
  double fraction;
  bool records_stacks;
} cualloc_torch_device;

/* Where a live buffer lies. The base is the driver's allocation, or on pages the block. */
typedef struct {
  uintptr_t base;
  int64_t base_bytes, block_bytes;
  bool on_pages, on_host;
} cualloc_torch_placement;

enum cualloc_torch_kind {
  CUALLOC_TORCH_SEGMENT,
  CUALLOC_TORCH_IDLE_BLOCK,
  CUALLOC_TORCH_LIVE_BLOCK,
  CUALLOC_TORCH_PENDING_BLOCK,
  /* The events. */
  CUALLOC_TORCH_ALLOC,
  CUALLOC_TORCH_FREE_REQUESTED,
  CUALLOC_TORCH_FREE_COMPLETED,
  CUALLOC_TORCH_SEGMENT_ALLOC,
  CUALLOC_TORCH_SEGMENT_FREE,
  CUALLOC_TORCH_SEGMENT_MAP,
  CUALLOC_TORCH_SEGMENT_UNMAP,
  CUALLOC_TORCH_OOM /* its address is the device's free bytes */
};

/* A snapshot is each segment followed by its blocks, and then the events, oldest first. */
typedef struct {
  int kind;
  bool is_small, is_expandable;
  uintptr_t address, stream;
  int64_t size, requested, micros;
} cualloc_torch_record;

typedef struct {
  int version;

  /* Those of cualloc.h. */
  void *(*malloc)(size_t size, int device, void *stream);
  void (*free)(void *ptr, size_t size, int device, void *stream);
  void (*record_stream)(void *ptr, void *stream);
  void (*empty_cache)(void);
  int (*configure)(int device, const char *conf);
  int (*last_status)(void);
  const char *(*last_error)(void);

  /* Reads the environment anew, and words errors for Python from now on. An allocation that is about
   * to fail calls relieve on its own thread, under no lock. */
  int (*start)(void (*relieve)(int device));
  /* Changes the settings of every device, also of those that are opened later. */
  int (*configure_all)(const char *conf);
  /* Opens the device, and counts what PyTorch's own allocator has reserved toward its limit. */
  int (*share_limit)(int device, int64_t reserved);
  /* Opens the device. The limit is for both allocators. */
  int (*device)(int device, cualloc_torch_device *out);
  /* Opens the device, and gives the largest size that an allocation would get. */
  int (*available)(int device, void *stream, int64_t *out);
  int (*counters)(int device, bool then_reset_peaks, cualloc_torch_counters *out);
  int (*placement)(int device, void *ptr, cualloc_torch_placement *out);
  int (*label)(int device, void *ptr, const char *label);
  /* These give memory for free(). The offset is the buffer's within the pages that the handle names. */
  int (*share_pages)(int device, void *ptr, char **handle, ptrdiff_t *offset);
  int (*holders)(int device, char **lines);
  int (*snapshot)(int device, cualloc_torch_record **records, size_t *count);
} cualloc_torch_api;

#endif
