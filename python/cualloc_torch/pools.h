// Which allocations are for the private pools of graphs and MemPools, which PyTorch's own allocator keeps.
//
// PyTorch does not report the end of a capture that fails, so the driver is asked whether one is open.
#pragma once

#include "library.h"

namespace shim::pools {

using Filter = std::function<bool(cudaStream_t)>;

// False while no pool is being allocated to and no capture is open, so that a hit asks nothing more.
inline std::atomic<bool> active;

// Returns whether a capture is about to begin, as opposed to a use of a MemPool.
bool begin(Device device, PoolId pool, const Filter &filter);
void end(Device device, PoolId pool);

// These follow PyTorch's count of a pool's users. begin holds it too.
void hold(Device device, PoolId pool);
void release(Device device, PoolId pool);

// A lent pool serves other allocations that would fail.
void lend(Device device, PoolId pool, bool lent);
bool any_lent(Device device);

// Whether a capture is open, on any device.
bool capturing();
bool wants(Device device, cudaStream_t stream);

}  // namespace shim::pools
