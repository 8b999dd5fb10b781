// Asks the driver about a caller's stream. From Go, each question would cost more than a hit.
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "internal.h"

static int (*is_capturing)(void *stream, int *capture_status);
static int (*get_id)(void *stream, unsigned long long *id);
static int (*get_context)(void *stream, void **context);
static int (*push_context)(void *context), (*pop_context)(void **context), (*get_device)(int *device);
static atomic_bool has_driver, has_simulator;

static void find_driver(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver) {
    is_capturing = dlsym(driver, "cuStreamIsCapturing");
    get_id = dlsym(driver, "cuStreamGetId");
    get_context = dlsym(driver, "cuStreamGetCtx");
    push_context = dlsym(driver, "cuCtxPushCurrent_v2");
    pop_context = dlsym(driver, "cuCtxPopCurrent_v2");
    get_device = dlsym(driver, "cuCtxGetDevice");
    has_driver = is_capturing && get_id && get_context && push_context && pop_context && get_device;
  }
}

void cualloc_note_device(bool simulated) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (simulated) {
    has_simulator = true;
  } else {
    pthread_once(&once, find_driver);
  }
}

uint64_t cualloc_identify(void *stream) {
  bool legacy = (uintptr_t)stream <= 1;
  if (legacy || stream == CUALLOC_OWN_STREAM || !has_driver || has_simulator) return STREAM_UNKNOWN;
  // In this order, because asking for the id would ruin a capture.
  int capture_status;
  if (is_capturing(stream, &capture_status) != 0) return STREAM_UNKNOWN;
  if (capture_status != 0) return STREAM_CAPTURING;
  unsigned long long id;
  return get_id(stream, &id) == 0 ? id : STREAM_UNKNOWN;
}

uint64_t cualloc_identify_per_thread(void) { return cualloc_identify((void *)2); }

int cualloc_device_of(uintptr_t stream) {
  void *context;
  int device, capture_status;
  if (!has_driver || has_simulator) return -1;
  if (stream <= 2) return get_device(&device) == 0 ? device : -1;
  // Asking for its context might ruin a capture.
  if (is_capturing((void *)stream, &capture_status) != 0 || capture_status != 0) return -1;
  if (get_context((void *)stream, &context) != 0 || push_context(context) != 0) return -1;
  if (get_device(&device) != 0) device = -1;
  pop_context(&context);
  return device;
}
