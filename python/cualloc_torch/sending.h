// Tensors that go to other processes. The handles are PyTorch's own, so the receiver needs no cualloc,
// and PyTorch's count of references keeps the memory.
#pragma once

#include <c10/core/StorageImpl.h>

#include "library.h"

namespace shim::sending {

// Whether a tensor has been sent.
inline std::atomic<bool> any;

// Whether any device has pages. It is false in a forked child, which can send nothing.
bool has_pages() noexcept;

// Pages have no handle, so this moves a storage that lies on them to a plain segment.
void prepare(c10::StorageImpl &storage);

cca::ShareableHandle share(void *ptr);

// Has PyTorch free the sent tensors that both sides are done with.
void reclaim();

// PyTorch reclaims at each miss. Only the library knows of those, so this does at each large request.
inline void reclaim_for(size_t size) {
  if (size > 1 << 20) reclaim();
}

}  // namespace shim::sending
