#include "native_call.h"

#include "buffers.h"
#include "counters.h"

namespace shim {
namespace {

thread_local NativeCall *open_call;

// Stands in for the profiler, and adds the library's totals to native's.
struct BothTotals : c10::MemoryReportingInfoBase {
  c10::MemoryReportingInfoBase *profiler =
      static_cast<c10::MemoryReportingInfoBase *>(c10::ThreadLocalDebugInfo::get(c10::DebugInfoKind::PROFILER_STATE));

  bool memoryProfilingEnabled() const override { return true; }
  void reportMemoryUsage(void *ptr, int64_t size, size_t allocated, size_t reserved, c10::Device device) override {
    cualloc_torch_counters ours;
    if (library::api.counters(device.index(), false, &ours) != 0) return;
    profiler->reportMemoryUsage(ptr, size, allocated + ours.allocated_bytes[0].current, reserved + ours.reserved_bytes[0].current, device);
  }
  // The shim tries again, and reports the failure that is final.
  void reportOutOfMemory(int64_t, size_t, size_t, c10::Device) override {}
};

}  // namespace

NativeCall::NativeCall() {
  counters::use(counters::Side::kNative);
  if (c10::memoryProfilingEnabled()) profiler_.emplace(c10::DebugInfoKind::PROFILER_STATE, std::make_shared<BothTotals>());
  open_call = this;
}

NativeCall::~NativeCall() {
  open_call = nullptr;
  profiler_.reset();
  for (void *ptr : postponed_) buffers::release(ptr);
}

bool NativeCall::postpone(void *ptr) {
  if (open_call) open_call->postponed_.push_back(ptr);
  return open_call;
}

}  // namespace shim
