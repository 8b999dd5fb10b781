#include "settings.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <cmath>
#include <mutex>

namespace shim::settings {
namespace {

std::mutex mutex;
std::vector<std::string> waiting;
std::atomic<int64_t> native_limits[library::kMaxDevices];  // plus one, so that 0 is for none

void apply(const std::string &conf) {
  library::check(library::api.configure_all(conf.c_str()));
  for (Known &device : known) device.fresh = false;
}

}  // namespace

void change(const std::string &conf) {
  std::lock_guard lock(mutex);
  if (library::device_count > 0) {
    apply(conf);
  } else {
    waiting.push_back(conf);
  }
}

void start() {
  std::lock_guard lock(mutex);
  for (const std::string &conf : std::exchange(waiting, {})) apply(conf);
}

void set_fraction(double fraction, Device device) {
  library::check_device(device);
  TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction: ", fraction, ". Please set within [0, 1].");
  // With no decimal point, which would depend on the locale.
  std::string conf = "per_process_memory_fraction:" + std::to_string(std::llround(fraction * 1e15)) + "e-15";
  library::check(library::api.configure(device, conf.c_str()));
  known[device].fresh = false;
}

void refresh(Device device) {
  cualloc_torch_device now = library::describe(device);
  known[device].records_stacks = now.records_stacks;
  known[device].limit_bytes = now.limit_bytes;
  known[device].total_bytes = now.total_bytes;
  known[device].fresh = true;
}

void share_limit(Device device) {
  if (!known[device].fresh) refresh(device);
  int64_t limit = known[device].limit_bytes, total = known[device].total_bytes;
  if (limit < total) limit = std::max<int64_t>(limit - library::counters(device).reserved_bytes[0].current, 0);
  int64_t before = native_limits[device].exchange(limit + 1);
  if (before == limit + 1) return;
  c10::DeviceGuard guard(c10::Device(c10::kCUDA, device));  // some releases change the device
  native->setMemoryFraction(static_cast<double>(limit) / total, device);
}

}  // namespace shim::settings
