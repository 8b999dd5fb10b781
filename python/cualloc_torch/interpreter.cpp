#include "interpreter.h"

#include <memory>

// Part of Python's stable ABI, so that its headers need not be installed. A callback through ctypes
// would not do: it swallows KeyboardInterrupt, and torch.compile would trace it.
extern "C" {
struct _object;
int Py_IsInitialized();
void Py_IncRef(_object *);
void Py_DecRef(_object *);
int PyGILState_Ensure();
void PyGILState_Release(int);
void *PyGILState_GetThisThreadState();
void PyErr_Fetch(_object **, _object **, _object **);
void PyErr_Restore(_object *, _object *, _object *);
_object *PyErr_Format(_object *, const char *, ...);
_object *PyImport_ImportModule(const char *);
_object *PyObject_GetAttrString(_object *, const char *);
_object *PyObject_CallNoArgs(_object *);
_object *PyEval_GetFrame();
int PyFrame_GetLineNumber(_object *);
_object *PyUnicode_AsEncodedString(_object *, const char *, const char *);
char *PyBytes_AsString(_object *);
}

namespace shim::interpreter {
namespace {

using Object = std::unique_ptr<_object, decltype(&Py_DecRef)>;

Object own(_object *object) { return {object, Py_DecRef}; }

Object attribute(const Object &object, const char *name) { return own(object ? PyObject_GetAttrString(object.get(), name) : nullptr); }

std::string utf8(const Object &text) {
  Object bytes = own(text ? PyUnicode_AsEncodedString(text.get(), "utf-8", "replace") : nullptr);
  return bytes ? PyBytes_AsString(bytes.get()) : "";
}

// Holds the GIL, and leaves the thread's pending exception as it was.
class Visit {
 public:
  Visit() : gil_(PyGILState_Ensure()) { PyErr_Fetch(&type_, &value_, &traceback_); }
  ~Visit() {
    PyErr_Restore(type_, value_, traceback_);
    PyGILState_Release(gil_);
  }

 private:
  int gil_;
  _object *type_, *value_, *traceback_;
};

}  // namespace

void collect_garbage() {
  if (!Py_IsInitialized()) return;
  Visit visit;
  if (Object collect = attribute(own(PyImport_ImportModule("gc")), "collect")) own(PyObject_CallNoArgs(collect.get()));
}

std::string calling_line() {
  std::string line = "(a thread with no Python frame, as in a backward pass)";
  if (!Py_IsInitialized() || !PyGILState_GetThisThreadState()) return line;
  Visit visit;
  Py_IncRef(PyEval_GetFrame());
  // The outermost frame's f_back is None, which has no code.
  for (Object frame = own(PyEval_GetFrame()); Object code = attribute(frame, "f_code"); frame = attribute(frame, "f_back")) {
    std::string file = utf8(attribute(code, "co_filename"));
    if (file.rfind(torch_folder, 0) == 0) continue;
    // A label is clipped at its end, which says the most.
    constexpr size_t kLongest = 140;
    if (file.size() > kLongest) file = "..." + file.substr(file.size() - kLongest);
    return file + ":" + std::to_string(PyFrame_GetLineNumber(frame.get())) + " (" + utf8(attribute(code, "co_name")) + ")";
  }
  return line;
}

void raise(const char *text, bool out_of_memory) {
  Object type = attribute(own(PyImport_ImportModule(out_of_memory ? "torch" : "builtins")), out_of_memory ? "OutOfMemoryError" : "RuntimeError");
  if (type) PyErr_Format(type.get(), "%s", text);
}

}  // namespace shim::interpreter
