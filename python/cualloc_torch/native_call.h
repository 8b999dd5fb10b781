// What surrounds an allocation or a free in PyTorch's own allocator.
#pragma once

#include <c10/util/ThreadLocalDebugInfo.h>

#include <optional>

#include "library.h"

namespace shim {

// While one exists, its thread is in native.
class NativeCall {
 public:
  NativeCall();
  NativeCall(const NativeCall &) = delete;
  ~NativeCall();

  // Native frees sent tensors under its lock, which comes after the shim's locks. So such a free
  // waits for the end of the call. This returns whether it does.
  static bool postpone(void *ptr);

 private:
  std::vector<void *> postponed_;
  std::optional<c10::DebugInfoGuard> profiler_;
};

}  // namespace shim
