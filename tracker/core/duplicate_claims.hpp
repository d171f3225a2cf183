#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tracker/core/member.hpp"

namespace rallypoint::detail {

/// Workers that want the task id of another, which may still be alive, or whose group has yet to end.
class DuplicateClaims {
 public:
  /// `probe` has been sent to the holder.
  void add(Applicant applicant, std::uint64_t probe, Instant now) {
    waiting_.push_back({std::move(applicant), probe, now});
  }

  [[nodiscard]] bool contains(ConnectionId connection) const {
    return std::ranges::any_of(waiting_, [&](const Claim& each) { return each.applicant.connection == connection; });
  }

  [[nodiscard]] bool contains(const std::string& task_id) const {
    return std::ranges::any_of(waiting_, [&](const Claim& each) { return each.applicant.join.task_id == task_id; });
  }
  [[nodiscard]] bool empty() const { return waiting_.empty(); }

  void note_answer(const std::string& holders_task_id, std::uint64_t probe) {
    for (Claim& each : waiting_) {
      if (each.applicant.join.task_id == holders_task_id && each.probe <= probe) each.holder_lives = true;
    }
  }

  std::vector<Applicant> take(ConnectionId connection) {
    return take_if([&](const Claim& each) { return each.applicant.connection == connection; });
  }
  std::vector<Applicant> take(const std::string& task_id) {
    return take_if([&](const Claim& each) { return each.applicant.join.task_id == task_id; });
  }
  /// Those that came by `time`, and whose holder has answered since.
  std::vector<Applicant> take_contested(Instant time) {
    return take_if([&](const Claim& each) { return each.holder_lives && each.since <= time; });
  }
  std::vector<Applicant> take_all() {
    return take_if([](const Claim& /*each*/) { return true; });
  }

 private:
  struct Claim {
    Applicant applicant;
    std::uint64_t probe;
    Instant since;
    bool holder_lives = false;
  };

  template <class Condition>
  std::vector<Applicant> take_if(const Condition& condition) {
    std::vector<Applicant> taken;
    for (const Claim& each : waiting_) {
      if (condition(each)) taken.push_back(each.applicant);
    }
    std::erase_if(waiting_, condition);
    return taken;
  }

  std::vector<Claim> waiting_;
};

}  // namespace rallypoint::detail
