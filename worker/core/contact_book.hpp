#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "common/base/limits.hpp"
#include "common/protocol/messages.hpp"

namespace rallypoint::detail {

/// How to reach the members of one generation, as far as a worker has needed to know.
class ContactBook {
 public:
  ContactBook() = default;
  explicit ContactBook(const wire::Assignment& assignment)
      : generation_(assignment.generation), world_size_(assignment.placement.world_size) {
    add(assignment.contacts);
  }

  void want(std::span<const int> ranks) {
    for (const int rank : ranks) {
      if (is_rank(rank) && !known_.contains(rank) && !asked_.contains(rank)) wanted_.insert(rank);
    }
  }
  void on_answer(const wire::Directory& directory) {
    if (directory.generation == generation_) add(directory.contacts);
  }
  /// The answers that were due may have been lost with their connection or their tracker.
  void ask_again() { wanted_.merge(asked_); }
  void stop_waiting() {
    wanted_.clear();
    asked_.clear();
  }

  /// Nothing while so many answers are due that the tracker could take us for a reader that has fallen behind.
  std::optional<wire::Lookup> next_lookup() {
    if (wanted_.empty() || asked_.size() + limits::contacts_in_frame > most_asked) return {};
    wire::Lookup lookup{.generation = generation_};
    while (!wanted_.empty() && lookup.ranks.size() < limits::contacts_in_frame) {
      lookup.ranks.push_back(*wanted_.begin());
      asked_.insert(wanted_.extract(wanted_.begin()));
    }
    return lookup;
  }

  [[nodiscard]] bool is_waiting() const { return !wanted_.empty() || !asked_.empty(); }
  [[nodiscard]] std::size_t size() const { return known_.size(); }
  [[nodiscard]] const wire::Contact* find(int rank) const {
    const auto found = known_.find(rank);
    return found == known_.end() ? nullptr : &found->second;
  }

 private:
  static constexpr std::size_t most_asked = limits::queued_output_bytes / limits::handshake_frame_bytes / 4;

  [[nodiscard]] bool is_rank(int rank) const { return rank >= 0 && rank < world_size_; }
  void add(std::span<const wire::Contact> contacts) {
    for (const wire::Contact& contact : contacts) {
      const int rank = contact.who.rank.value_or(-1);
      if (is_rank(rank)) known_.try_emplace(rank, contact);
      wanted_.erase(rank);
      asked_.erase(rank);
    }
  }

  int generation_ = -1;
  int world_size_ = 0;
  std::map<int, wire::Contact> known_;
  std::set<int> wanted_;
  std::set<int> asked_;
};

}  // namespace rallypoint::detail
