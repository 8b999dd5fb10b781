#include "snapshot.h"

#include <algorithm>

#include "buffers.h"
#include "history.h"

namespace shim::snapshot {
namespace {

struct Records {
  explicit Records(Device device) {
    size_t count = 0;
    library::check_device(device);
    library::check(library::api.snapshot(device, &begin, &count));
    end = begin + count;
    events = std::find_if(begin, end, [](auto &record) { return record.kind >= CUALLOC_TORCH_ALLOC; });
  }
  Records(const Records &) = delete;
  ~Records() { std::free(begin); }

  cualloc_torch_record *begin, *events, *end;
};

cca::SegmentInfo segment_of(Device device, const cualloc_torch_record &record) {
  cca::SegmentInfo segment;
  segment.device = device;
  segment.address = record.address;
  segment.total_size = record.size;
  segment.stream = reinterpret_cast<cudaStream_t>(record.stream);
  segment.is_large = !record.is_small;
  segment.is_expandable = record.is_expandable;
  return segment;
}

void add_block(cca::SegmentInfo &segment, const cualloc_torch_record &record) {
  auto &block = segment.blocks.emplace_back();
  block.size = record.size;
  block.requested_size = record.requested;
  block.allocated = record.kind == CUALLOC_TORCH_LIVE_BLOCK;
  block.active = record.kind != CUALLOC_TORCH_IDLE_BLOCK;
  if (auto buffer = buffers::find(reinterpret_cast<void *>(record.address))) block.context_when_allocated = buffer->context;
  segment.allocated_size += block.allocated ? block.size : 0;
  segment.active_size += block.active ? block.size : 0;
  segment.requested_size += block.requested_size;
}

}  // namespace

cca::SnapshotInfo complete(cca::SnapshotInfo info, bool with_traces) {
  for (Device device = 0; device < library::device_count; device++) {
    Records records(device);
    for (auto record = records.begin; record != records.events; record++) {
      if (record->kind == CUALLOC_TORCH_SEGMENT) {
        info.segments.push_back(segment_of(device, *record));
      } else {
        add_block(info.segments.back(), *record);
      }
    }
    if (with_traces) history::merge(device, records.events, records.end, info.device_traces.at(device));
  }
  std::sort(info.segments.begin(), info.segments.end(),
            [](auto &a, auto &b) { return std::pair(a.device, a.address) < std::pair(b.device, b.address); });
  return info;
}

std::map<std::pair<cudaStream_t, bool>, size_t> bytes_on_pages(Device device) {
  std::map<std::pair<cudaStream_t, bool>, size_t> bytes;
  Records records(device);
  for (auto record = records.begin; record != records.events; record++) {
    if (record->is_expandable) bytes[{reinterpret_cast<cudaStream_t>(record->stream), record->is_small}] += record->size;
  }
  return bytes;
}

}  // namespace shim::snapshot
