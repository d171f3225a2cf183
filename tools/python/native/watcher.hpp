#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Adds `Watcher`, which stands for a rank of PyTorch's own backends.
void bind_watcher(nanobind::module_& module);

}  // namespace binding
