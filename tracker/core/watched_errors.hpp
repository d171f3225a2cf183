#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tracker/core/member.hpp"

/// Finds the cause behind an error that a watched rank has had from its own library. Such an error is usually the echo
/// of another rank's fault, so where no cause is found, nobody is blamed.
namespace rallypoint::detail {

/// Once the members have had time to answer `probe`. The error came at `time`.
Failure explain_watched_error(std::span<Member* const> group, int reporter, const std::string& error,
                              std::uint64_t probe, Instant time);
/// Before the `missing` tasks have joined.
Failure explain_early_error(const WorkerId& reporter, const std::string& error, const std::vector<int>& missing);

}  // namespace rallypoint::detail
