#include "library.h"

#include <dlfcn.h>

#include <algorithm>

namespace shim::library {

void start(const std::string &path, int devices, void (*relieve)(int device)) {
  void *handle = dlopen(path.c_str(), RTLD_NOW);
  TORCH_CHECK(handle, "cualloc: cannot load libcualloc.so: ", dlerror());
  auto functions = static_cast<const cualloc_torch_api *>(dlsym(handle, "cualloc_torch_functions"));
  TORCH_CHECK(functions && functions->version == CUALLOC_TORCH_API_VERSION, "cualloc: ", path,
              " is not the libcualloc.so of this version of cualloc_torch; build both from one checkout");
  api = *functions;
  check(api.start(relieve));
  device_count = std::min(devices, kMaxDevices);
}

void check(int status) { TORCH_CHECK(status == 0, api.last_error()); }

void check_device(Device device) {
  TORCH_CHECK(0 <= device && device < device_count, "Invalid device argument ", int{device}, ": ",
              device_count ? "there is no such device" : "CUDA is not initialised yet");
}

cualloc_torch_device describe(Device device) {
  check_device(device);
  cualloc_torch_device out;
  check(api.device(device, &out));
  return out;
}

cualloc_torch_counters counters(Device device, bool then_reset_peaks) {
  check_device(device);
  cualloc_torch_counters out;
  check(api.counters(device, then_reset_peaks, &out));
  return out;
}

cualloc_torch_placement placement(Device device, void *ptr) {
  cualloc_torch_placement out;
  check(api.placement(device, ptr, &out));
  return out;
}

}  // namespace shim::library
