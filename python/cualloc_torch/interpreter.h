// What the shim asks of Python. Each call takes the GIL, so none may be made under a lock of the shim's.
#pragma once

#include <string>

namespace shim::interpreter {

// Frames of files under this folder are PyTorch's, and not the program's.
inline std::string torch_folder;

// Runs the collector, even if the program has disabled it.
void collect_garbage();

// Returns "file:line (function)" for this thread's innermost frame outside PyTorch.
std::string calling_line();

// Makes the call from ctypes that is under way raise torch.OutOfMemoryError or RuntimeError.
void raise(const char *text, bool out_of_memory);

}  // namespace shim::interpreter
