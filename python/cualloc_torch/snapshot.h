// The library's segments and events, in PyTorch's snapshots.
#pragma once

#include <map>

#include "library.h"

namespace shim::snapshot {

// Adds them to a snapshot of native's.
cca::SnapshotInfo complete(cca::SnapshotInfo info, bool with_traces);

// Returns the mapped bytes for each stream, of small blocks or not.
std::map<std::pair<cudaStream_t, bool>, size_t> bytes_on_pages(Device device);

}  // namespace shim::snapshot
