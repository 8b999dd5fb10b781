// A user of libcualloc on the mock driver. Its argument names a case, which exits with 0 if it passes.
#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cualloc.h"

long mockCalls(const char *name);
long mockTakeViolations(char *text, size_t size);

#define MIB ((size_t)1 << 20)
#define CHECK(condition) \
  ((condition) ? (void)0 : (printf("line %d: %s; last error: %s\n", __LINE__, #condition, cualloc_last_error()), exit(1)))
#define OK(call) CHECK((call) == 0)
#define LAST(status, words) CHECK(cualloc_last_status() == (status) && strstr(cualloc_last_error(), words))

static long long counter(int device, const char *name) {
  char *json = cualloc_stats(device), key[100];
  snprintf(key, sizeof key, "\"%s\":", name);
  CHECK(json && strstr(json, key));
  long long value = atoll(strstr(json, key) + strlen(key));
  free(json);
  return value;
}

static long long live(int device) { return counter(device, "allocation.all.current"); }

static void use_device(int device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
}

static CUstream new_stream(void) {
  CUstream stream;
  use_device(0);
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static void basics(void) {
  CHECK(!cualloc_malloc(0, 0, NULL));
  CHECK(cualloc_last_status() == CUALLOC_OK && !*cualloc_last_error());
  cualloc_free(NULL, 0, 0, NULL);
  OK(cualloc_last_status());
  void *p = cualloc_malloc(1000, 0, NULL);
  CHECK(p && (uintptr_t)p % 256 == 0 && live(0) == 1);
  cualloc_free(p, 1000, 0, NULL);
  CHECK(live(0) == 0 && cualloc_malloc(1000, 0, CU_STREAM_LEGACY) == p);
  cualloc_free(p, 1000, 0, CUALLOC_OWN_STREAM);
  cualloc_empty_cache();
  CHECK(counter(0, "reserved_bytes.all.current") == 0);

  OK(cualloc_configure(0, "memory_limit:8MiB"));
  CHECK(!cualloc_malloc(64 * MIB, 0, NULL));
  LAST(CUALLOC_OUT_OF_MEMORY, "memory_limit");
  CHECK(cualloc_malloc(1, 0, NULL));
  LAST(CUALLOC_OK, "memory_limit"); // the text outlives a library's cleaning up
}

static void misuse(void) {
  cualloc_free((void *)4096, 1, 0, NULL);
  LAST(CUALLOC_BAD_POINTER, "nothing was allocated");
  char *kept = cualloc_malloc(4096, 0, NULL), *freed = cualloc_malloc(4096, 0, NULL);
  cualloc_free(freed, 4096, 0, NULL);
  void *bad[] = {freed, kept + 512, (void *)1, &kept, (void *)-1};
  for (int i = 0; i < 5; i++) {
    cualloc_free(bad[i], 4096, 0, NULL);
    LAST(CUALLOC_BAD_POINTER, "0x");
    cualloc_record_stream(bad[i], NULL);
    LAST(CUALLOC_BAD_POINTER, "no buffer");
  }
  int devices[] = {-1, 1, 64, INT32_MAX};
  for (int i = 0; i < 4; i++) {
    CHECK(!cualloc_malloc(1, devices[i], NULL));
    LAST(CUALLOC_FAILED, "no such CUDA device");
    cualloc_free(kept, 4096, devices[i], NULL);
    CHECK(cualloc_last_status() != CUALLOC_OK);
  }
  CHECK(!cualloc_malloc(SIZE_MAX, 0, NULL));
  LAST(CUALLOC_FAILED, "negative");
  CHECK(!cualloc_malloc(1, 0, CUALLOC_OWN_STREAM));
  LAST(CUALLOC_FAILED, "only for a free");
  CHECK(cualloc_configure(0, NULL) && cualloc_write_snapshot(0, NULL) && cualloc_start_trace(0, NULL));
  CHECK(cualloc_get_mem_handler(0, NULL) && cualloc_configure(0, "no_such_key:1") && cualloc_start_trace(0, "no/such/folder"));
  CHECK(live(0) == 1);
}

// Leaves a copy of a buffer pending on a second stream, frees the buffer, and overwrites the next
// allocation. Returns whether the copy still got the old bytes.
static int copy_survives(CUstream second, void *recorded, void *freed_on) {
  unsigned char byte = 1;
  void *from = cualloc_malloc(MIB, 0, NULL), *to = cualloc_malloc(MIB, 0, NULL);
  OK(cuMemcpyHtoD((CUdeviceptr)from, &byte, 1));
  OK(cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, 1, second));
  if (recorded) cualloc_record_stream(from, recorded);
  cualloc_free(from, MIB, 0, freed_on);
  void *next = cualloc_malloc(MIB, 0, NULL);
  byte = 2;
  OK(cuMemcpyHtoD((CUdeviceptr)next, &byte, 1));
  OK(cuStreamSynchronize(second));
  OK(cuMemcpyDtoH(&byte, (CUdeviceptr)to, 1));
  cualloc_free(next, MIB, 0, NULL);
  cualloc_free(to, MIB, 0, NULL);
  cualloc_empty_cache();
  CHECK(live(0) == 0);
  return byte == 1;
}

static void streams(void) {
  CUstream second = new_stream();
  CHECK(!copy_survives(second, NULL, NULL));
  CHECK(copy_survives(second, second, NULL));
  CHECK(copy_survives(second, second, CUALLOC_OWN_STREAM));
  CHECK(copy_survives(second, NULL, second));
  CHECK(copy_survives(second, CUALLOC_OWN_STREAM, CUALLOC_OWN_STREAM)); // the record fails, so the free waits

  void *orphan = cualloc_malloc(MIB, 0, second);
  OK(cuStreamDestroy(second));
  cualloc_free(orphan, MIB, 0, CUALLOC_OWN_STREAM);
  cualloc_empty_cache();
  OK(cualloc_last_status());
  CHECK(counter(0, "reserved_bytes.all.current") == 0);
}

static unsigned char first_byte(void *ptr) {
  unsigned char byte;
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(&byte, (CUdeviceptr)ptr, 1));
  return byte;
}

static void *filled(unsigned char byte, CUstream stream) {
  void *ptr = cualloc_malloc(512, 0, stream);
  CHECK(ptr);
  OK(cuMemsetD8Async((CUdeviceptr)ptr, byte, 512, stream));
  return ptr;
}

// The graph copies a buffer from before its capture through scratch memory, and frees both.
static void capture_on(CUstream stream, CUstream of_input, void *freed_on, bool allocates) {
  CUgraph graph;
  CUgraphExec exec;
  void *input = filled(7, of_input), *output = filled(0, stream), *later[8];
  cualloc_free(filled(0, stream), 512, 0, stream); // the cache has room
  OK(cuCtxSynchronize());
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  void *scratch = allocates ? filled(0, stream) : input;
  if (allocates) OK(cuMemcpyDtoDAsync((CUdeviceptr)scratch, (CUdeviceptr)input, 512, stream));
  OK(cuMemcpyDtoDAsync((CUdeviceptr)output, (CUdeviceptr)scratch, 512, stream));
  if (allocates) cualloc_free(scratch, 512, 0, freed_on);
  OK(cualloc_last_status());
  if (of_input != stream && freed_on != stream) cualloc_record_stream(input, stream);
  OK(cualloc_last_status());
  cualloc_free(input, 512, 0, freed_on);
  OK(cualloc_last_status());
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiate(&exec, graph, 0));
  OK(cuGraphDestroy(graph));

  cualloc_empty_cache();
  for (int i = 0; i < 8; i++) later[i] = filled(9, i % 2 ? stream : of_input);
  OK(cuCtxSynchronize());
  OK(cuGraphLaunch(exec, stream));
  CHECK(first_byte(output) == 7);
  for (int i = 0; i < 8; i++) {
    CHECK(first_byte(later[i]) == 9);
    cualloc_free(later[i], 512, 0, CUALLOC_OWN_STREAM);
  }
  cualloc_free(output, 512, 0, stream);
  OK(cuGraphExecDestroy(exec));
  cualloc_empty_cache();
  CHECK(counter(0, "reserved_bytes.all.current") == 0);
}

static void capture(void) {
  CUstream stream = new_stream();
  for (int allocates = 0; allocates < 2; allocates++) {
    capture_on(stream, stream, stream, allocates);
    capture_on(stream, NULL, stream, allocates);
    capture_on(stream, NULL, CUALLOC_OWN_STREAM, allocates);
  }
  capture_on(stream, stream, CUALLOC_OWN_STREAM, true);
}

static void per_thread_capture(void) {
  CUgraph graph;
  use_device(0);
  void *before = cualloc_malloc(512, 0, CU_STREAM_PER_THREAD);
  OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(!cualloc_malloc(512, 0, CU_STREAM_PER_THREAD)); // although the cache has room
  LAST(CUALLOC_CAPTURING, "capture on a created stream");
  cualloc_free(before, 512, 0, CU_STREAM_PER_THREAD);
  CHECK(cualloc_last_status() == CUALLOC_CAPTURING);
  OK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
  CHECK(live(0) == 1);
  cualloc_free(before, 512, 0, CU_STREAM_PER_THREAD);
  CHECK(live(0) == 0 && cualloc_malloc(512, 0, CU_STREAM_PER_THREAD) == before);
}

static void handler(void) {
  cualloc_mem_handler h;
  CUstream stream = new_stream();
  void *p;
  CHECK(cualloc_get_mem_handler(5, &h) == CUALLOC_FAILED);
  OK(cualloc_get_mem_handler(0, &h));
  OK(strcmp(h.name, "cualloc"));
  OK(h.device_alloc(h.ctx, &p, MIB, stream));
  CHECK(p && live(0) == 1);
  OK(h.device_free(h.ctx, p, MIB, stream));
  CHECK(h.device_free(h.ctx, p, MIB, stream) == CUALLOC_BAD_POINTER);
  CHECK(h.device_alloc(h.ctx, &p, MIB << 22, stream) == CUALLOC_OUT_OF_MEMORY && !p);
  CHECK(h.device_alloc(h.ctx, NULL, 1, stream) && h.device_alloc(NULL, &p, 1, stream) && live(0) == 0);
}

static atomic_bool stop;

static void *churn(void *number) {
  char own_text[40];
  CHECK(!*cualloc_last_error());
  snprintf(own_text, sizeof own_text, " %d is not", 100 + (int)(intptr_t)number);
  CHECK(!cualloc_malloc(1, 100 + (intptr_t)number, NULL));
  for (int i = 0; i < 2000 || !stop; i++) {
    cualloc_free(cualloc_malloc(512 << i % 12, 0, NULL), 0, 0, NULL);
    LAST(CUALLOC_OK, own_text);
  }
  return NULL;
}

// Runs f while other threads fail, allocate and free.
static void beside_threads(void (*f)(void)) {
  pthread_t threads[4];
  for (intptr_t i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, churn, (void *)i));
  f();
  stop = 1;
  for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
  CHECK(live(0) == 0 && !*cualloc_last_error());
}

static void fork_often(void) {
  cualloc_mem_handler h;
  OK(cualloc_get_mem_handler(0, &h));
  void *p = cualloc_malloc(1, 0, NULL);
  for (int i = 0; i < 20; i++) {
    if (fork() == 0) {
      alarm(30);
      cualloc_free(p, 1, 0, NULL);
      LAST(CUALLOC_FORKED, "forked");
      cualloc_record_stream(p, NULL);
      cualloc_empty_cache();
      cualloc_mark_step();
      CHECK(!cualloc_malloc(1, 0, NULL) && !cualloc_metrics() && !cualloc_stats(0));
      CHECK(h.device_free(h.ctx, p, 1, NULL) && h.device_alloc(h.ctx, &p, 1, NULL) && !p && cualloc_get_mem_handler(0, &h));
      CHECK(cualloc_configure(0, "") && cualloc_write_snapshot(0, "x") && cualloc_start_trace(0, "x") && cualloc_stop_trace(0));
      exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
  }
  cualloc_free(p, 1, 0, NULL);
}

static void threads_and_forks(void) { beside_threads(fork_often); }

static void two_devices(void) {
  CUstream second = new_stream();
  void *there = cualloc_malloc(MIB, 1, NULL), *here = cualloc_malloc(MIB, 0, NULL);
  CHECK(live(0) == 1 && live(1) == 1);
  if (getenv("CUALLOC_CONF")) { // pages, which cuCtxEnablePeerAccess would not cover
    OK(cuMemcpyDtoDAsync((CUdeviceptr)here, (CUdeviceptr)there, MIB, second));
    OK(cuStreamSynchronize(second));
  }
  cualloc_record_stream(there, NULL);
  OK(cualloc_last_status());
  cualloc_free(there, MIB, 0, NULL);
  LAST(CUALLOC_BAD_POINTER, "not in this allocator");
  char *metrics = cualloc_metrics();
  CHECK(strstr(metrics, "device=\"0\"") && strstr(metrics, "device=\"1\""));
  cualloc_free(there, MIB, 1, NULL);
  cualloc_empty_cache();
  CHECK(live(0) == 1 && counter(1, "reserved_bytes.all.current") == 0);
}

// With no setting, device 1 changes to pages after both devices are in use. Peer access is still the program's to enable.
static void peer_of_later_pages(void) {
  CUcontext owner;
  void *here = cualloc_malloc(512, 0, NULL);
  OK(cualloc_configure(1, "memory_limit:32MiB"));
  cualloc_free(cualloc_malloc(16 * MIB, 1, NULL), 0, 1, NULL);
  void *there = cualloc_malloc(32 * MIB, 1, NULL);
  CHECK(there && mockCalls("cuMemCreate") > 0);
  use_device(1);
  OK(cuCtxGetCurrent(&owner));
  OK(cuMemsetD8Async((CUdeviceptr)there, 7, 1, NULL));
  OK(cuCtxSynchronize());
  use_device(0);
  if (getenv("MOCKCUDA_PEER_ACCESS")) return; // the devices are no peers, and pages work all the same
  OK(cuCtxEnablePeerAccess(owner, 0));
  OK(cuMemcpyDtoDAsync((CUdeviceptr)here, (CUdeviceptr)there, 1, NULL));
  CHECK(first_byte(here) == 7);
}

// A copy on a stream of device 1 is pending while its source on device 0 is freed and the next buffer written.
static void copy_on_another_device(CUdeviceptr to, CUstream stream, int present_device, bool records) {
  use_device(0);
  void *from = filled(1, NULL);
  OK(cuCtxSynchronize());
  use_device(1);
  OK(cuMemsetD8Async(to, 0, 1, stream));
  OK(cuMemcpyDtoDAsync(to, (CUdeviceptr)from, 1, stream));
  use_device(present_device);
  if (records) cualloc_record_stream(from, stream);
  OK(cualloc_last_status());
  cualloc_free(from, 512, 0, records ? CUALLOC_OWN_STREAM : stream);
  OK(cualloc_last_status());
  use_device(0);
  void *next = filled(2, NULL);
  CHECK(next != from); // so the free did not wait
  OK(cuCtxSynchronize());
  use_device(1);
  CHECK(first_byte((void *)to) == 1);
  cualloc_free(next, 512, 0, NULL);
  cualloc_empty_cache();
  CHECK(counter(0, "reserved_bytes.all.current") == 0);
}

static void stream_of_another_device(void) {
  CUcontext first;
  CUstream stream;
  CUdeviceptr to;
  CUgraph graph;
  use_device(0);
  OK(cuCtxGetCurrent(&first));
  use_device(1);
  OK(cuCtxEnablePeerAccess(first, 0));
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuMemAlloc(&to, 512));
  for (int in_use = 0; in_use < 2; in_use++) {
    copy_on_another_device(to, stream, 0, true);
    copy_on_another_device(to, stream, 0, false);
    copy_on_another_device(to, NULL, 1, true);
    CHECK(cualloc_malloc(512, 1, stream));
  }
  copy_on_another_device(to, NULL, 0, true); // as PyTorch does it
  CHECK(!cualloc_malloc(512, 0, stream));
  LAST(CUALLOC_FAILED, "another device");

  void *used = cualloc_malloc(512, 0, NULL);
  cualloc_record_stream(used, stream);
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  cualloc_free(used, 512, 0, CUALLOC_OWN_STREAM);
  LAST(CUALLOC_CAPTURING, "of device 1");
  cualloc_free(used, 512, 0, stream);
  LAST(CUALLOC_CAPTURING, "another device");
  OK(cuStreamEndCapture(stream, &graph));
  cualloc_free(used, 512, 0, NULL);
  CHECK(live(0) == 0);
}

// Returns what the thread's cache holds. As with the runtime, the thread needs no context first.
static void *on_own_default_stream(void *unused) {
  (void)unused;
  void *p = cualloc_malloc(MIB, 0, CU_STREAM_PER_THREAD);
  CHECK(p);
  cualloc_free(p, MIB, 0, CU_STREAM_PER_THREAD);
  OK(cualloc_last_status());
  use_device(0);
  CHECK(cualloc_malloc(MIB, 0, CU_STREAM_PER_THREAD) == p);
  cualloc_free(p, MIB, 0, CU_STREAM_PER_THREAD);
  return p;
}

static void per_thread(void) {
  pthread_t thread;
  use_device(0);
  void *mine = on_own_default_stream(NULL), *theirs;
  OK(pthread_create(&thread, NULL, on_own_default_stream, NULL));
  OK(pthread_join(thread, &theirs));
  CHECK(theirs != mine && live(0) == 0);
}

static void one_trace_for_two_devices(void) {
  CHECK(cualloc_malloc(1, 0, NULL) && !cualloc_malloc(1, 1, NULL));
  LAST(CUALLOC_FAILED, "{device}");
}

static void bad_settings(void) {
  CHECK(!cualloc_malloc(1, 0, NULL));
  LAST(CUALLOC_FAILED, "memory_limit");
}

static void step(void) {
  cualloc_free(cualloc_malloc(1234, 0, NULL), 0, 0, CUALLOC_OWN_STREAM);
  cualloc_mark_step();
}

static void files(void) {
  OK(cualloc_start_trace(0, "stopped.trace"));
  step();
  CHECK(cualloc_start_trace(0, "stopped.trace") == CUALLOC_FAILED);
  OK(cualloc_stop_trace(0));
  OK(cualloc_start_trace(0, "running.trace"));
  step();
  CHECK(cualloc_malloc(777, 0, NULL));
  OK(cualloc_write_snapshot(0, "snapshot.pickle"));
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
  struct {
    const char *name;
    void (*run)(void);
  } cases[] = {CASE(basics), CASE(misuse), CASE(streams), CASE(capture), CASE(handler), CASE(threads_and_forks),
               CASE(two_devices), CASE(one_trace_for_two_devices), CASE(bad_settings), CASE(step), CASE(files),
               CASE(peer_of_later_pages), CASE(stream_of_another_device), CASE(per_thread), CASE(per_thread_capture)};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (argc == 2 && strcmp(argv[1], cases[i].name) == 0) {
      char first[500];
      cases[i].run();
      return mockTakeViolations(first, sizeof first) != 0;
    }
  }
  return 2;
}
