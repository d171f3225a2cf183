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

/// One whose process has gone without a word, in the middle of a wait or from a call that the reporter waits in. Its
/// launcher has seen no failure if a wrapper script hides it.
const Member* find_vanished(std::span<Member* const> group, const Member& reporter) {
  const auto needs = [&](int rank) {
    return std::ranges::any_of(reporter.watch.stalls, [rank](const Member::TimedStall& each) {
      const StalledCall& stall = each.stall;
      if (is_message(stall.call)) return stall.call.root == rank;
      return stall.group.id == whole_group || stall.group.members.index_of(rank).has_value();
    });
  };
  const auto vanished = std::ranges::find_if(group, [&](const Member* member) {
    const bool has_gone = member->watch.left_unseen || (member->is_present() && member->disconnection);
    return has_gone && member != &reporter && (!member->watch.stalls.empty() || needs(*member->rank));
  });
  return vanished == group.end() ? nullptr : *vanished;
}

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
  if (const Member* vanished = find_vanished(group, witness)) {
    return blame(
        ErrorCode::peer_lost, vanished->who(),
        fmt::format("ended while rank {} needed it ({}); see its output, and if a script hides its exit status, "
                    "look for a kill",
                    reporter, quote_error(error)),
        reporter);
  }
  if (std::optional<Failure> cause = blame_awaited_rank(group, witness, probe, time)) {
    // A rank that lives shows its error in its own traceback.
    if (witness.connection == 0) cause->message += fmt::format(" (rank {} gave up: {})", reporter, quote_error(error));
    return *cause;
  }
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
