#pragma once

#include <vector>

#include "tests/model/dice.hpp"
#include "tests/model/program.hpp"

namespace rallypoint::model {

/// Deals the calls out to threads, and decides which block and when and how the others are waited for. Step i has the
/// calls before `step_ends[i]`.
///
/// No script can deadlock. A thread starts all its calls of a step before it waits for anything, and then waits only
/// for calls whose counterparts are in that step or an earlier one. So if all calls of earlier steps have been started,
/// this step's will be too. The one exception is a send that is promised to complete without its receive.
void write_scripts(Program& program, const std::vector<int>& step_ends, Dice& dice);

}  // namespace rallypoint::model
