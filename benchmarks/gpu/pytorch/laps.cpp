// The laps of benchmarks/paths through PyTorch's allocator on a real GPU, with the same JSON.
// usage: laps THREADS PASSES EVENTS <TRACE     (not compressed; compile.py builds this)
#if CUALLOC_TORCH >= 214
#include "versions.h"  // of cualloc_torch, for more of the toolkit's names
#endif
#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <iostream>
#include <map>
#include <thread>
#include <vector>

// What cualloc_torch's stand-in for the toolkit's header lacks.
extern "C" {
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaFree(void* address);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
}

// libtorch_cuda, which is not linked, would set this.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*)(DeviceIndex));
}

namespace {

constexpr int kWarmPasses = 2;
constexpr unsigned kNonBlocking = 1;

struct Event {
  char op;
  uint16_t stream = 0;
  uint32_t slot = 0;
  uint64_t bytes = 0;
};

// The trace without its cache flushes, then a free of whatever it leaves live.
struct Lap {
  std::vector<Event> events;
  uint32_t slots = 0;
  size_t streams = 0;
};

Lap read_lap() {
  Lap lap;
  std::map<uint64_t, uint32_t> live;
  std::map<uint64_t, uint16_t> streams{{0, 0}};
  std::vector<uint32_t> spare;
  auto number = [&](uint64_t stream) { return streams.emplace(stream, streams.size()).first->second; };
  for (std::string line; getline(std::cin, line);) {
    char op = 0;
    unsigned long id = 0, x = 0, y = 0;
    sscanf(line.c_str(), " %c %lu %lu %lu", &op, &id, &x, &y);
    if (op == 'a') {
      if (spare.empty()) spare.push_back(lap.slots++);
      lap.events.push_back({op, number(y), live[id] = spare.back(), x});
      spare.pop_back();
    } else if (op == 'f') {
      lap.events.push_back({op, 0, live.at(id)});
      spare.push_back(live.extract(id).mapped());
    } else if (op == 'r') {
      lap.events.push_back({op, number(x), live.at(id)});
    } else if (op == 's') {
      lap.events.push_back({op});
    }
  }
  for (auto [id, slot] : live) lap.events.push_back({'f', 0, slot});
  lap.events.push_back({'s'});
  lap.streams = streams.size();
  return lap;
}

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Turns events into calls, for one thread.
class Player {
 public:
  Player(const Lap& lap, bool owns_default_stream) : lap_(lap), handles_(lap.streams), pointers_(lap.slots) {
    if (owns_default_stream) streams_.push_back(c10::cuda::getDefaultCUDAStream(0));
    for (size_t i = streams_.size(); i < lap.streams; i++) {
      check(cudaStreamCreateWithPriority(&handles_[i], kNonBlocking, 0));
      streams_.push_back(c10::cuda::getStreamFromExternal(handles_[i], 0));
    }
  }

  void play(long laps) {
    check(cudaSetDevice(0));
    while (laps--)
      for (const Event& e : lap_.events) play(e);
  }

 private:
  void play(const Event& e) {
    void*& p = pointers_[e.slot];
    switch (e.op) {
      case 'a': p = cache_->raw_alloc_with_stream(e.bytes, handles_[e.stream]); break;
      case 'f': cache_->raw_delete(p); break;
      case 'r': {
        c10::DataPtr data(p, p, cache_->raw_deleter(), c10::Device(c10::kCUDA, 0));
        cache_->recordStream(data, streams_[e.stream]);
        data.release_context();
        break;
      }
      default: check(cudaDeviceSynchronize());
    }
  }

  c10::cuda::CUDACachingAllocator::CUDAAllocator* cache_ = c10::cuda::CUDACachingAllocator::get();
  const Lap& lap_;
  std::vector<cudaStream_t> handles_;
  std::vector<c10::cuda::CUDAStream> streams_;
  std::vector<void*> pointers_;
};

void measure(const Lap& lap, int threads, int passes, long least_events) {
  long per_lap = std::ranges::count_if(lap.events, [](const Event& e) { return e.op != 's'; });
  if (per_lap == 0) throw std::runtime_error("nothing to time");

  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
  check(cudaSetDevice(0));
  check(cudaFree(nullptr));  // makes the context, which is not part of the first lap
  auto* cache = c10::cuda::CUDACachingAllocator::get();
  cache->init(1);
  std::vector<Player> players;
  for (int i = 0; i < threads; i++) players.emplace_back(lap, i == 0);

  // Even one player gets a thread, because glibc skips locking in a process that has never had one.
  auto nanoseconds = [&](long laps) {
    auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (Player& player : players) running.emplace_back([&player, laps] { player.play(laps); });
    for (std::thread& thread : running) thread.join();
    return double((std::chrono::steady_clock::now() - start) / std::chrono::nanoseconds(1));
  };
  auto peak = [&] { return long(cache->getDeviceStats(0).reserved_bytes[0].peak); };

  double cold = nanoseconds(1);
  long first_peak = peak(), laps = (least_events - 1) / per_lap + 1, per_pass = laps * per_lap * threads;
  nanoseconds(kWarmPasses * laps);
  std::vector<double> ns(passes);
  for (double& each : ns) each = nanoseconds(laps) / double(per_pass);
  std::ranges::sort(ns);
  printf(R"({"way":"pytorch","first_lap_ms":%.2f,"peak_reserved_bytes":%ld,"peak_reserved_bytes_timed":%ld,)"
         R"("passes":%d,"events_per_pass":%ld,"ns_per_event":%.1f,"ns_per_event_min":%.1f})" "\n",
         cold / 1e6, first_peak, peak(), passes, per_pass, ns[ns.size() / 2], ns[0]);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4 || atoi(argv[1]) < 1 || atoi(argv[2]) < 1 || atol(argv[3]) < 1) {
    std::cerr << "usage: laps THREADS PASSES EVENTS <TRACE\n";
    return 2;
  }
  measure(read_lap(), atoi(argv[1]), atoi(argv[2]), atol(argv[3]));
}
