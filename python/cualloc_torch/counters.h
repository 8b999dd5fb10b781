// The counters of both allocators as one.
//
// The sum of two peaks overstates. So whenever the work passes from one allocator to the other,
// the sum is saved and both peaks are reset: in between, only one of them moves. The library also
// learns then how much of its limit native has.
#pragma once

#include "library.h"

namespace shim::counters {

enum class Side { kOurs, kNative };

inline std::atomic<Side> side;

void change_side(Side to);

// Comes before each call that changes an allocator's counters.
inline void use(Side to) {
  if (side.load(std::memory_order_relaxed) != to) change_side(to);
}

DeviceStats read(Device device);
cualloc_torch_stat overflow(Device device);
void count_failure(Device device);
// Keeps what a call into native adds to num_sync_all_streams out of the sum.
void without_counting_waits(void (*call)());
void reset_peaks(Device device);
void reset_totals(Device device);

// Tells PyTorch's profiler of one of our buffers, after its allocation or before its free.
void report_to_profiler(Device device, void *ptr, bool freed);

}  // namespace shim::counters
