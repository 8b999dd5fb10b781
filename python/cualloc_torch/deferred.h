// Calls into the library that wait for the end of every capture, which their events and waits would ruin.
// So an older tensor that is freed during a capture counts as allocated until the capture ends.
#pragma once

#include "pools.h"

namespace shim::deferred {

inline std::atomic<bool> any;

// Queues the call behind those that wait, and then flushes. It must not throw, nor run Python.
void add(std::function<void()> call);

// Runs the waiting calls, unless a capture is open.
void flush();

template <class F>
void run(F call) {
  if (pools::active || any) {
    add(std::move(call));
  } else {
    call();
  }
}

}  // namespace shim::deferred
