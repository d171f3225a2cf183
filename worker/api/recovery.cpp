#include <fmt/core.h>
#include <sodium/crypto_shorthash.h>
#include <rallypoint/worker.hpp>

#include <algorithm>
#include <array>

#include "worker/api/state.hpp"

namespace rallypoint {
namespace {

/// What one rank tells the others of its checkpoint.
struct Holding {
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  std::array<unsigned char, crypto_shorthash_BYTES> hash{};
  /// Whether this rank was told that there had been a checkpoint. Sharing it makes all ranks decide alike.
  std::uint64_t state_is_due = 0;

  [[nodiscard]] bool same_state(const Holding& other) const {
    return version == other.version && size == other.size && hash == other.hash;
  }
};

Holding holding_of(std::uint64_t version, const Bytes& state, bool state_is_due) {
  Holding holding{.version = version, .size = state.size(), .state_is_due = state_is_due ? 1U : 0U};
  // The hash guards against a program's mistake, not against a member's malice, so its key is no secret.
  constexpr std::array<unsigned char, crypto_shorthash_KEYBYTES> key{};
  crypto_shorthash(holding.hash.data(), reinterpret_cast<const unsigned char*>(state.data()), state.size(), key.data());
  return holding;
}

/// The lowest rank that holds the newest checkpoint.
std::size_t newest_holder(const std::vector<Holding>& all) {
  return static_cast<std::size_t>(std::ranges::max_element(all, {}, &Holding::version) - all.begin());
}

struct Disagreement {
  int odd_rank = 0;
  int usual_rank = 0;
};

std::optional<Disagreement> find_disagreement(const std::vector<Holding>& all, std::size_t holder) {
  const Holding& newest = all[holder];
  const auto other = std::ranges::find_if(
      all, [&](const Holding& each) { return each.version == newest.version && !each.same_state(newest); });
  if (other == all.end()) return {};
  const auto holders = [&](const Holding& holding) {
    return std::ranges::count_if(all, [&](const Holding& each) { return each.same_state(holding); });
  };
  Disagreement ranks{static_cast<int>(other - all.begin()), static_cast<int>(holder)};
  if (holders(*other) > holders(newest)) std::swap(ranks.odd_rank, ranks.usual_rank);
  return ranks;
}

}  // namespace

void Communicator::rejoin() {
  const State::Turn self(state());
  if (!self->backend->failure()) reject_argument("this group has not failed; call rejoin only after peer_lost");
  self->rejoin();
}

void Communicator::checkpoint(const void* state, std::size_t size) {
  const State::Turn self(this->state());
  expect_memory(state, size, "the state");
  // What a failed call left in its buffer must never replace good state.
  self->throw_if_failed();
  if (self->devices.unsynchronized()) {
    reject_argument("device calls have not been checked yet, so their output may be wrong; call synchronize first");
  }
  const auto* const bytes = static_cast<const std::byte*>(state);
  self->checkpoint.state.assign(bytes, bytes + size);
  ++self->checkpoint.version;
  self->backend->note_checkpoint();
}

std::optional<Bytes> Communicator::restore(const CallOptions& options) {
  const State::Turn self(state());
  expect_host(options);
  const CallOptions labelled{.label = options.label.empty() ? "restore" : options.label, .timeout = options.timeout};
  State::Checkpoint& own = self->checkpoint;

  const Holding mine = holding_of(own.version, own.state, self->membership().checkpointed);
  std::vector<Holding> all(self->ranks());
  Request& survey = self->start(CallKind::allgather, labelled);
  survey.input = std::as_bytes(std::span(&mine, 1));
  survey.output = std::as_writable_bytes(std::span(all));
  survey.call.count = sizeof mine;
  self->perform();

  const std::size_t holder = newest_holder(all);
  const Holding& newest = all[holder];
  if (newest.version == 0) {
    if (std::ranges::none_of(all, &Holding::state_is_due)) return {};
    self->fail({ErrorCode::state_lost,
                "every worker that held a checkpoint is gone; start the job again, from state saved on disk"});
  }
  if (const std::optional<Disagreement> ranks = find_disagreement(all, holder)) {
    // Only the odd rank knows its task id and host, so the others wait for its word in a call that it never enters.
    Who odd = self->membership().who();
    if (odd.rank != ranks->odd_rank) {
      self->start(CallKind::barrier, labelled);
      self->perform();
      odd = {ranks->odd_rank};
    }
    self->fail(
        blame(ErrorCode::mismatch, odd,
              fmt::format("holds other bytes than rank {} as checkpoint {}; every rank must checkpoint the same state",
                          ranks->usual_rank, newest.version),
              ranks->usual_rank));
  }
  // A transfer that fails halfway must leave the older checkpoint whole.
  Bytes state = own.version == newest.version ? own.state : Bytes(newest.size);
  if (std::ranges::min(all, {}, &Holding::version).version != newest.version) {
    Request& transfer = self->start(CallKind::broadcast, labelled);
    transfer.output = state;
    transfer.call.count = state.size();
    transfer.call.root = static_cast<int>(holder);
    self->perform();
    if (own.version != newest.version) own = {newest.version, state};
  }
  // The tracker may be a replacement that has not heard of it.
  self->backend->note_checkpoint();
  return state;
}

void Communicator::finish(const CallOptions& options) {
  const State::Turn self(state());
  self->throw_if_failed();
  if (self->devices.unsynchronized()) {
    self->devices.synchronize(self->start(CallKind::synchronize, options), options.cuda);
  }
  Request& request = self->start(CallKind::finish, options);
  request.call.device_history = self->devices.history();
  self->backend->finish(request);
}

void Communicator::recover(const std::function<void(const std::optional<Bytes>&)>& body) {
  if (!body) reject_argument("body is empty; expected a function that does the work");
  while (true) {
    try {
      body(restore());
      return finish();
    } catch (const std::exception& exception) {
      // The body may use other groups too, and their losses are not ours to recover from.
      const auto* const error = dynamic_cast<const Error*>(&exception);
      if (error == nullptr || error->code() != ErrorCode::peer_lost || !state().backend->failure()) {
        abort(exception.what());
        throw;
      }
    }
    rejoin();
  }
}

}  // namespace rallypoint
