#include "pools.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace shim::pools {
namespace {

using Key = std::pair<Device, PoolId>;

struct Pool {
  int users = 0;
  bool lent = false;
};

struct Capture {
  Key pool;
  cudaStream_t stream;
  bool begun = false;  // PyTorch announces it first
};

struct State {
  std::mutex mutex;
  std::map<Key, Pool> pools;
  std::multimap<Key, Filter> filters;
  std::vector<Capture> captures;
} &state = *new State;

// Forgets the captures that have ended, and returns whether one is open. It needs the mutex.
bool poll_captures() {
  bool any = false;
  for (auto capture = state.captures.begin(); capture != state.captures.end();) {
    auto status = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(capture->stream, &status) != cudaSuccess) cudaGetLastError();
    bool open = status != cudaStreamCaptureStatusNone;
    any |= open;
    capture->begun |= open;
    if (open || !capture->begun) {
      ++capture;
    } else {
      state.filters.erase(capture->pool);
      capture = state.captures.erase(capture);
    }
  }
  active = !state.filters.empty() || !state.captures.empty();
  return any;
}

}  // namespace

bool begin(Device device, PoolId id, const Filter &filter) {
  // A graph's filter accepts the streams of a capture that has yet to begin.
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device).stream();
  bool for_graph = stream && !filter(stream);
  std::lock_guard lock(state.mutex);
  poll_captures();
  state.pools[{device, id}].users++;
  state.filters.emplace(Key{device, id}, filter);
  if (for_graph) state.captures.push_back({{device, id}, stream});
  active = true;
  return for_graph;
}

void end(Device device, PoolId id) {
  std::lock_guard lock(state.mutex);
  if (auto filter = state.filters.find({device, id}); filter != state.filters.end()) state.filters.erase(filter);
  for (Capture &capture : state.captures) capture.begun |= capture.pool == Key{device, id};
  poll_captures();
}

void hold(Device device, PoolId id) {
  std::lock_guard lock(state.mutex);
  state.pools[{device, id}].users++;
}

void release(Device device, PoolId id) {
  std::lock_guard lock(state.mutex);
  int left = --state.pools[{device, id}].users;
  if (left > 0) return;
  state.pools.erase({device, id});
  state.filters.erase({device, id});  // a failed capture's refers to its graph
  for (Capture &capture : state.captures) capture.begun |= capture.pool == Key{device, id};
  poll_captures();
}

void lend(Device device, PoolId id, bool lent) {
  std::lock_guard lock(state.mutex);
  if (auto pool = state.pools.find({device, id}); pool != state.pools.end()) pool->second.lent = lent;
}

bool any_lent(Device device) {
  std::lock_guard lock(state.mutex);
  return std::any_of(state.pools.begin(), state.pools.end(), [&](auto &pool) { return pool.first.first == device && pool.second.lent; });
}

bool capturing() {
  if (!active) return false;
  std::lock_guard lock(state.mutex);
  return poll_captures();
}

bool wants(Device device, cudaStream_t stream) {
  std::lock_guard lock(state.mutex);
  // During a capture it takes those of other threads too: it knows which calls would ruin one.
  return poll_captures() ||
         std::any_of(state.filters.begin(), state.filters.end(), [&](auto &filter) { return filter.first.first == device && filter.second(stream); });
}

}  // namespace shim::pools
