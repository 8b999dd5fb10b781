// Allocation and free: PyTorch's hot path. The table here has the library's buffers, and any other address is native's.
#pragma once

#include <optional>

#include "library.h"

namespace shim::buffers {

struct Buffer {
  Device device;
  bool exported;            // another library has been given its address
  bool labelled;            // the library has a name for it
  uint32_t latest_capture;  // at its allocation
  cudaStream_t stream;
  Context context;
};

// What native gives its cached blocks.
inline c10::DeleterFnPtr native_deleter;

void *allocate(size_t size, Device device, cudaStream_t stream);

// The deleter of every tensor, whichever allocator it came from. torch.compile's graphs insist on one.
void release(void *ptr);

// Is allocate for memory that is not on pages. No capture may be open.
void *allocate_plain(size_t size, Device device, cudaStream_t stream);

void record_stream(const c10::DataPtr &data, c10::cuda::CUDAStream stream);

void note_export(const void *ptr);

// Follows a change of settings. Labels the buffers from before lines were recorded, or an error
// would recommend what is already on.
void label_the_rest();

std::optional<Buffer> find(const void *ptr);

}  // namespace shim::buffers
