// PyTorch's hooks, over libcualloc. PyTorch takes NULL for an address, so a failure must be an
// exception, and that may be thrown only here: it cannot unwind through Go.
//
// This needs no CUDA header. The Python module passes in the library's functions.
#include <c10/util/Exception.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

namespace {

// From cualloc.h, which is not installed with this file.
constexpr int kOutOfMemory = 2;
void *const kOwnStream = reinterpret_cast<void *>(-1);

struct Library {
  void *(*malloc)(size_t size, int device, void *stream);
  void (*free)(void *ptr, size_t size, int device, void *stream);
  int (*configure)(int device, const char *conf);
  int (*last_status)();
  const char *(*last_error)();
  int32_t (*current_stream)(int32_t device, void **stream);  // PyTorch's aoti_torch_get_current_cuda_stream
} library;

using PoolId = std::pair<unsigned long long, unsigned long long>;

std::atomic<int> open_captures;

// PyTorch passes the stream of the allocation, which may have been destroyed since. During a
// capture the current stream is named, so that the graph keeps a tensor that it may have used.
void *stream_of_free(int device) {
  void *current = nullptr;
  return open_captures > 0 && library.current_stream(device, &current) == 0 && current ? current : kOwnStream;
}

[[noreturn]] void throw_last_error() {
  std::string text = library.last_error();
  // Programs that retry with a smaller batch look for PyTorch's opening words.
  if (library.last_status() == kOutOfMemory) C10_THROW_ERROR(OutOfMemoryError, "CUDA out of memory. " + text);
  C10_THROW_ERROR(Error, text);
}

}  // namespace

extern "C" {

void cualloc_torch_bind(const Library *functions) { library = *functions; }

void *cualloc_torch_malloc(size_t size, int device, void *stream) {
  void *ptr = library.malloc(size, device, stream);
  if (!ptr && size != 0) throw_last_error();
  return ptr;
}

void cualloc_torch_free(void *ptr, size_t size, int device, void *) { library.free(ptr, size, device, stream_of_free(device)); }

void cualloc_torch_begin_capture(int, PoolId, std::function<bool(void *)>) { open_captures++; }

void cualloc_torch_end_capture(int, PoolId) { open_captures--; }

void cualloc_torch_set_fraction(double fraction, int device) {
  // With no decimal point, which would depend on the locale.
  std::string conf = "per_process_memory_fraction:" + std::to_string(std::llround(fraction * 1e9)) + "e-9";
  if (library.configure(device, conf.c_str()) != 0) throw_last_error();
}
}
