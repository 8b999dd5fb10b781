#include "sending.h"

#include <c10/core/DeviceGuard.h>

#include "buffers.h"
#include "pools.h"

namespace shim::sending {
namespace {

constexpr char kOnPages[] = "cualloc: this tensor lies on pages, which cannot be sent to another process";
constexpr char kAvoidPages[] = ", or set expandable_segments:False in CUALLOC_CONF";

}  // namespace

bool has_pages() noexcept {
  cualloc_torch_counters counters;
  for (Device device = 0; device < library::device_count; device++) {
    if (library::api.counters(device, false, &counters) == 0 && counters.has_pages) return true;
  }
  return false;
}

void prepare(c10::StorageImpl &storage) {
  void *ptr = storage.data_ptr().get();
  auto buffer = buffers::find(ptr);
  // Moving memory that the storage only borrows would part it from its owner.
  if (!buffer || storage.data_ptr().get_deleter() != buffers::release || !library::placement(buffer->device, ptr).on_pages) return;
  TORCH_CHECK(pools::latest_capture_of_a_live_graph() <= buffer->latest_capture && !pools::capturing(), kOnPages,
              ", and it cannot move since a CUDA graph may use its address. Send a clone", kAvoidPages);
  TORCH_CHECK(!buffer->exported, kOnPages, ", and it cannot move since another library has its address. Send a clone", kAvoidPages);

  c10::DeviceGuard guard(storage.device());
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(buffer->device).stream();
  void *to = nullptr;
  try {
    to = buffers::allocate_plain(std::max<size_t>(storage.nbytes(), 1), buffer->device, buffer->stream);
  } catch (const c10::OutOfMemoryError &error) {
    C10_THROW_ERROR(OutOfMemoryError, c10::str(error.what_without_backtrace(), "\n", kOnPages, ", and there is no room to move it. Send a CPU tensor", kAvoidPages));
  }
  c10::DataPtr moved(to, to, buffers::release, storage.device());
  // Work on any stream may have written it, and may read it next.
  c10::cuda::device_synchronize();
  C10_CUDA_CHECK(cudaMemcpyAsync(to, ptr, storage.nbytes(), cudaMemcpyDeviceToDevice, stream));
  C10_CUDA_CHECK(cudaStreamSynchronize(stream));
  storage.set_data_ptr(std::move(moved));
}

cca::ShareableHandle share(void *ptr) {
  any = true;
  auto buffer = buffers::find(ptr);
  if (!buffer) return native->shareIpcHandle(ptr);
  cualloc_torch_placement place = library::placement(buffer->device, ptr);
  TORCH_CHECK(!place.on_host, "cualloc: this tensor has overflowed to the host, and cannot be sent to another process. ",
              "Send a CPU tensor, or set host_overflow:off in CUALLOC_CONF");
  TORCH_CHECK(!place.on_pages, kOnPages, ". Send a clone with torch.multiprocessing", kAvoidPages);
  cudaIpcMemHandle_t handle;
  C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, reinterpret_cast<void *>(place.base)));
  // Every release takes a handle with no header for one of cudaMalloc's.
  return {static_cast<ptrdiff_t>(reinterpret_cast<uintptr_t>(ptr) - place.base), std::string(handle.reserved, sizeof handle.reserved)};
}

void reclaim() {
  auto *registry = c10::FreeCudaMemoryCallbacksRegistry();
  for (const std::string &name : registry->Keys()) registry->Create(name)->Execute();
}

}  // namespace shim::sending
