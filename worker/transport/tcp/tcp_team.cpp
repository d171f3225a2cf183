#include "worker/transport/tcp/tcp_team.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <utility>

#include "worker/algorithms/choice.hpp"

namespace rallypoint::detail {
namespace {

class TcpTeam final : public Team {
 public:
  TcpTeam(const TeamSlot& slot, std::vector<Link*> links, CallContext& context, const Bell& bell)
      : shape_(slot.shape),
        self_(slot.member),
        neighbours_(shape_.neighbours(self_)),
        links_(std::move(links)),
        context_(context),
        bell_(bell) {}

  [[nodiscard]] int terms_at_once() const override { return 2; }

  void allreduce(ByteSpan data, Reduction reduction) override { run_in_blocks(Pattern::allreduce, data, reduction, 0); }

  void reduce(ByteSpan data, Reduction reduction) override { run_in_blocks(Pattern::reduce, data, reduction, 0); }

  void broadcast(ByteSpan data, int root) override { run_in_blocks(Pattern::broadcast, data, {}, root); }

  void unchecked_broadcast(ByteSpan data, int root) override {
    run_in_blocks(Pattern::unchecked_broadcast, data, {}, root);
  }

  void allgather(ByteSpan data, Bounds bounds) override {
    if (choose(Pattern::allgather, shape_, bounds.back() - bounds.front()).algorithm != ring_allgather) {
      return run_on_parts(Pattern::allgather, data, bounds, {});
    }
    shares_.clear();
    for (int member = 0; member < shape_.size; ++member)
      shares_.push_back(between(data, bounds[member], bounds[member + 1]));
    allgather_shares(shares_);
  }

  void reduce_scatter(ByteSpan data, Bounds bounds, Reduction reduction) override {
    run_on_parts(Pattern::reduce_scatter, data, bounds, reduction);
  }

  // Within a host the shares go round in slices, so that what has arrived is passed on while it is in the cache.
  void allgather_shares(Shares shares) override {
    if (shape_.spans_hosts) return relay(schedule_of(ring_allgather, 0), {}, [&](int part) { return shares[part]; });
    constexpr std::size_t slice = 2 * chunk_bytes;
    const std::size_t longest = longest_of(shares);
    std::size_t offset = 0;
    do {
      for (const Step& step : schedule_of(ring_allgather, 0).steps) {
        exchange(step, clip(shares[step.sent.begin], offset, slice), clip(shares[step.received.begin], offset, slice),
                 {});
      }
      offset += slice;
    } while (offset < longest);
  }

  // The subtotal that one step makes is what the next sends, so two places for them take turns.
  void reduce_terms(Terms terms, ByteSpan result, Reduction reduction) override {
    const std::vector<Step>& steps = schedule_of(ring_reduce_scatter, 0).steps;
    std::span<const std::byte> sent = terms[steps.front().sent.begin];
    for (std::size_t turn = 0; const Step& step : steps) {
      const std::span<const std::byte> term = terms[step.received.begin];
      const ByteSpan total = step.completes ? result : room_in(subtotals_[turn++ % 2], term.size());
      exchange(step, sent, total, reduction, term.data());
      sent = total;
    }
  }

  void merge(Bytes& value, const Merge& merge) override {
    Bytes next;
    for (const Step& step : schedule_of(tree_reduce, 0).steps) {
      if (step.from == nobody) {
        std::uint64_t size = value.size();
        exchange({.to = step.to}, bytes_of(size), {}, {});
        exchange({.to = step.to}, value, {}, {});
      } else {
        std::uint64_t size = 0;
        exchange({.from = step.from}, {}, bytes_of(size), {});
        next.resize(size);
        exchange({.from = step.from}, {}, next, {});
        merge(value, next);
      }
    }
  }

 private:
  const Schedule& schedule_of(Algorithm algorithm, int root) {
    const auto [entry, is_new] = schedules_.try_emplace({algorithm, root});
    if (is_new) entry->second = algorithm({.team = shape_, .self = self_, .root = root});
    return entry->second;
  }

  [[nodiscard]] Link* link_to(int member) const {
    return member == nobody ? nullptr : links_.at(std::ranges::find(neighbours_, member) - neighbours_.begin());
  }

  void sleep(Link* out, Link* in, Duration limit) {
    if (out != nullptr) out->watch_output(watched_, limit);
    if (in != nullptr) in->watch_input(watched_, limit);
    bell_.sleep(watched_, limit);
  }

  /// Waits until something has been sent to `out` or received from `in`. Either may be null.
  void advance(Link* out, Link* in, ByteSpan& room) {
    if (out != nullptr && !out->can_send()) out = nullptr;
    if (in != nullptr && !in->receiving()) in = nullptr;
    context_.waiter.wait_until(
        [&] {
          const bool sent = out != nullptr && out->send_some();
          const bool received = in != nullptr && in->receive_some(room);
          return sent || received;
        },
        [&](Duration limit) { sleep(out, in, limit); });
  }

  [[nodiscard]] MessageHeader header_for(std::span<const std::byte> body) const {
    return {.length = body.size(), .signature = context_.signature, .claims = context_.claims};
  }

  ByteSpan room_for(const Step& step, ByteSpan target) {
    return step.arrival == Step::Arrival::reduce ? room_in(chunk_, target.size()) : target;
  }

  /// Once `room_for(step, target)` is full.
  void complete_chunk(const Step& step, ByteSpan target, const std::byte* ours, Reduction reduction) {
    context_.waiter.note_progress(target.size());
    if (step.arrival != Step::Arrival::reduce) return;
    // Both ends of an exchange must put the operands in one order, or NaNs and zeros could differ in their bits.
    const bool theirs_first = step.from < self_;
    reduction(target.data(), theirs_first ? chunk_.data() : ours, theirs_first ? ours : chunk_.data(), target.size());
    if (step.completes) reduction.finish(target);
  }

  /// A step that reduces adds what arrives to `term`, or without one to what `received` holds.
  void exchange(const Step& step, std::span<const std::byte> sent, ByteSpan received, Reduction reduction,
                const std::byte* term = nullptr) {
    Link* const out = link_to(step.to);
    Link* const in = link_to(step.from);
    if (out != nullptr) out->begin_send(header_for(sent), sent);
    if (in != nullptr) in->begin_receive(header_for(received));
    const auto unfinished = [&] { return (out != nullptr && out->sending()) || (in != nullptr && in->receiving()); };

    for_each_block(received, chunk_bytes, [&](ByteSpan target) {
      ByteSpan room = room_for(step, target);
      // The last chunk waits for the send as well, which may be reading the bytes that it is about to change.
      const bool is_last = target.end() == received.end();
      while (is_last ? unfinished() : !room.empty()) advance(out, in, room);
      complete_chunk(step, target, term == nullptr ? target.data() : term + (target.data() - received.data()),
                     reduction);
    });
    if (in != nullptr) context_.claims.adopt(in->claims_received());
    context_.waiter.note_progress(sent.size());
  }

  /// Runs a ring, in which each step sends what the last received. A chunk goes on as soon as it is complete, so the
  /// links do not drain between steps, however long their delay.
  void relay(const Schedule& ring, Reduction reduction, const auto& part) {
    const std::vector<Step>& steps = ring.steps;
    Link& out = *link_to(steps.front().to);
    Link& in = *link_to(steps.front().from);
    std::size_t sends_begun = 0;
    // The step that is receiving has so many bytes complete, and so many to come.
    const auto feed = [&](std::size_t step, std::size_t complete, std::size_t to_come) {
      if (!out.sending() && sends_begun < std::min(steps.size(), step + (complete > 0 ? 2 : 1))) {
        const ByteSpan body = part(steps[sends_begun++].sent.begin);
        out.begin_send(header_for(body), body);
      }
      out.hold_back(sends_begun == step + 2 ? to_come : 0);
    };
    for (std::size_t step = 0; step < steps.size(); ++step) {
      const ByteSpan received = part(steps[step].received.begin);
      in.begin_receive(header_for(received));
      for_each_block(received, chunk_bytes, [&](ByteSpan target) {
        const std::size_t complete = target.data() - received.data();
        for (ByteSpan room = room_for(steps[step], target); target.empty() ? in.receiving() : !room.empty();) {
          feed(step, complete, received.size() - complete);
          advance(&out, &in, room);
        }
        context_.claims.adopt(in.claims_received());
        complete_chunk(steps[step], target, target.data(), reduction);
      });
    }
    for (ByteSpan no_room; sends_begun < steps.size() || out.sending(); advance(&out, nullptr, no_room)) {
      feed(steps.size(), 0, 0);
    }
  }

  void run(const Schedule& schedule, ByteSpan data, Reduction reduction, const auto& offset_of_part) {
    const auto bytes = [&](Parts parts) {
      return between(data, offset_of_part(parts.begin), offset_of_part(parts.end));
    };
    for (const Step& step : schedule.steps) exchange(step, bytes(step.sent), bytes(step.received), reduction);
  }

  void run_in_blocks(Pattern pattern, ByteSpan data, Reduction reduction, int root) {
    const Choice choice = choose(pattern, shape_, data.size());
    const Schedule& schedule = schedule_of(choice.algorithm, root);
    for_each_block(data, choice.block_bytes, [&](ByteSpan block) {
      const auto offset_of = [&](int part) { return reduction.cut(block.size(), part, schedule.parts); };
      if (!shape_.spans_hosts || choice.algorithm != ring_allreduce) return run(schedule, block, reduction, offset_of);
      relay(schedule, reduction, [&](int part) { return between(block, offset_of(part), offset_of(part + 1)); });
    });
  }

  void run_on_parts(Pattern pattern, ByteSpan data, Bounds bounds, Reduction reduction) {
    const Schedule& schedule = schedule_of(choose(pattern, shape_, bounds.back() - bounds.front()).algorithm, 0);
    // A schedule has a part for each member, or one for the whole.
    run(schedule, data, reduction, [&](int part) { return part == schedule.parts ? bounds.back() : bounds[part]; });
  }

  TeamShape shape_;
  int self_;
  std::vector<int> neighbours_;
  std::vector<Link*> links_;
  CallContext& context_;
  const Bell& bell_;
  std::map<std::pair<Algorithm, int>, Schedule> schedules_;
  std::vector<ByteSpan> shares_;
  Bytes chunk_;
  std::array<Bytes, 2> subtotals_;
  std::vector<pollfd> watched_;
};

}  // namespace

std::unique_ptr<Team> make_tcp_team(const TeamSlot& slot, std::vector<Link*> links, CallContext& context,
                                    const Bell& bell) {
  return std::make_unique<TcpTeam>(slot, std::move(links), context, bell);
}

}  // namespace rallypoint::detail
