#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Adds `exit_after_hang_up(socket, seconds, status, line)`. If the process still runs that long after the socket's
/// peer has hung up, it writes the line to stderr and exits with the status. A Python thread could not see to that,
/// since it needs the GIL and does not outlive the interpreter. The socket is never closed.
void bind_lingering(nanobind::module_& module);

}  // namespace binding
