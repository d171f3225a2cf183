#pragma once

#include <string>

#include "tracker/core/job_status.hpp"

namespace rallypoint::detail {

/// The body of `/metrics`, in Prometheus's text format.
std::string to_metrics_text(const JobStatus& status);

}  // namespace rallypoint::detail
