#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Adds `View` and `Communicator`. The Python classes above them prepare the arrays and carry the documentation.
void bind_communicator(nanobind::module_& module);

}  // namespace binding
