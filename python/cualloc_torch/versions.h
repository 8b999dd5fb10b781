// Every difference between PyTorch's releases. CUALLOC_TORCH is the release, as 210 for 2.10.
#pragma once

#include <cuda_runtime_api.h>

#if CUALLOC_TORCH >= 214
// Only inline functions of c10 name these, and the shim calls none of those.
using cudaGraph_t = struct CUgraph_st *;
using cudaUserObject_t = struct CUuserObject_st *;
using cudaHostFn_t = void (*)(void *);
enum { cudaUserObjectNoDestructorSync = 1, cudaGraphUserObjectMove = 1 };
cudaError_t cudaStreamGetCaptureInfo_v2(...), cudaUserObjectCreate(...), cudaUserObjectRelease(...), cudaGraphRetainUserObject(...);
#endif

#include <c10/cuda/CUDACachingAllocator.h>

#include <string>
#include <utility>
#include <vector>

namespace shim {

// Types move from the first of these to the second, a few in each release.
namespace cca {
using namespace c10::cuda::CUDACachingAllocator;
using namespace c10::CachingDeviceAllocator;
}  // namespace cca

using Device = c10::DeviceIndex;
using PoolId = c10::cuda::MempoolId_t;
using Context = std::shared_ptr<c10::GatheredContext>;
using DeviceStats = decltype(std::declval<cca::CUDAAllocator>().getDeviceStats(0));

// PyTorch's own allocator, which keeps the private pools.
inline cca::CUDAAllocator *native;

// What the history keeps of the call behind an event.
struct Caller {
  Context context;
  std::string compile_context, metadata;
};

namespace versions {

inline bool caching_enabled() {
#if CUALLOC_TORCH >= 206
  return native->isEnabled();
#else
  return true;
#endif
}

inline std::string user_metadata() {
#if CUALLOC_TORCH >= 210
  return native->getUserMetadata();
#else
  return "";
#endif
}

inline cca::TraceEntry trace_entry(cca::TraceEntry::Action action, Device device, size_t address, size_t size, cudaStream_t stream,
                                   const Caller &by) {
#if CUALLOC_TORCH >= 210
  return {action, device, address, size, stream, {0, 0}, 0, by.context, by.compile_context, by.metadata};
#elif CUALLOC_TORCH >= 208
  return {action, device, address, size, stream, {0, 0}, 0, by.context, by.compile_context};
#else
  return {action, device, address, size, stream, 0, by.context};
#endif
}

// 2.11's headers have not been tried, so it gets both forms of what changed between 2.10 and 2.12. The form that it
// lacks overrides nothing, and is never instantiated.
#if CUALLOC_TORCH == 211
#define OVERRIDE_IF_DECLARED
#else
#define OVERRIDE_IF_DECLARED override
#endif

// Adds to the allocator the methods that some releases lack, or declare in another way.
template <class Common, class Native = cca::CUDAAllocator>
struct Allocator final : Common {
  Native *const native = shim::native;  // of a dependent type, so that only instantiated calls are checked

#if CUALLOC_TORCH >= 208
  void emptyCache(PoolId pool) override { pool == PoolId{} ? this->empty_caches() : this->on_pools([&] { native->emptyCache(pool); }); }
#else
  void emptyCache() override { this->empty_caches(); }
#endif

#if CUALLOC_TORCH >= 211
  cca::SnapshotInfo snapshot(PoolId pool, bool traces) OVERRIDE_IF_DECLARED {
    return pool == PoolId{} ? this->complete(native->snapshot(pool, traces), traces) : native->snapshot(pool, traces);
  }
#endif
#if CUALLOC_TORCH >= 208 && CUALLOC_TORCH <= 211
  cca::SnapshotInfo snapshot(PoolId pool) OVERRIDE_IF_DECLARED {
    return pool == PoolId{} ? this->complete(native->snapshot(pool), true) : native->snapshot(pool);
  }
#elif CUALLOC_TORCH < 208
  cca::SnapshotInfo snapshot() override { return this->complete(native->snapshot(), true); }
#endif

#if CUALLOC_TORCH >= 211
  void recordHistory(bool on, cca::CreateContextFn recorder, size_t entries, cca::RecordContext when, bool clear,
                     const std::vector<std::string> &skipped) OVERRIDE_IF_DECLARED {
    native->recordHistory(on, recorder, entries, when, clear, skipped);
    this->record_history(on, recorder, entries, when, clear, skipped);
  }
#endif
#if CUALLOC_TORCH >= 208 && CUALLOC_TORCH <= 211
  void recordHistory(bool on, cca::CreateContextFn recorder, size_t entries, cca::RecordContext when, bool clear) OVERRIDE_IF_DECLARED {
    native->recordHistory(on, recorder, entries, when, clear);
    this->record_history(on, recorder, entries, when, clear, {});
  }
#elif CUALLOC_TORCH < 208
  void recordHistory(bool on, cca::CreateContextFn recorder, size_t entries, cca::RecordContext when) override {
    native->recordHistory(on, recorder, entries, when);
    this->record_history(on, recorder, entries, when, false, {});
  }
#endif

#if CUALLOC_TORCH >= 211
  void createOrIncrefPool(Device device, PoolId pool, std::shared_ptr<cca::CUDAAllocator> source) OVERRIDE_IF_DECLARED {
    native->createOrIncrefPool(device, pool, std::move(source));
    this->hold_pool(device, pool);
  }
  void setUseOnOOM(Device device, PoolId pool, bool use) OVERRIDE_IF_DECLARED {
    native->setUseOnOOM(device, pool, use);
    this->lend_pool(device, pool, use);
  }
#endif
#if CUALLOC_TORCH >= 208 && CUALLOC_TORCH <= 211
  void createOrIncrefPool(Device device, PoolId pool, cca::CUDAAllocator *source) OVERRIDE_IF_DECLARED {
    native->createOrIncrefPool(device, pool, source);
    this->hold_pool(device, pool);
  }
  void setUseOnOOM(Device device, PoolId pool) OVERRIDE_IF_DECLARED {
    native->setUseOnOOM(device, pool);
    this->lend_pool(device, pool, true);
  }
#elif CUALLOC_TORCH >= 206 && CUALLOC_TORCH < 208
  void ensureExistsAndIncrefPool(Device device, PoolId pool) override {
    native->ensureExistsAndIncrefPool(device, pool);
    this->hold_pool(device, pool);
  }
#endif

#if CUALLOC_TORCH >= 206
  void enable(bool value) override { native->enable(value); }
  bool isEnabled() const override { return native->isEnabled(); }
  double getMemoryFraction(Device device) override { return this->memory_fraction(device); }
  int getPoolUseCount(Device device, PoolId pool) override { return native->getPoolUseCount(device, pool); }
#endif

#if CUALLOC_TORCH >= 208
  void pushCompileContext(std::string &text) override {
    native->pushCompileContext(text);
    this->compile_contexts().push_back(text);
  }
  void popCompileContext() override {
    native->popCompileContext();
    if (!this->compile_contexts().empty()) this->compile_contexts().pop_back();
  }
#endif

#if CUALLOC_TORCH >= 210
  void setNoSplit(Device device, PoolId pool) override { native->setNoSplit(device, pool); }
  void setUserMetadata(const std::string &text) override { native->setUserMetadata(text); }
  std::string getUserMetadata() override { return native->getUserMetadata(); }
  std::vector<cca::StreamSegmentSize> getExpandableSegmentSizes(Device device) override {
    auto sizes = native->getExpandableSegmentSizes(device);
    for (auto [cache, bytes] : this->bytes_on_pages(device)) sizes.emplace_back(cache.first, cache.second, bytes);
    return sizes;
  }
#endif

#if CUALLOC_TORCH >= 211
  // It is for throw_on_cudamalloc_oom, which applies only to the pools.
  void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)> observer) OVERRIDE_IF_DECLARED {
    native->attachOomRejectionObserver(std::move(observer));
  }
  Context getContextForPointer(const void *ptr) OVERRIDE_IF_DECLARED {
    Context context = this->context_of(ptr);
    return context ? context : native->getContextForPointer(ptr);
  }
#endif

#if CUALLOC_TORCH >= 213
  void markCaptureBegin(Device device) override { native->markCaptureBegin(device); }
  void markCaptureEnd(Device device) override { native->markCaptureEnd(device); }
  c10::DataPtr allocateWithAddress(size_t size, void *address) override {
    return this->on_pools([&] { return this->adopt(native->allocateWithAddress(size, address)); });
  }
#endif

#if CUALLOC_TORCH >= 214
  bool supportsUserMetadata() override { return true; }
  void annotateMemory(const void *, const std::string &) override {
    TORCH_CHECK(false, "cualloc: memory cannot be annotated once it is allocated; use _set_memory_metadata before");
  }
#endif
};

}  // namespace versions
}  // namespace shim
