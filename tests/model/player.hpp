#pragma once

#include <rallypoint/worker.hpp>

#include <vector>

#include "tests/model/program.hpp"

namespace rallypoint::model {

/// Runs this rank's scripts, each on a thread, and fills in the results of its calls. Throws the first error.
void play(const Program& program, Communicator& world, std::vector<Result>& results);

}  // namespace rallypoint::model
