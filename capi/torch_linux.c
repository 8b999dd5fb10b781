// The table of torch_api.h.
#include "_cgo_export.h"
#include "internal.h"

// Runs a call into Go unless this is a forked child, and gives its status.
#define STATUS_OF(call) (cualloc_begin() ? (call) : (void)0, cualloc_last_status())

static void (*relieve)(int device);

void cualloc_relieve(int device) { relieve(device); }

static int start(void (*callback)(int device)) {
  extern char **environ;
  relieve = callback;
  return STATUS_OF(cuallocGoTorchStart(environ));
}

static int configure_all(const char *conf) { return STATUS_OF(cuallocGoTorchConfigure((char *)conf)); }

static int share_limit(int device, int64_t reserved) { return STATUS_OF(cuallocGoTorchShareLimit(device, reserved)); }

static int describe(int device, cualloc_torch_device *out) { return STATUS_OF(cuallocGoTorchDevice(device, out)); }

static int available(int device, void *stream, int64_t *out) {
  return STATUS_OF(cuallocGoTorchAvailable(device, (uintptr_t)stream, cualloc_identify(stream), out));
}

static int share_pages(int device, void *ptr, char **handle, ptrdiff_t *offset) {
  return STATUS_OF(cuallocGoTorchSharePages(device, (uintptr_t)ptr, handle, offset));
}

static int counters(int device, bool then_reset_peaks, cualloc_torch_counters *out) {
  return STATUS_OF(cuallocGoTorchCounters(device, then_reset_peaks, out));
}

static int placement(int device, void *ptr, cualloc_torch_placement *out) {
  return STATUS_OF(cuallocGoTorchPlacement(device, (uintptr_t)ptr, out));
}

static int label(int device, void *ptr, const char *text) { return STATUS_OF(cuallocGoTorchLabel(device, (uintptr_t)ptr, (char *)text)); }

static int holders(int device, char **lines) { return STATUS_OF(cuallocGoTorchHolders(device, lines)); }

static int snapshot(int device, cualloc_torch_record **records, size_t *count) {
  return STATUS_OF(cuallocGoTorchSnapshot(device, records, count));
}

const cualloc_torch_api cualloc_torch_functions = {
    .version = CUALLOC_TORCH_API_VERSION,
    .malloc = cualloc_malloc,
    .free = cualloc_free,
    .record_stream = cualloc_record_stream,
    .empty_cache = cualloc_empty_cache,
    .configure = cualloc_configure,
    .last_status = cualloc_last_status,
    .last_error = cualloc_last_error,
    .start = start,
    .configure_all = configure_all,
    .share_limit = share_limit,
    .device = describe,
    .available = available,
    .share_pages = share_pages,
    .counters = counters,
    .placement = placement,
    .label = label,
    .holders = holders,
    .snapshot = snapshot,
};
