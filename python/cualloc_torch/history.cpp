#include "history.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "buffers.h"
#include "interpreter.h"
#include "settings.h"

namespace shim::history {
namespace {

using Action = cca::TraceEntry::Action;
using When = cca::RecordContext;
using Key = std::pair<int, uintptr_t>;  // a cualloc_torch_kind and an address

constexpr size_t kMostEntries = 1 << 26;  // of the setting history

const auto &actions = *new std::map<int, std::pair<Action, std::string>>{
    {CUALLOC_TORCH_ALLOC, {Action::ALLOC, "alloc"}},
    {CUALLOC_TORCH_FREE_REQUESTED, {Action::FREE_REQUESTED, "free_requested"}},
    {CUALLOC_TORCH_FREE_COMPLETED, {Action::FREE_COMPLETED, "free_completed"}},
    {CUALLOC_TORCH_SEGMENT_ALLOC, {Action::SEGMENT_ALLOC, "segment_alloc"}},
    {CUALLOC_TORCH_SEGMENT_FREE, {Action::SEGMENT_FREE, "segment_free"}},
    {CUALLOC_TORCH_SEGMENT_MAP, {Action::SEGMENT_MAP, "segment_map"}},
    {CUALLOC_TORCH_SEGMENT_UNMAP, {Action::SEGMENT_UNMAP, "segment_unmap"}},
    {CUALLOC_TORCH_OOM, {Action::OOM, "oom"}},
};

std::atomic<cca::CreateContextFn> recorder;
std::atomic<When> when;

struct State {
  std::mutex mutex;
  size_t max_entries = 0;
  std::set<std::string> skipped;
  std::map<Device, std::deque<std::pair<Key, Caller>>> callers;
} &state = *new State;

Context gather(When least) {
  cca::CreateContextFn create = recorder;
  return create && when.load() >= least ? create() : nullptr;
}

void note(Device device, int kind, void *ptr, Context context) {
  Caller caller{when.load() >= When::ALLOC ? std::move(context) : nullptr, compile_contexts.empty() ? "N/A" : compile_contexts.back(),
                versions::user_metadata()};
  std::lock_guard lock(state.mutex);
  auto &callers = state.callers[device];
  callers.emplace_back(Key{kind, reinterpret_cast<uintptr_t>(ptr)}, std::move(caller));
  while (callers.size() > state.max_entries) callers.pop_front();
}

}  // namespace

void record(bool enabled, cca::CreateContextFn create, size_t max_entries, When from, bool clear, const std::vector<std::string> &skipped) {
  std::lock_guard lock(state.mutex);
  if (on && (clear || !enabled)) {
    settings::change("history:off");
    state.callers.clear();
  }
  state.max_entries = std::clamp<size_t>(max_entries, 1, kMostEntries);
  state.skipped = {skipped.begin(), skipped.end()};
  if (enabled) settings::change("history:" + std::to_string(state.max_entries));
  recorder = create;
  when = enabled ? from : When::NEVER;
  on = enabled;
  buffers::label_the_rest();
}

Context note_allocation(Device device, void *ptr) {
  Context context = gather(When::STATE);
  note(device, CUALLOC_TORCH_ALLOC, ptr, context);
  return context;
}

void note_free(Device device, void *ptr, const Context &of_allocation) {
  Context context = gather(When::ALL);
  note(device, CUALLOC_TORCH_FREE_REQUESTED, ptr, context ? context : of_allocation);
}

void note_failure(Device device) { note(device, CUALLOC_TORCH_OOM, nullptr, gather(When::STATE)); }

void label(Device device, void *ptr) { library::api.label(device, ptr, interpreter::calling_line().c_str()); }

void merge(Device device, const cualloc_torch_record *begin, const cualloc_torch_record *end, std::vector<cca::TraceEntry> &trace) {
  if (!on) return;
  std::lock_guard lock(state.mutex);
  std::map<Key, std::vector<const Caller *>> unmatched;
  for (auto &[key, caller] : state.callers[device]) unmatched[key].push_back(&caller);

  // From the latest back, since either list may have lost its oldest.
  const Caller nobody{nullptr, "N/A", ""}, *latest = &nobody;
  std::vector<cca::TraceEntry> ours;
  for (auto event = end; event-- != begin;) {
    bool completes = event->kind == CUALLOC_TORCH_FREE_COMPLETED, grows = event->kind == CUALLOC_TORCH_SEGMENT_ALLOC || event->kind == CUALLOC_TORCH_SEGMENT_MAP;
    auto &callers = unmatched[{completes ? CUALLOC_TORCH_FREE_REQUESTED : event->kind, event->kind == CUALLOC_TORCH_OOM ? 0 : event->address}];
    const Caller *caller = grows ? latest : callers.empty() ? &nobody : callers.back();
    if (!completes && !callers.empty()) callers.pop_back();
    if (event->kind == CUALLOC_TORCH_ALLOC) latest = caller;  // the segments just before it are its own
    auto &[action, name] = actions.at(event->kind);
    if (state.skipped.count(name)) continue;
    ours.push_back(versions::trace_entry(action, device, event->address, event->size, reinterpret_cast<cudaStream_t>(event->stream), *caller));
    ours.back().time_.t_ = event->micros;
  }
  // The two clocks differ a little, but the snapshot that is being taken comes last.
  if (!ours.empty() && !trace.empty() && trace.back().action_ == Action::SNAPSHOT) {
    trace.back().time_.t_ = std::max(trace.back().time_.t_, ours.front().time_.t_);
  }
  std::vector<cca::TraceEntry> all;
  std::merge(ours.rbegin(), ours.rend(), trace.begin(), trace.end(), std::back_inserter(all),
             [](auto &a, auto &b) { return a.time_.t_ < b.time_.t_; });
  trace.assign(all.end() - std::min(all.size(), state.max_entries), all.end());
}

}  // namespace shim::history
