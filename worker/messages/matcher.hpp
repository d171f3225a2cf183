#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "worker/messages/envelope.hpp"
#include "worker/messages/transfer.hpp"

namespace rallypoint::detail {

/// A message, or the offer of one, as it came.
struct Arrival {
  int source = 0;
  Envelope envelope{};
  /// The label, and then the layout.
  std::string text{};
  Bytes body{};

  /// What its sender called.
  [[nodiscard]] Call call(int receiver) const;
};

/// Pairs receives with messages, without I/O. Each takes the oldest of the other kind that fits it, in constant time.
class Matcher {
 public:
  /// The message for `receive`; without one, `receive` waits.
  std::optional<Arrival> post(Transfer& receive);
  /// The receive that has waited longest for such a message, if any has.
  Transfer* take_receive(int source, const Envelope& envelope);
  /// For a receive that waits.
  void withdraw(Transfer& receive);
  /// For a message that no receive waits for. It stays in place until `post` gives it out.
  Arrival& keep(Arrival arrival);

  /// Returns a message of that subgroup that is still here, or null. Only the last few thousand are remembered.
  const Arrival* note_left(GroupId group);
  [[nodiscard]] bool has_left(GroupId group) const { return left_.contains(group); }

  [[nodiscard]] bool awaits_any_rank() const { return waiting_for_any_ != 0; }
  /// Null if there is none.
  [[nodiscard]] const Arrival* any_unreceived() const;
  /// The same, of one sender, or `any_rank`. It looks through only the first few groups and tags.
  [[nodiscard]] const Arrival* unreceived_from(int source) const;

 private:
  struct Key {
    GroupId group;
    int tag;
    /// May be `any_rank`.
    int source;

    bool operator==(const Key&) const = default;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const noexcept {
      return key.group ^ (std::uint64_t{static_cast<std::uint32_t>(key.tag)} * 0x100001U + key.source);
    }
  };
  struct Receives {
    Transfer* oldest = nullptr;
    Transfer* newest = nullptr;
  };
  /// Of one group and tag.
  struct Arrivals {
    std::list<Arrival> in_order;
    std::unordered_map<int, std::list<std::list<Arrival>::iterator>> by_source;
  };

  std::optional<Arrival> take_arrival(const Key& key);
  Receives* find_receives(const Key& key);

  /// Entries stay when they are empty, so that a steady exchange allocates nothing.
  std::unordered_map<Key, Receives, Hash> receives_;
  std::size_t waiting_ = 0;
  std::size_t waiting_for_any_ = 0;
  std::uint64_t posted_ = 0;
  /// By keys whose source is `any_rank`.
  std::unordered_map<Key, Arrivals, Hash> arrivals_;
  std::unordered_set<GroupId> left_;
  std::deque<GroupId> left_in_order_;
};

}  // namespace rallypoint::detail
