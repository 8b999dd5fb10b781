// Allocation and free: PyTorch's hot path. The table here has the library's buffers, and any other address is native's.
#pragma once

#include <optional>

#include "library.h"

namespace shim::buffers {

struct Buffer {
  Device device;
  bool labelled;  // the library has a name for it
  cudaStream_t stream;
  Context context;
};

// What native gives its cached blocks.
inline c10::DeleterFnPtr native_deleter;

void *allocate(size_t size, Device device, cudaStream_t stream);

// The deleter of every tensor, whichever allocator it came from. torch.compile's graphs insist on one.
void release(void *ptr);

void record_stream(const c10::DataPtr &data, c10::cuda::CUDAStream stream);

// Follows a change of settings. Labels the buffers from before lines were recorded, or an error
// would recommend what is already on.
void label_the_rest();

std::optional<Buffer> find(const void *ptr);

}  // namespace shim::buffers
