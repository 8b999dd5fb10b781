// A strict stand-in for libcuda.so.1. See ../doc.go for its rules.
//
// Entry points take their names and signatures from NVIDIA's cuda.h, so only
// the symbols that its macros select are exported. One lock guards all state.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GRANULARITY ((size_t)2 << 20)
#define MAX_DEVICES 16

#define TRY(call)                                \
  do {                                           \
    CUresult result_ = (call);                   \
    if (result_ != CUDA_SUCCESS) return result_; \
  } while (0)

#define REQUIRE(condition, error)     \
  do {                                \
    if (!(condition)) return (error); \
  } while (0)

#define VALID(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE)

// What must be true before a call may start.
enum needs {
  NEEDS_NOTHING,
  NEEDS_INIT,
  NEEDS_CONTEXT,
  NEEDS_HANDLES,  // they name their context: see mockEventsNeedContext
};

// ENTER opens every entry point: it holds the lock until the function returns,
// counts the call, and fails it if a test asked for that.
#define ENTER(needs)                                                 \
  __attribute__((cleanup(unlock_driver))) int lock_ = lock_driver(); \
  TRY(begin_call(__func__, needs))

// Exported for tests and not part of cuda.h.
long mockCalls(const char *name);
void mockFail(const char *name, long skip, int result);
void mockFault(int result);
void mockAccessNotReady(long times);
void mockEventsNeedContext(int need);
long mockTakeViolations(char *text, size_t size);
long mockConstant(const char *name);
long mockContextDepth(void);
long mockLive(void);
long mockPending(void);

// The CUDA 13 header no longer declares it, but gorgonia.org/cu calls it.
CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device);
// The versions of CUDA 11.3, which every later driver exports. The CUDA 13 header selects newer ones.
#undef cuStreamGetCaptureInfo_v2
#undef cuStreamUpdateCaptureDependencies
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *count);
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *dependencies, size_t count, unsigned flags);

#pragma GCC visibility push(hidden)

// control.c
int lock_driver(void);
void unlock_driver(int *unused);
CUresult begin_call(const char *name, enum needs needs);
CUresult violation(CUresult result, const char *what);
void fault(CUresult result);
CUresult sticky_result(void);
long setting(const char *variable, long fallback);
void *zeroed(size_t size);
void *resized(void *array, size_t size);
extern long live_objects;

// handles.c: a table that reuses the handle freed last, as a heap would.
struct table {
  uintptr_t base;
  void **objects;
  size_t *unused;
  size_t length, unused_length, capacity;
};
uintptr_t table_add(struct table *t, void *object);
void *table_find(const struct table *t, uintptr_t handle);
void table_remove(struct table *t, uintptr_t handle);
uintptr_t table_handle(const struct table *t, size_t index);

// device.c
struct device {
  size_t total, charged;
  CUcontext primary;
  int primary_holds;
};
extern bool initialised;
struct device *find_device(CUdevice handle);
bool has_virtual_memory(void);
// 1 if it works, 0 if the device lacks it, and -1 if it is advertised and then refused.
long export_support(void);
long rdma_support(void);
size_t device_room(const struct device *device);
size_t reported_free(const struct device *device);
CUresult charge(struct device *device, size_t size);
CUresult check_access_ready(void);
CUresult check_ptx_age(const char *ptx);
long compute_capability(void);

// image.c
// read_image gives text, for the caller to free, that has ".entry NAME(" for each kernel that suits the card.
CUresult read_image(const char *image, char **declarations);

// context.c
struct context {
  CUdevice device;
  struct queue *legacy;
  struct thread_stream *thread_streams;
};
CUcontext context_handle(const struct context *context);
struct context *find_context(CUcontext handle);
struct context *current_context(void);

// peer.c
bool devices_are_peers(CUdevice user, CUdevice owner);
bool context_reaches(const struct context *user, const struct context *owner);
void forget_peers(const struct context *context);

// queue.c: work runs only when someone waits for it.
struct mark {  // the first `count` pieces of work on a queue; none if queue is null
  struct queue *queue;
  uint64_t count;
};
enum sides { DST = 1, SRC = 2 };
struct work {
  enum { WORK_NONE, WORK_COPY, WORK_FILL, WORK_KERNEL, WORK_FREE, WORK_FAULT, WORK_RELEASE } kind;
  enum sides checked;  // those that are not pageable host memory
  CUdeviceptr dst, src;
  size_t size;
  unsigned char value;
  struct launch *launch;
  struct graph *graph;  // of a WORK_RELEASE, which ends a launch
};
struct queue *queue_create(struct context *context, bool blocking);
void queue_release(struct queue *queue);
struct context *queue_context(const struct queue *queue);
uint64_t queue_id(const struct queue *queue);
bool queue_is_blocking(const struct queue *queue);
void queue_add(struct queue *queue, struct work work, struct mark after);
struct work *queue_last_work(struct queue *queue);  // null if it is idle
struct mark queue_mark(struct queue *queue);
bool mark_done(struct mark mark);
void mark_wait(struct mark mark);
void mark_release(struct mark mark);
void queue_wait(struct queue *queue);
void context_wait(struct context *context);
bool work_pending_on(CUdeviceptr start, size_t size);

// stream.c
CUresult find_any_queue(CUstream stream, struct queue **out);  // of any context
CUresult check_not_capturing(const struct queue *queue);
CUresult find_queue(CUstream stream, struct queue **out);
CUresult find_idle_queue(CUstream stream, struct queue **out);  // one that is not capturing
void destroy_streams_and_events(struct context *context);

// capture.c: each check that fails also invalidates the captures it concerns.
uint64_t capture_id(const struct queue *queue);  // 0 unless capturing
struct captured {  // where an event was last recorded
  uint64_t capture;  // 0 for outside any
  size_t step;
};
CUresult capture_work(struct queue *queue, struct work work);  // takes over work.launch
CUresult capture_record(struct queue *queue, struct captured *out);
CUresult capture_wait(struct queue *queue, struct captured event);
void abandon_captures(struct context *context);
CUresult check_unsafe_call(void);
CUresult check_legacy_use(void);
CUresult check_context_wait(void);
CUresult break_capture(uint64_t id, CUresult result);

// graph.c: the calls of a capture in their order, each on the lane of its stream.
enum { MAX_LANES = 64 };
struct step {
  enum { STEP_WORK, STEP_RECORD, STEP_WAIT } kind;
  size_t lane;
  size_t record;  // the step that a wait is for
  struct work work;
};
struct graph {
  struct context *context;
  struct step *steps;
  size_t length, lanes;
  long holds;
  CUgraph handle;  // null until it is asked for
  bool capturing;
  struct reference *references;
};
struct graph *graph_create(struct context *context);
void graph_release(struct graph *graph);
CUgraph graph_handle(struct graph *graph);
void graph_destroy(struct graph *graph);  // gives up the first hold, and the handle
CUresult find_graph(CUgraph handle, struct graph **out);
void destroy_graphs(struct context *context);

// userobject.c
void release_references(struct reference *references);

// regions.c: addresses with memory behind them, in order.
enum place { ON_DEVICE, IN_POOL, ON_HOST };
struct region {
  CUdeviceptr start;
  size_t size;
  CUdevice device;
  struct context *context;  // of an allocation; null for a mapping
  struct page *page;        // of a mapping
  unsigned access;          // of a mapping: a bit for each device that may use it
  enum place place;
  bool freeing;  // cuMemFreeAsync is queued
  struct share *share;  // of an allocation that is exported or imported
};
void region_add(struct region region);
void region_remove(struct region *region);
struct region *region_from(CUdeviceptr address);
struct region *region_at(CUdeviceptr address);
bool range_is_empty(CUdeviceptr start, size_t size);
bool range_is_usable_by(const struct context *user, CUdeviceptr start, size_t size);
bool range_is_usable(CUdeviceptr start, size_t size);  // by the current context
bool sides_are_usable(struct work work);

// module.c
void finish_launch(struct launch *launch);  // runs and frees it
void free_launch(struct launch *launch);    // of a graph, where it never runs itself
bool launch_is_loaded(const struct launch *launch);
struct launch *repeat_launch(struct launch *launch);
bool launch_points_into(const struct launch *launch, CUdeviceptr start, size_t size);
void unload_modules(struct context *context);

// ipc.c
bool is_imported(const struct region *region);
bool is_open_elsewhere(const struct region *region);
void unshare_region(struct region *region);

// memory.c
// A gap after each allocation tells a pointer to its end from one to the next.
enum { GAP = 64 << 10 };
void poison(void *bytes, size_t size);
CUresult allocate(CUdeviceptr *out, size_t size, enum place place);
void free_allocation(struct region *region);
void free_allocations(struct context *context);

#pragma GCC visibility pop
