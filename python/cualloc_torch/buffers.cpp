#include "buffers.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/GPUTrace.h>
#include <c10/util/flat_hash_map.h>

#include <mutex>

#include "counters.h"
#include "deferred.h"
#include "history.h"
#include "native_call.h"
#include "sending.h"
#include "settings.h"
#include "shortage.h"

namespace shim::buffers {
namespace {

using counters::Side;

std::mutex mutex;
auto &table = *new ska::flat_hash_map<const void *, Buffer>;

std::optional<Buffer> take(const void *ptr) {
  std::lock_guard lock(mutex);
  auto entry = table.find(ptr);
  if (entry == table.end()) return std::nullopt;
  Buffer buffer = std::move(entry->second);
  table.erase(entry);
  return buffer;
}

bool wants_label(Device device) { return history::on || settings::records_stacks(device); }

}  // namespace

void *allocate(size_t size, Device device, cudaStream_t stream) {
  if (size == 0) return nullptr;
  TORCH_CHECK(device < library::device_count, "Allocator not initialized for device ", int{device}, ": did you call init?");
  if (pools::active && pools::wants(device, stream)) return shortage::allocate_natively(size, device, stream);
  if (deferred::any) deferred::flush();
  if (sending::any) sending::reclaim_for(size);

  counters::use(Side::kOurs);
  void *ptr = library::api.malloc(size, device, stream);
  if (!ptr) return shortage::borrow_or_throw(size, device, stream);

  Buffer buffer{device, wants_label(device), stream, nullptr};
  if (history::on) buffer.context = history::note_allocation(device, ptr);
  if (buffer.labelled) history::label(device, ptr);
  {
    std::lock_guard lock(mutex);
    table.emplace(ptr, std::move(buffer));
  }
  if (c10::memoryProfilingEnabled()) counters::report_to_profiler(device, ptr, false);
  if (auto *tracer = c10::impl::GPUTrace::get_trace()) (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(ptr));
  return ptr;
}

void release(void *ptr) {
  if (!ptr || (sending::any && NativeCall::postpone(ptr))) return;
  std::optional<Buffer> buffer = take(ptr);
  if (!buffer) {
    NativeCall call;
    native_deleter(ptr);
    return;
  }
  Device device = buffer->device;
  if (auto *tracer = c10::impl::GPUTrace::get_trace()) (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(ptr));
  if (c10::memoryProfilingEnabled()) counters::report_to_profiler(device, ptr, true);
  if (history::on) history::note_free(device, ptr, buffer->context);
  deferred::run([=] {
    counters::use(Side::kOurs);
    library::api.free(ptr, 0, device, library::kOwnStream);  // its stream may have been destroyed
  });
}

void record_stream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) {
  void *ptr = data.get();
  if (!ptr) return;
  std::optional<Buffer> buffer = find(ptr);
  if (!buffer && data.get_deleter() == release) {
    // Native passes over a pointer with another deleter than its own. With no context, none is called.
    native->recordStream(c10::DataPtr(ptr, nullptr, native_deleter, data.device()), stream);
    return;
  }
  if (buffer && buffer->device == stream.device_index() && buffer->stream == stream.stream()) return;
  // Memory that is not in the table may be the library's all the same, by DLPack from a Go program.
  deferred::run([=] {
    c10::DeviceGuard guard(stream.device());  // a default stream's handle does not say whose it is
    library::api.record_stream(ptr, stream.stream());
  });
}

void label_the_rest() {
  std::lock_guard lock(mutex);
  for (auto &[ptr, buffer] : table) {
    if (buffer.labelled || !wants_label(buffer.device)) continue;
    buffer.labelled = true;
    library::api.label(buffer.device, const_cast<void *>(ptr), "(made before lines were recorded)");
  }
}

std::optional<Buffer> find(const void *ptr) {
  std::lock_guard lock(mutex);
  auto entry = table.find(ptr);
  return entry == table.end() ? std::nullopt : std::optional(entry->second);
}

}  // namespace shim::buffers
