#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/model/program.hpp"

/// What the calls mean, worked out one after another on one thread. It shares no code with the library.
namespace rallypoint::model {

/// The world ranks of the group that a split gives for `color`. `parts` has one call for each rank of the parent.
std::vector<int> members_of_color(const std::vector<Call>& parts, int color);

/// The merge of every `allreducev`. Its result does not depend on the order, which is open across hosts.
void add_bytes(Bytes& value, const Bytes& next);

/// The first result that the model does not allow. There is one result for each call.
std::optional<std::string> find_violation(const Program& program, const std::vector<Result>& results);

}  // namespace rallypoint::model
