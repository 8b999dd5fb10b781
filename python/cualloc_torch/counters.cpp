#include "counters.h"

#include <algorithm>
#include <mutex>

namespace shim::counters {
namespace {

// What a device's counters cannot remember.
struct Earlier {
  DeviceStats stats;  // the peaks until the last change of side, and the totals at their last reset
  int64_t overflow_peak = 0, failures = 0;
  int64_t reserved_natively = 0;  // as the library was last told
};

std::mutex mutex;
Earlier *const earlier = new Earlier[library::kMaxDevices];  // never destroyed, since tensors outlive statics

// Calls f with each pair of like quantities.
template <class Other, class F>
void each_stat(DeviceStats &a, Other &b, F f) {
  for (int i = 0; i < 3; i++) {
    f(a.allocation[i], b.allocation[i]);
    f(a.segment[i], b.segment[i]);
    f(a.active[i], b.active[i]);
    f(a.inactive_split[i], b.inactive_split[i]);
    f(a.allocated_bytes[i], b.allocated_bytes[i]);
    f(a.reserved_bytes[i], b.reserved_bytes[i]);
    f(a.active_bytes[i], b.active_bytes[i]);
    f(a.inactive_split_bytes[i], b.inactive_split_bytes[i]);
    f(a.requested_bytes[i], b.requested_bytes[i]);
  }
  f(a.oversize_allocations, b.oversize_allocations);
  f(a.oversize_segments, b.oversize_segments);
}

template <class Other, class F>
void each_count(DeviceStats &a, Other &b, F f) {
  f(a.num_alloc_retries, b.num_alloc_retries);
  f(a.num_sync_all_streams, b.num_sync_all_streams);
  f(a.num_device_alloc, b.num_device_alloc);
  f(a.num_device_free, b.num_device_free);
}

DeviceStats sum(Device device, const cualloc_torch_counters &ours) {
  DeviceStats all = native->getDeviceStats(device);
  each_stat(all, ours, [](auto &to, auto &from) {
    to.current += from.current;
    to.peak += from.peak;
    to.allocated += from.allocated;
    to.freed += from.freed;
  });
  each_count(all, ours, [](int64_t &to, int64_t from) { to += from; });
  if (ours.max_split_size) all.max_split_size = ours.max_split_size;
  return all;
}

void hand_over(Device device) {
  cualloc_torch_counters ours;
  if (library::api.counters(device, true, &ours) != 0) return;  // a free in a forked child must not throw
  DeviceStats all = sum(device, ours);
  native->resetPeakStats(device);
  each_stat(earlier[device].stats, all, [](auto &saved, auto &now) { saved.peak = std::max(saved.peak, now.peak); });
  earlier[device].overflow_peak = std::max(earlier[device].overflow_peak, ours.overflow_bytes.peak);

  int64_t reserved = all.reserved_bytes[0].current - ours.reserved_bytes[0].current;
  if (reserved != earlier[device].reserved_natively) library::api.share_limit(device, reserved);
  earlier[device].reserved_natively = reserved;
}

}  // namespace

void change_side(Side to) {
  std::lock_guard lock(mutex);
  for (Device device = 0; device < library::device_count; device++) hand_over(device);
  side = to;
}

DeviceStats read(Device device) {
  std::lock_guard lock(mutex);
  DeviceStats all = sum(device, library::counters(device));
  each_stat(all, earlier[device].stats, [](auto &now, auto &saved) {
    now.peak = std::max(now.peak, saved.peak);
    now.allocated -= saved.allocated;
    now.freed -= saved.freed;
  });
  each_count(all, earlier[device].stats, [](int64_t &now, int64_t saved) { now -= saved; });
  all.num_ooms = earlier[device].failures;  // either allocator also counts those that the other made good
  return all;
}

cualloc_torch_stat overflow(Device device) {
  std::lock_guard lock(mutex);
  cualloc_torch_stat bytes = library::counters(device).overflow_bytes;
  bytes.peak = std::max(bytes.peak, earlier[device].overflow_peak);
  return bytes;
}

void count_failure(Device device) {
  std::lock_guard lock(mutex);
  earlier[device].failures++;
}

void without_counting_waits(void (*call)()) {
  std::vector<int64_t> before;
  for (Device device = 0; device < library::device_count; device++) before.push_back(native->getDeviceStats(device).num_sync_all_streams);
  call();
  std::lock_guard lock(mutex);
  for (Device device = 0; device < library::device_count; device++) {
    earlier[device].stats.num_sync_all_streams += native->getDeviceStats(device).num_sync_all_streams - before[device];
  }
}

void reset_peaks(Device device) {
  std::lock_guard lock(mutex);
  cualloc_torch_counters ours = library::counters(device, true);
  native->resetPeakStats(device);
  each_stat(earlier[device].stats, ours, [](auto &saved, auto &) { saved.peak = 0; });
  earlier[device].overflow_peak = 0;
}

void reset_totals(Device device) {
  std::lock_guard lock(mutex);
  DeviceStats all = sum(device, library::counters(device));
  each_stat(earlier[device].stats, all, [](auto &saved, auto &now) {
    saved.allocated = now.allocated;
    saved.freed = now.freed;
  });
  each_count(earlier[device].stats, all, [](int64_t &saved, int64_t now) { saved = now; });
  earlier[device].failures = 0;
}

void report_to_profiler(Device device, void *ptr, bool freed) {
  cualloc_torch_placement place;
  if (library::api.placement(device, ptr, &place) != 0 || place.on_host) return;
  DeviceStats all = read(device);
  int64_t allocated = all.allocated_bytes[0].current - (freed ? place.block_bytes : 0);
  c10::reportMemoryUsageToProfiler(ptr, freed ? -place.block_bytes : place.block_bytes, allocated, all.reserved_bytes[0].current,
                                   c10::Device(c10::kCUDA, device));
}

}  // namespace shim::counters
