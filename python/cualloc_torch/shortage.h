// What happens when either allocator runs short: the other's cache is emptied, and Python's collector runs.
#pragma once

#include "library.h"

namespace shim::shortage {

// The library's pressure callback.
void relieve(int device) noexcept;

// Follows a failure of the library's. It returns memory of a lent pool, or throws.
void *borrow_or_throw(size_t size, Device device, cudaStream_t stream);

void *allocate_natively(size_t size, Device device, cudaStream_t stream);

// Nothing can be released during a capture, so this comes before one.
void make_room_for_capture(Device device);

void empty_caches();

void observe(cca::OutOfMemoryObserver observer);

}  // namespace shim::shortage
