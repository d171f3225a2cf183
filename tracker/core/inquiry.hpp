#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "common/protocol/diagnosis.hpp"
#include "tracker/core/probes.hpp"

namespace rallypoint::detail {

/// Turns one symptom into a cause, once those who know more have spoken. A slow answer is no evidence of anything, so
/// the wait grows while answers keep coming.
class Inquiry {
 public:
  struct Finding {
    Failure cause;
    /// Whether a new generation might get past it, which is not so if it is the program's own.
    bool recoverable = false;
  };

  /// `group` is in rank order, and must last. The symptom must be safe. This gives the members their questions, and
  /// the caller sends `probe` to those who are `unanswered`.
  Inquiry(std::span<Member* const> group, int reporter, wire::Symptom symptom, std::uint64_t probe,
          Duration heartbeat_timeout, Instant now);

  [[nodiscard]] std::uint64_t probe() const { return probe_; }
  [[nodiscard]] const std::set<int>& unanswered() const { return unanswered_; }
  void note_answer(int rank, Instant now);
  [[nodiscard]] bool is_due(Instant now) const { return unanswered_.empty() || now >= deadline_; }
  /// When it `is_due`. Gives nothing if the one rank that could settle it deserves more time.
  std::optional<Finding> conclude(Instant now);
  /// How far the reporter had come in the symptom's subgroup, or on its link for messages.
  [[nodiscard]] std::uint64_t progress() const;

 private:
  [[nodiscard]] const Member& at(int rank) const { return *group_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] bool is_about_a_link() const;
  [[nodiscard]] Finding explain_link() const;
  [[nodiscard]] bool has_peer_gone() const;
  [[nodiscard]] bool is_peer_about_to_go() const;
  [[nodiscard]] Failure explain_departure() const;
  [[nodiscard]] GroupIdentity symptom_group() const;

  std::span<Member* const> group_;
  int reporter_;
  wire::Symptom symptom_;
  std::uint64_t probe_;
  std::set<int> unanswered_;
  Instant start_;
  Instant deadline_;
  /// For the other end of the symptom.
  Instant last_deadline_;
};

}  // namespace rallypoint::detail
