#pragma once

#include <rallypoint/types.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// A program as plain data: the calls of every rank, and which thread starts and ends each, in what order.
namespace rallypoint::model {

using Sizes = std::vector<std::size_t>;

inline constexpr int none = -1;
/// What the documentation promises of sends.
inline constexpr std::size_t most_copied = 64 << 10;
inline constexpr std::size_t window = 1 << 20;
inline constexpr std::size_t cost_of_a_message = 64;

enum class Kind {
  allreduce,
  allreduce_list,
  reduce,
  reduce_scatter,
  broadcast,
  broadcast_list,
  allgather,
  allgatherv,
  gather,
  gatherv,
  scatter,
  scatterv,
  alltoall,
  alltoallv,
  barrier,
  send,
  recv,
  sendrecv,
  // These have no request form.
  allreducev,
  split,
  subgroup,
  leave,
};

/// One rank's part in an operation. Ranks count within its group, except `caller`.
struct Call {
  Kind kind = Kind::barrier;
  int caller = 0;
  /// Indexes `Program::groups`.
  int group = 0;
  /// One thread starts a rank's calls with the same group and stream, in the program's order. Collectives have none.
  int stream = none;
  /// Its counterparts all start in this step or an earlier one.
  int due = 0;

  DataType type = DataType::uint8;
  Op op = Op::sum;
  /// The root, or where a message goes.
  int peer = 0;
  /// None is any.
  int source = none;
  int tag = 0;
  std::string label{};
  bool states_type = false;
  bool in_place = false;

  Bytes input{};
  /// The bytes of each block or buffer of `input`, where they may differ.
  Sizes blocks{};
  /// The bytes that this rank is to get; or nothing, if the call is to find out.
  std::optional<std::size_t> room{};
  /// How those divide among the senders of an `alltoallv`.
  Sizes incoming{};

  std::optional<int> color{};
  std::optional<int> key{};
  std::vector<int> ranks{};
  /// The group that it gives.
  int made = none;

  [[nodiscard]] bool sends() const { return kind == Kind::send || kind == Kind::sendrecv; }
  [[nodiscard]] bool receives() const { return kind == Kind::recv || kind == Kind::sendrecv; }
};

struct Group {
  /// World ranks.
  std::vector<int> members;

  [[nodiscard]] int size() const { return static_cast<int>(members.size()); }
  [[nodiscard]] int rank_of(int world_rank) const;
};

/// What a thread does with a call. A `start` is followed, some time later, by one of the verbs below it.
enum class Verb {
  block,
  start,
  wait,
  wait_in_slices,
  poll,
  drop,
  on_done,
  /// The callback also does the thread's next action.
  go_on_in_callback,
};

struct Action {
  Verb verb = Verb::block;
  /// Indexes `Program::calls`.
  int call = 0;
};

using Script = std::vector<Action>;

struct Program {
  std::uint64_t seed = 0;
  /// The first is the whole group.
  std::vector<Group> groups{};
  /// In an order in which one processor could run them all. The parts of a collective are adjacent, in rank order.
  std::vector<Call> calls{};
  /// For each rank, for each of its threads.
  std::vector<std::vector<Script>> scripts{};
};

/// What a call gave, as soon as it had ended.
struct Result {
  bool has_ended = false;
  Bytes output{};
  /// Nothing, for a call that gives none or a request that was dropped.
  std::optional<Sizes> sizes{};
  /// A message's sender, or the caller's rank in the group that it made.
  int rank = none;
  /// Of the group that it made.
  std::vector<int> members{};
  /// It changed its input, or wrote beyond its output.
  bool did_damage = false;
};

std::string describe(const Call& call);
std::string describe(const Program& program);

}  // namespace rallypoint::model
