#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Before Python 3.12, adds `watch_system_exit(descriptor)`. Those releases call no hook for a `SystemExit` that nobody
/// catches, and free it before any exit handler runs. All that they do with it is read its `code`, so `descriptor`
/// takes that attribute's place.
void bind_system_exit(nanobind::module_& module);

}  // namespace binding
