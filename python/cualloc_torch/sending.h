// Tensors that go to other processes. None moves, and PyTorch's count of references keeps the memory.
// A segment's handle is PyTorch's own. That of pages is for _receiving.py.
#pragma once

#include "library.h"

namespace shim::sending {

// Whether a tensor has been sent.
inline std::atomic<bool> any;

cca::ShareableHandle share(void *ptr);

// Has PyTorch free the sent tensors that both sides are done with.
void reclaim();

// PyTorch reclaims at each miss. Only the library knows of those, so this does at each large request.
inline void reclaim_for(size_t size) {
  if (size > 1 << 20) reclaim();
}

}  // namespace shim::sending
