#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/protocol/messages.hpp"

/// How each side of a connection proves that it holds the job's token, without sending it. Every proof covers a fresh
/// nonce from each side and the prover's role, so that none can be replayed or reflected.
namespace rallypoint::detail::wire {

/// The two nonces of one connection to the tracker. The caller proves first: a stranger learns nothing to guess at.
struct Nonces {
  std::string caller{};
  std::string tracker{};

  [[nodiscard]] std::string callers_proof(std::string_view token) const;
  [[nodiscard]] std::string trackers_proof(std::string_view token, std::string_view job) const;
};

Hello make_hello(Nonces& nonces);

/// Why a caller holding `token`, which may be empty, must not go on with the sender of `challenge`.
std::optional<std::string> objection_to(const Challenge& challenge, std::string_view token);

/// One end of a link between peers, from the first message to the last.
class PeerHandshake {
 public:
  /// `self` has the job, the generation, the purpose and our rank as `from`. An end that accepts takes first links, or
  /// else all other purposes.
  PeerHandshake(std::string token, PeerHello self);

  /// Makes this the dialling end.
  PeerHello dial(int peer);
  /// The reply, if one is due. Throws `refused` unless the other end is of this job and generation and has the token.
  std::optional<Message> receive(const Message& message);
  /// The other end's rank, once it has proved itself.
  [[nodiscard]] std::optional<int> proven_peer() const { return proven_peer_; }
  [[nodiscard]] bool awaits_proof() const { return expecting_ == Expecting::proof; }
  /// The dialler's.
  [[nodiscard]] const PeerHello& hello() const { return hello_; }

 private:
  enum class Expecting { hello, challenge, proof, nothing };

  [[nodiscard]] std::string proof(std::string_view role) const;

  std::string token_;
  PeerHello hello_;
  std::string acceptors_nonce_;
  Expecting expecting_ = Expecting::hello;
  std::optional<int> proven_peer_;
};

}  // namespace rallypoint::detail::wire
