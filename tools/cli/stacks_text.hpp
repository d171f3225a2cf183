#pragma once

#include <string>

#include "job_json.hpp"

namespace rallypoint::cli {

/// What `status --stacks` shows in place of the table: each stack once, then the ranks that have given none.
std::string describe_stacks(const JobView& job);

}  // namespace rallypoint::cli
