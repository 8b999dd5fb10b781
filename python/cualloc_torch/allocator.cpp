// The shim: PyTorch's allocator interface, over libcualloc.
//
// Tensors come from the library. Private pools, for CUDA graphs and MemPool, stay with PyTorch's own
// allocator ("native"), which can save and restore them for torch.compile. Counters, snapshots and
// the handling of a shortage cover both.
//
// This file hands each method to the file that has its job, and is all that Python calls.
//
// Invariants:
//   - While PyTorch has a capture open, the library is asked for nothing that reaches the driver's streams.
//   - No exception unwinds through Go, and Python never runs under a lock of the shim's.
//   - Nothing that a free needs is destroyed at exit.
#include <cstring>

#include "buffers.h"
#include "counters.h"
#include "deferred.h"
#include "history.h"
#include "interpreter.h"
#include "sending.h"
#include "settings.h"
#include "shortage.h"
#include "snapshot.h"

namespace shim {
namespace {

std::string library_path;

// The methods that are the same in every release. Those in lower case are for versions.h.
struct Common : cca::CUDAAllocator {
  // PyTorch asserts that the setting backend equals this. _hooks.py gives Python our own name.
  std::string name() override { return native->name(); }
  bool initialized() override { return library::device_count > 0; }

  void init(int devices) override {
    native->init(devices);
    buffers::native_deleter = native->raw_deleter();
    library::start(library_path, devices, shortage::relieve);
    settings::start();
  }

  // Allocation. While the program has turned caching off, native passes each call to the driver.

  c10::DataPtr allocate(size_t size) override {
    if (!versions::caching_enabled()) return native->allocate(size);
    Device device = c10::cuda::current_device();
    void *ptr = size ? buffers::allocate(size, device, c10::cuda::getCurrentCUDAStream(device).stream()) : nullptr;
    return {ptr, ptr, buffers::release, c10::Device(c10::kCUDA, device)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return versions::caching_enabled() ? buffers::release : native->raw_deleter(); }
  void *raw_alloc(size_t size) override { return raw_alloc_with_stream(size, c10::cuda::getCurrentCUDAStream().stream()); }
  void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    if (!versions::caching_enabled()) return native->raw_alloc_with_stream(size, stream);
    return buffers::allocate(size, c10::cuda::current_device(), stream);
  }
  void raw_delete(void *ptr) override { buffers::find(ptr) ? buffers::release(ptr) : raw_deleter()(ptr); }
  void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override { buffers::record_stream(data, stream); }
  void copy_data(void *to, const void *from, size_t size) const override { native->copy_data(to, from, size); }
  static void empty_caches() { shortage::empty_caches(); }

  void *getBaseAllocation(void *ptr, size_t *size) override {
    auto buffer = buffers::find(ptr);
    if (!buffer) return native->getBaseAllocation(ptr, size);
    cualloc_torch_placement place = library::placement(buffer->device, ptr);
    if (size) *size = place.base_bytes;
    return reinterpret_cast<void *>(place.base);
  }

  void cacheInfo(Device device, size_t *largest) override {
    library::check_device(device);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device).stream();
    if (pools::wants(device, stream)) return native->cacheInfo(device, largest);
    int64_t available = 0;
    library::check(library::api.available(device, stream, &available));
    *largest = std::max<size_t>(*largest, available);
  }

  // Settings and counters.

  void setMemoryFraction(double fraction, Device device) override { settings::set_fraction(fraction, device); }
  static double memory_fraction(Device device) { return library::describe(device).fraction; }
  DeviceStats getDeviceStats(Device device) override {
    deferred::flush();
    return counters::read(device);
  }
  void resetPeakStats(Device device) override { counters::reset_peaks(device); }
  void resetAccumulatedStats(Device device) override { counters::reset_totals(device); }

  // History and observers.

  static constexpr auto complete = snapshot::complete;
  static constexpr auto bytes_on_pages = snapshot::bytes_on_pages;
  static constexpr auto record_history = history::record;
  static auto &compile_contexts() { return history::compile_contexts; }
  static Context context_of(const void *ptr) { return buffers::find(ptr).value_or(buffers::Buffer{}).context; }
  bool isHistoryEnabled() override { return history::on; }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override { native->recordAnnotation(pairs); }
  void attachOutOfMemoryObserver(cca::OutOfMemoryObserver observer) override { shortage::observe(std::move(observer)); }

  // NCCL attaches one to register a MemPool's segments, or with this variable every segment.
  void attachAllocatorTraceTracker(cca::AllocatorTraceTracker tracker) override {
    constexpr char kVariable[] = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
    const char *value = std::getenv(kVariable);
    TORCH_CHECK(!value || !std::strchr("1yYtT", *value) || !*value, "cualloc: NCCL can register only the memory of a MemPool; unset ", kVariable);
    TORCH_WARN_ONCE("cualloc: a trace tracker sees only the memory of CUDA graphs and MemPools");
    native->attachAllocatorTraceTracker(std::move(tracker));
  }

  // Private pools.

  static constexpr auto hold_pool = pools::hold;
  static constexpr auto lend_pool = pools::lend;
  template <class F>
  static auto on_pools(F call) -> decltype(call()) {
    counters::use(counters::Side::kNative);
    return call();
  }
  static c10::DataPtr adopt(c10::DataPtr data) {
    (void)data.compare_exchange_deleter(buffers::native_deleter, buffers::release);
    return data;
  }

  void beginAllocateToPool(Device device, PoolId pool, pools::Filter filter) override {
    library::check_device(device);
    settings::share_limit(device);  // it opens the device, which a capture would forbid
    native->beginAllocateToPool(device, pool, filter);
    bool for_graph = pools::begin(device, pool, filter);
    if (for_graph) shortage::make_room_for_capture(device);
  }
  void endAllocateToPool(Device device, PoolId pool) override {
    native->endAllocateToPool(device, pool);
    pools::end(device, pool);
    deferred::flush();
  }
  void releasePool(Device device, PoolId pool) override {
    native->releasePool(device, pool);
    pools::release(device, pool);
  }
  bool checkPoolLiveAllocations(Device device, PoolId pool, const std::unordered_set<void *> &expected) override {
    return native->checkPoolLiveAllocations(device, pool, expected);
  }
  std::shared_ptr<cca::AllocatorState> getCheckpointState(Device device, PoolId pool) override { return native->getCheckpointState(device, pool); }
  cca::CheckpointDelta setCheckpointPoolState(Device device, std::shared_ptr<cca::AllocatorState> state) override {
    cca::CheckpointDelta delta = on_pools([&] { return native->setCheckpointPoolState(device, std::move(state)); });
    for (c10::DataPtr &data : delta.dataptrs_allocd) data = adopt(std::move(data));
    return delta;
  }

  // Other processes and devices.

  cca::ShareableHandle shareIpcHandle(void *ptr) override { return sending::share(ptr); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return native->getIpcDevPtr(std::move(handle)); }

  void enablePeerAccess(Device device, Device peer) override {
    // The library opens its pages to the devices that it has in use.
    library::describe(device);
    library::describe(peer);
    native->enablePeerAccess(device, peer);
  }
  cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size, cudaStream_t stream, bool peers) override {
    // Without peer access, only this call can copy pages, which may also be another process's. A capture may refuse it.
    if (!peers && to_device != from_device && (!pools::capturing() || library::counters(to_device).has_pages || library::counters(from_device).has_pages)) {
      return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
    }
    return native->memcpyAsync(to, to_device, from, from_device, size, stream, peers);
  }
};

// The body of a function that Python calls, with the GIL held.
template <class F>
void for_python(F body) noexcept {
  try {
    body();
  } catch (const c10::Error &error) {
    interpreter::raise(error.what_without_backtrace(), dynamic_cast<const c10::OutOfMemoryError *>(&error));
  } catch (const std::exception &error) {
    interpreter::raise(error.what(), false);
  }
}

}  // namespace
}  // namespace shim

#pragma GCC visibility push(default)
extern "C" {

void cualloc_shim_install(const char *library_path, const char *torch_folder) {
  using namespace shim;
  for_python([&] {
    native = cca::get();
    shim::library_path = library_path;
    interpreter::torch_folder = torch_folder;
    auto *ours = new versions::Allocator<Common>;
    cca::allocator = ours;
    c10::SetAllocator(c10::kCUDA, ours);  // for torch.accelerator, and for storages
  });
}

int cualloc_shim_started() { return shim::library::device_count > 0; }

void cualloc_shim_configure(const char *conf) {
  shim::for_python([&] {
    shim::settings::change(conf);
    shim::buffers::label_the_rest();
  });
}

void cualloc_shim_overflow(int device, cualloc_torch_stat *bytes) {
  shim::for_python([&] { *bytes = shim::counters::overflow(device); });
}
}
#pragma GCC visibility pop
