// Settings that change while the program runs.
#pragma once

#include "library.h"

namespace shim::settings {

// Changes those of every device. Before CUDA's first use they wait for start.
void change(const std::string &conf);
void start();

void set_fraction(double fraction, Device device);

// Leaves native what the library has not reserved of the device's limit.
void share_limit(Device device);

// What is known of a device's settings, so that a hit need not ask.
struct Known {
  std::atomic<bool> fresh, records_stacks;
  std::atomic<int64_t> limit_bytes, total_bytes;
};
inline Known known[library::kMaxDevices];

void refresh(Device device);

inline bool records_stacks(Device device) {
  if (!known[device].fresh) refresh(device);
  return known[device].records_stacks;
}

}  // namespace shim::settings
