#include "common/protocol/handshake.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/base/secrets.hpp"

namespace rallypoint::detail::wire {
namespace {

bool is_first_link(const PeerHello& hello) { return hello.purpose == PeerHello::Purpose::first_link; }

}  // namespace

std::string Nonces::callers_proof(std::string_view token) const { return prove(token, {"caller", caller, tracker}); }

std::string Nonces::trackers_proof(std::string_view token, std::string_view job) const {
  return prove(token, {"tracker", caller, tracker, job});
}

Hello make_hello(Nonces& nonces) {
  nonces = {.caller = random_id()};
  return {.protocol = protocol_version, .release = std::string(version()), .nonce = nonces.caller};
}

std::optional<std::string> objection_to(const Challenge& challenge, std::string_view token) {
  if (challenge.needs_token && token.empty()) {
    return "it needs the job's token, and none was given; set `token` or `token_file` (RALLYPOINT_TOKEN)";
  }
  if (!challenge.needs_token && !token.empty()) {
    return "it runs with `no_token`, so it cannot prove that it serves this job; check `tracker`, or unset `token` "
           "(RALLYPOINT_TOKEN)";
  }
  return {};
}

PeerHandshake::PeerHandshake(std::string token, PeerHello self) : token_(std::move(token)), hello_(std::move(self)) {}

PeerHello PeerHandshake::dial(int peer) {
  hello_.to = peer;
  hello_.nonce = random_id();
  expecting_ = Expecting::challenge;
  return hello_;
}

std::optional<Message> PeerHandshake::receive(const Message& message) {
  const Expecting expected = std::exchange(expecting_, Expecting::nothing);
  if (const auto* hello = std::get_if<PeerHello>(&message); hello != nullptr && expected == Expecting::hello) {
    // Only those who have proved the token to the tracker know the job id, so a stranger never gets our proof.
    if (same_secret(hello->job, hello_.job) && hello->generation == hello_.generation && hello->to == hello_.from &&
        is_first_link(*hello) == is_first_link(hello_)) {
      hello_ = *hello;
      acceptors_nonce_ = random_id();
      expecting_ = Expecting::proof;
      return PeerChallenge{acceptors_nonce_, proof("acceptor")};
    }
  }
  if (const auto* reply = std::get_if<PeerChallenge>(&message); reply != nullptr && expected == Expecting::challenge) {
    acceptors_nonce_ = reply->nonce;
    if (same_secret(reply->proof, proof("acceptor"))) {
      proven_peer_ = hello_.to;
      return PeerProof{proof("dialler")};
    }
  }
  if (const auto* last = std::get_if<PeerProof>(&message); last != nullptr && expected == Expecting::proof) {
    if (same_secret(last->proof, proof("dialler"))) {
      proven_peer_ = hello_.from;
      return {};
    }
  }
  throw Error(ErrorCode::refused, "what answered there is not that worker");
}

std::string PeerHandshake::proof(std::string_view role) const {
  const std::string link = fmt::format("{} {} {} {} {} {}", hello_.generation, hello_.from, hello_.to,
                                       static_cast<int>(hello_.purpose), hello_.group, hello_.stream);
  return prove(token_, {role, hello_.job, link, hello_.nonce, acceptors_nonce_});
}

}  // namespace rallypoint::detail::wire
