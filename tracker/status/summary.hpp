#pragma once

#include <string>
#include <string_view>

#include "tracker/core/job_status.hpp"

namespace rallypoint::detail {

// The enumerator's name. These words are part of the public JSON and metrics.
std::string_view to_string(Phase phase);
std::string_view to_string(WorkerState state);

/// Answers "who is everyone waiting for?" in one sentence, or says how the job ended.
std::string summarize(const JobStatus& status);

}  // namespace rallypoint::detail
