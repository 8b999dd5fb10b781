#include "shortage.h"

#include <c10/core/DeviceGuard.h>

#include <mutex>

#include "counters.h"
#include "deferred.h"
#include "history.h"
#include "interpreter.h"
#include "native_call.h"
#include "sending.h"
#include "settings.h"

namespace shim::shortage {
namespace {

using counters::Side;

std::mutex mutex;
auto &observers = *new std::vector<cca::OutOfMemoryObserver>;

int64_t reserved_natively(Device device) { return native->getDeviceStats(device).reserved_bytes[0].current; }

std::string mib(int64_t bytes) { return std::to_string(bytes >> 20) + " MiB"; }

size_t free_bytes(Device device) {
  c10::DeviceGuard guard(c10::Device(c10::kCUDA, device));
  size_t free = 0, total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return free;
}

void empty_ours() {
  deferred::run([] {
    counters::use(Side::kOurs);
    library::api.empty_cache();
  });
}

void empty_native() {
  counters::use(Side::kNative);
  native->emptyCache();
}

void collect() {
  interpreter::collect_garbage();
  if (sending::any) sending::reclaim();
}

// Returns null if there is no room, and then native's message.
void *try_natively(size_t size, Device device, cudaStream_t stream, std::string &message) {
  settings::share_limit(device);
  NativeCall call;
  try {
    return native->raw_alloc_with_stream(size, stream);
  } catch (const c10::OutOfMemoryError &error) {
    message = error.what_without_backtrace();
    return nullptr;
  }
}

[[noreturn]] void fail(size_t size, Device device, const std::string &message) {
  counters::count_failure(device);
  DeviceStats stats = counters::read(device);
  c10::reportOutOfMemoryToProfiler(size, stats.allocated_bytes[0].current, stats.reserved_bytes[0].current, c10::Device(c10::kCUDA, device));
  std::unique_lock lock(mutex);
  auto to_call = observers;
  lock.unlock();
  for (auto &observer : to_call) observer(device, size, library::describe(device).limit_bytes, free_bytes(device));
  C10_THROW_ERROR(OutOfMemoryError, message);
}

}  // namespace

void relieve(int device) noexcept {
  try {
    collect();
    if (reserved_natively(device) > 0 && !pools::capturing()) empty_native();
    counters::use(Side::kOurs);
  } catch (const std::exception &) {
    // It cannot unwind through Go. The allocation fails with its own error, or a later call with this one.
  }
}

void *borrow_or_throw(size_t size, Device device, cudaStream_t stream) {
  int status = library::api.last_status();
  constexpr size_t kLargest = size_t{1} << 60;  // the library calls more than this invalid
  if (status != library::kOutOfMemory && size <= kLargest) library::check(status);
  // Programs that retry with a smaller batch look for PyTorch's opening words.
  std::string message = std::string("CUDA out of memory. ") + library::api.last_error(), ignored;
  if (history::on) history::note_failure(device);
  if (void *ptr = pools::any_lent(device) ? try_natively(size, device, stream, ignored) : nullptr) return ptr;
  if (int64_t reserved = reserved_natively(device)) {
    message += "\nPools:     " + mib(reserved) +
               " is reserved for this program's CUDA graphs and MemPools. It counts above as held by others, and is taken"
               " off any limit. Delete those that are no longer needed.";
  }
  fail(size, device, message);
}

void *allocate_natively(size_t size, Device device, cudaStream_t stream) {
  std::string message;
  if (void *ptr = try_natively(size, device, stream, message)) return ptr;
  empty_ours();
  if (void *ptr = try_natively(size, device, stream, message)) return ptr;
  collect();
  empty_ours();
  if (void *ptr = try_natively(size, device, stream, message)) return ptr;

  cualloc_torch_counters ours = library::counters(device);
  message += "\ncualloc: those figures cover only CUDA graphs and MemPools. For other tensors " +
             mib(ours.reserved_bytes[0].current) + " is reserved and " + mib(ours.allocated_bytes[0].current) + " allocated.";
  char *lines = nullptr;
  if (library::api.holders(device, &lines) == 0 && lines) message += std::string("\nHeld by:") + lines;
  std::free(lines);
  fail(size, device, message);
}

void make_room_for_capture(Device device) {
  if (pools::capturing()) return;
  cualloc_torch_counters ours = library::counters(device);
  cualloc_torch_device limits = library::describe(device);
  int64_t reserved = ours.reserved_bytes[0].current, idle = reserved - ours.allocated_bytes[0].current;
  int64_t room = std::min<int64_t>(free_bytes(device), limits.limit_bytes - reserved);
  // Emptying waits for the device, so it must add an eighth to the graph's room.
  if (idle > room / 8) empty_ours();
}

void empty_caches() {
  if (library::device_count == 0) return;
  if (sending::any) sending::reclaim();
  empty_ours();
  counters::without_counting_waits(empty_native);  // the program asked once
}

void observe(cca::OutOfMemoryObserver observer) {
  std::lock_guard lock(mutex);
  observers.push_back(std::move(observer));
}

}  // namespace shim::shortage
