#pragma once

#include <dlfcn.h>

#include <string>

namespace rallypoint::detail {

/// Never unloaded: NCCL's listener threads run its code for good, and so do the driver's.
inline void* open_library(const std::string& name, int flags = 0) {
  return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE | flags);
}

/// Why `open_library` last failed on this thread.
inline std::string loader_error() {
  const char* text = dlerror();
  return text != nullptr ? text : "not found";
}

/// Fills in function pointers from a library, and lists the names that it lacks.
struct SymbolBinder {
  void* library = nullptr;
  std::string missing{};

  template <class Function>
  void operator()(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) missing += (missing.empty() ? "" : ", ") + std::string(name);
  }
};

}  // namespace rallypoint::detail
