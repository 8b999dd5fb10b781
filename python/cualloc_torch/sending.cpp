#include "sending.h"

#include "buffers.h"

namespace shim::sending {
namespace {

cca::ShareableHandle share_pages(Device device, void *ptr) {
  char *text = nullptr;
  ptrdiff_t offset = 0;
  TORCH_CHECK(library::api.share_pages(device, ptr, &text, &offset) == 0, "cualloc: this tensor lies on pages, which cannot be sent from here (",
              library::api.last_error(), "). Send a CPU tensor, or set expandable_segments:False in CUALLOC_CONF");
  std::unique_ptr<char, void (*)(void *)> owned(text, std::free);
  return {offset, std::string("cualloc's pages ") + text};  // _receiving.py knows it by these words
}

}  // namespace

cca::ShareableHandle share(void *ptr) {
  any = true;
  auto buffer = buffers::find(ptr);
  if (!buffer) return native->shareIpcHandle(ptr);
  cualloc_torch_placement place = library::placement(buffer->device, ptr);
  TORCH_CHECK(!place.on_host, "cualloc: this tensor has overflowed to the host, and cannot be sent to another process. ",
              "Send a CPU tensor, or set host_overflow:off in CUALLOC_CONF");
  if (place.on_pages) return share_pages(buffer->device, ptr);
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
