#pragma once

#include <nanobind/nanobind.h>

#include <rallypoint/worker_settings.hpp>

namespace binding {

/// Has the worker answer with this interpreter's stacks, and with those of the calling thread first. It needs the GIL.
void provide_stacks(rallypoint::WorkerSettings& settings);

/// Once, when the module is loaded: no stacks are read after the exit handlers have run.
void stop_reading_stacks_at_exit();

}  // namespace binding
