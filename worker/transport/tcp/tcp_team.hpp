#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "worker/algorithms/choice.hpp"
#include "worker/algorithms/team.hpp"
#include "worker/transport/tcp/link.hpp"
#include "worker/transport/waiter.hpp"

namespace rallypoint::detail {

/// The executor: runs schedules over TCP links, on the caller's thread.
class TcpTeam final : public Team {
 public:
  /// `links` matches `slot.neighbour_ranks`. `alarm` is an eventfd that ends a sleep.
  TcpTeam(const TeamSlot& slot, std::vector<Link*> links, CallContext& caller, int alarm);

  [[nodiscard]] int terms_at_once() const override { return 2; }
  void allreduce(ByteSpan data, Reduction reduction) override;
  void broadcast(ByteSpan data, int root) override;
  void allgather(ByteSpan data, Bounds bounds) override;
  void reduce_scatter(ByteSpan data, Bounds bounds, Reduction reduction) override;
  void reduce(ByteSpan data, Reduction reduction) override;
  void merge(Bytes& value, const Merge& merge) override;
  void unchecked_broadcast(ByteSpan data, int root) override;

 private:
  const Schedule& schedule_of(Algorithm algorithm, int root);
  [[nodiscard]] Link* link_to(int member) const;

  void run_in_blocks(Pattern pattern, ByteSpan data, Reduction reduction, int root);
  void run_on_parts(Pattern pattern, ByteSpan data, Bounds bounds, Reduction reduction);
  void run(const Schedule& schedule, ByteSpan data, Reduction reduction, const auto& offset_of_part);
  void exchange(const Step& step, ByteSpan sent, ByteSpan received, Reduction reduction);
  /// Waits until something has been sent to `out` or received from `in`. Either may be null.
  void advance(Link* out, Link* in, ByteSpan& room);
  void sleep(const Link* out, Link* in, Duration limit) const;

  TeamShape shape_;
  int self_;
  std::vector<int> neighbours_;
  std::vector<Link*> links_;
  CallContext& caller_;
  int alarm_;
  std::map<std::pair<Algorithm, int>, Schedule> schedules_;
  Bytes chunk_;
};

}  // namespace rallypoint::detail
