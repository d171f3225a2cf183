#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "common/federated/rpc.hpp"
#include "common/protocol/call.hpp"

namespace rallypoint::detail::federated {

/// One party's message in a round.
struct Contribution {
  rpc::Message message{};
  /// The call that it is a piece of.
  Call call{};
  rpc::Respond respond{};
};

/// What is wrong with a collective's message whatever the others send, as "sent ...; remedy".
std::optional<std::string> find_flaw(const rpc::Message& message, int world_size);

/// The call that a stock XGBoost client means by `message`.
Call implied_call(const rpc::Message& message);

/// The messages that share a sequence number.
struct Round {
  void add(Contribution contribution, Instant now);
  [[nodiscard]] std::size_t result_bytes() const;
  /// Combines the payloads in rank order, and answers everyone. Needs all the parties, and no disagreement.
  void complete();

  /// By rank.
  std::map<int, Contribution> contributions{};
  /// All that the parties so far have claimed.
  Claims claims{};
  std::optional<Instant> disagrees_since{};
};

}  // namespace rallypoint::detail::federated
