#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/time.hpp"
#include "common/protocol/call.hpp"

/// What a rank does in subgroups and with messages, before one of its calls on the whole group.
namespace rallypoint::detail::sim {

struct Act {
  enum class Kind { make, call, leave_group, send, receive, sleep };
  /// Who waits for it. The script goes on at once unless that is the `caller`, and waits for all at its end.
  enum class Waiter { caller, nobody, other_thread };

  Kind kind = Kind::sleep;
  /// For a message, no members stand for the whole group.
  std::vector<int> members{};
  std::string name{};
  int peer = 0;
  int tag = 0;
  std::uint64_t count = 1;
  Duration time{};
  Waiter waiter = Waiter::caller;

  [[nodiscard]] Act as_request() const { return waited_for_by(Waiter::nobody); }
  [[nodiscard]] Act on_a_thread() const { return waited_for_by(Waiter::other_thread); }
  [[nodiscard]] Act waited_for_by(Waiter who) const {
    Act act = *this;
    act.waiter = who;
    return act;
  }
};

using Script = std::vector<Act>;
using Scripts = std::function<Script(int rank, int world_size)>;

/// A send of more waits for its receive.
inline constexpr std::uint64_t largest_copied_send = 64U << 10U;
inline constexpr std::uint64_t large = 1U << 20U;

inline Act make_group(std::vector<int> members, std::string name = "") {
  return {Act::Kind::make, std::move(members), std::move(name)};
}
/// It makes the group first, if need be.
inline Act call_on(std::vector<int> members, std::string name = "", std::uint64_t count = 1) {
  return {.kind = Act::Kind::call, .members = std::move(members), .name = std::move(name), .count = count};
}
inline Act leave_group(std::vector<int> members, std::string name = "") {
  return {Act::Kind::leave_group, std::move(members), std::move(name)};
}
inline Act send_to(int peer, int tag = 0, std::uint64_t bytes = 1) {
  return {.kind = Act::Kind::send, .peer = peer, .tag = tag, .count = bytes};
}
inline Act receive_from(int peer, int tag = 0, std::uint64_t bytes = 1) {
  return {.kind = Act::Kind::receive, .peer = peer, .tag = tag, .count = bytes};
}
inline Act sleep_for(Duration time) { return {.time = time}; }

}  // namespace rallypoint::detail::sim
