#include "deferred.h"

#include <mutex>

namespace shim::deferred {
namespace {

std::mutex mutex;
auto &calls = *new std::vector<std::function<void()>>;

}  // namespace

void add(std::function<void()> call) {
  {
    std::lock_guard lock(mutex);
    calls.push_back(std::move(call));
    any = true;
  }
  flush();
}

void flush() {
  if (!any) return;
  // Held throughout, so that another thread's free cannot overtake a record_stream.
  std::lock_guard lock(mutex);
  if (pools::capturing()) return;
  for (auto &call : calls) call();
  calls.clear();
  any = false;
}

}  // namespace shim::deferred
