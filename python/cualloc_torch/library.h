// libcualloc, which is loaded at CUDA's first use: Go does not survive a fork.
#pragma once

#include <string>

#include "torch_api.h"
#include "versions.h"

namespace shim::library {

// From cualloc.h.
constexpr int kOutOfMemory = 2, kMaxDevices = 64;
inline void *const kOwnStream = reinterpret_cast<void *>(-1);

inline cualloc_torch_api api;
// It is 0 until the library has started.
inline std::atomic<int> device_count;

void start(const std::string &path, int devices, void (*relieve)(int device));

// Throws the library's error for any status but 0. An exception cannot unwind through Go.
void check(int status);

// Throws unless the library has started and there is such a device.
void check_device(Device device);

cualloc_torch_device describe(Device device);
cualloc_torch_counters counters(Device device, bool then_reset_peaks = false);
cualloc_torch_placement placement(Device device, void *ptr);

}  // namespace shim::library
