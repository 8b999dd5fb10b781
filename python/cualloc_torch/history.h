// torch.cuda.memory._record_memory_history. The library records the events, and this keeps their Python callers.
// The release of a segment has no caller, so it shows no frames.
#pragma once

#include "library.h"

namespace shim::history {

inline std::atomic<bool> on;

// Those of torch.compile on this thread, innermost last.
inline thread_local std::vector<std::string> compile_contexts;

void record(bool enabled, cca::CreateContextFn recorder, size_t max_entries, cca::RecordContext when, bool clear,
            const std::vector<std::string> &skipped_actions);

// These four take the GIL. The first returns the context for the live block.
Context note_allocation(Device device, void *ptr);
void note_free(Device device, void *ptr, const Context &of_allocation);
void note_failure(Device device);
// Names the buffer after the line of Python that allocates it, for errors and the library's own reports.
void label(Device device, void *ptr);

// Merges the library's events of a device into native's trace.
void merge(Device device, const cualloc_torch_record *begin, const cualloc_torch_record *end, std::vector<cca::TraceEntry> &trace);

}  // namespace shim::history
