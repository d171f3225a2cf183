#pragma once

#include <span>
#include <string>

#include "link_survey.hpp"

namespace rallypoint::cli {

/// Hosts may share a name, so the rank that measures for one tells them apart.
struct MeasuringHost {
  int rank = 0;
  std::string name;
};

/// Tables and the verdict, of bounded length however many hosts there are.
std::string links_as_text(std::span<const MeasuringHost> hosts, const LinkSurvey& survey);
/// Everything, as one line.
std::string links_as_json(std::span<const MeasuringHost> hosts, const LinkSurvey& survey);

}  // namespace rallypoint::cli
