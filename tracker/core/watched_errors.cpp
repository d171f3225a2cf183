#include "tracker/core/watched_errors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/protocol/diagnosis.hpp"
#include "tracker/core/probes.hpp"

namespace rallypoint::detail {
namespace {

std::string quote_error(const std::string& error) { return printable_lines(shortened(error, limits::message_bytes)); }

/// Follows the reporter's longest wait.
std::optional<Failure> blame_awaited_rank(std::span<Member* const> group, const Member& reporter, std::uint64_t probe,
                                          Instant time) {
  if (reporter.watch.stalls.empty()) return {};
  const auto& [stall, since] = *std::ranges::min_element(reporter.watch.stalls, {}, &Member::TimedStall::since);
  wire::Symptom timeout{.limit = time - since, .group = stall.group.id};
  if (is_message(stall.call)) timeout.message = stall;
  std::vector<RankSnapshot> answers = snapshots_of(group, probe);
  answers[static_cast<std::size_t>(*reporter.rank)].is_current = true;
  Failure cause = explain_timeout(answers, *reporter.rank, timeout);
  if (cause.rank == reporter.rank && cause.other_rank != reporter.rank) return {};
  if (!cause.rank) return cause;
  const Member& culprit = *group[static_cast<std::size_t>(*cause.rank)];
  if (culprit.state != WorkerState::left) return cause;
  return blame(ErrorCode::mismatch, culprit.who(),
               fmt::format("ended while {} was in {}; every rank must make the same calls before it ends",
                           describe(reporter.who()), describe(stall.call, stall.group)),
               reporter.rank);
}

}  // namespace

Failure explain_watched_error(std::span<Member* const> group, int reporter, const std::string& error,
                              std::uint64_t probe, Instant time) {
  const Member& witness = *group[static_cast<std::size_t>(reporter)];
  if (std::optional<Failure> cause = blame_awaited_rank(group, witness, probe, time)) return *cause;
  std::vector<int> gone;
  for (const Member* member : group) {
    if (member->state == WorkerState::left) {
      gone.push_back(*member->rank);
    } else if (member != &witness && member->watch.answered_probe < probe) {
      return blame(ErrorCode::peer_lost, member->who(),
                   fmt::format("does not answer, and rank {} has failed: {}; check that process and its host", reporter,
                               quote_error(error)),
                   reporter);
    }
  }
  const std::string context =
      gone.empty() ? ""
                   : fmt::format(" after rank{} {} had ended", gone.size() == 1 ? "" : "s", describe_numbers(gone));
  return {.code = ErrorCode::aborted,
          .message = fmt::format("communication failed on {}{}, and the cause may lie with another rank: {}",
                                 describe(witness.who()), context, quote_error(error)),
          .other_rank = reporter};
}

Failure explain_early_error(const WorkerId& reporter, const std::string& error, const std::vector<int>& missing) {
  const std::string context = missing.empty() ? ""
                                              : fmt::format(", before task{} {} had come",
                                                            missing.size() == 1 ? "" : "s", describe_numbers(missing));
  return {ErrorCode::aborted,
          fmt::format("forming the group failed on {}{}: {}", describe(reporter), context, quote_error(error))};
}

}  // namespace rallypoint::detail
