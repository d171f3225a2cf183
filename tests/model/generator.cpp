#include "tests/model/generator.hpp"

#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>

#include "tests/model/dice.hpp"
#include "tests/model/elements.hpp"
#include "tests/model/model.hpp"
#include "tests/model/scripts.hpp"

namespace rallypoint::model {
namespace {

constexpr std::size_t most_groups_in_use = 6;

/// Decides what is called, in steps of a few operations. `write_scripts` decides how.
class Generator {
 public:
  Generator(std::uint64_t seed, int world_size) : dice_(seed), program_{.seed = seed} {
    program_.groups.push_back({first_ranks(world_size)});
  }

  Program generate() {
    for (int steps = dice_.between(2, 10); steps > 0; --steps) add_step();
    write_scripts(program_, step_ends_, dice_);
    return std::move(program_);
  }

 private:
  static std::vector<int> first_ranks(int count) {
    std::vector<int> ranks(count);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  void add_step() {
    for (int operations = dice_.between(1, 4); operations > 0; --operations) {
      const int choice = dice_.below(20);
      if (choice < 11) {
        add_collective(any_group(), static_cast<Kind>(dice_.between(0, static_cast<int>(Kind::barrier))));
      } else if (choice < 15) {
        add_message(any_group());
      } else if (choice < 18) {
        add_ring(any_group());
      } else {
        add_burst(any_group());
      }
    }
    // What has no request form comes last, since its thread can start nothing more until it has returned.
    const int choice = dice_.below(step_ends_.empty() ? 5 : 14);
    const bool has_room = in_use_.size() < most_groups_in_use;
    if (choice < 2 && has_room) add_split(any_group());
    if (choice >= 2 && choice < 4 && has_room) add_subgroup(any_group());
    if (choice == 4) add_collective(any_group(), Kind::allreducev);
    if (choice == 5 && has_room) make_subgroup_again();
    if (choice >= 6 && choice < 9 && in_use_.size() > 1) add_leave();
    end_step();
  }

  void end_step() { step_ends_.push_back(static_cast<int>(program_.calls.size())); }
  int any_group() { return in_use_[dice_.below(in_use_.size())]; }
  [[nodiscard]] int size_of(int group) const { return program_.groups[group].size(); }

  /// What all the parts of a new operation have in common.
  Call new_operation(Kind kind, int group) {
    Call call{.kind = kind, .group = group, .due = static_cast<int>(step_ends_.size())};
    call.type = dice_.pick({DataType::uint8, DataType::int32, DataType::uint64, DataType::float32, DataType::float64});
    call.op = is_floating(call.type)
                  ? dice_.pick({Op::sum, Op::product, Op::max, Op::min, Op::mean})
                  : dice_.pick({Op::sum, Op::product, Op::max, Op::min, Op::bit_and, Op::bit_or, Op::bit_xor});
    call.label = dice_.pick({"", "", "", "a label"});
    return call;
  }

  Call part_of(Call call, int rank) {
    call.caller = program_.groups[call.group].members[rank];
    call.states_type = dice_.one_in(2);
    return call;
  }

  std::vector<Call> parts_of(const Call& operation) {
    std::vector<Call> parts;
    parts.reserve(size_of(operation.group));
    for (int rank = 0; rank < size_of(operation.group); ++rank) parts.push_back(part_of(operation, rank));
    return parts;
  }

  void add(std::vector<Call> calls) {
    for (Call& call : calls) program_.calls.push_back(std::move(call));
  }

  /// Mostly a few elements, which is cheap. Otherwise within one element of a size at which some method may change.
  std::size_t some_size(DataType type, std::size_t limit) {
    const std::size_t width = width_of(type);
    if (dice_.one_in(8)) return 0;
    if (!dice_.one_in(8)) return width * dice_.between(1, 40);
    std::size_t size =
        std::size_t{1} << (dice_.one_in(6) ? dice_.between(17, 20) : dice_.pick({10, 12, 13, 14, 16, 16}));
    while (size > limit) size /= 2;
    return size - width + (width * dice_.below(3));
  }

  /// Sometimes alike, and sometimes nearly all empty.
  Sizes some_blocks(DataType type, std::size_t count, std::size_t typical) {
    Sizes blocks(count, typical);
    const int spread = dice_.below(4);
    for (std::size_t& block : blocks) {
      if (spread == 1 && !dice_.one_in(4)) block = 0;
      if (spread > 1) block = width_of(type) * dice_.below((2 * typical / width_of(type)) + 2);
    }
    return blocks;
  }

  /// Floats that are reduced are small powers of two or whole numbers, so that no order of the ranks rounds.
  Bytes some_data(const Call& call, std::size_t size) {
    Bytes data(size);
    if (call.kind <= Kind::reduce_scatter && is_floating(call.type)) {
      with_type(call.type, [&]<class T>(T value) {
        for (std::size_t at = 0; at < size; at += sizeof value) {
          value = static_cast<T>(call.op == Op::product ? dice_.pick({-2.0, -1.0, 0.5, 2.0}) : dice_.between(-99, 99));
          std::memcpy(&data[at], &value, sizeof value);
        }
      });
      return data;
    }
    // Even factors would soon make every product zero.
    const std::uint64_t odd = call.op == Op::product ? 0x0101010101010101U : 0;
    for (std::size_t at = 0; at < size; at += sizeof odd) {
      const std::uint64_t word = dice_.word() | odd;
      std::memcpy(&data[at], &word, std::min(sizeof word, size - at));
    }
    return data;
  }

  void add_collective(int group, Kind kind) {
    const std::size_t ranks = size_of(group);
    Call operation = new_operation(kind, group);
    operation.peer = dice_.below(ranks);
    const bool has_blocks = kind == Kind::reduce_scatter || kind >= Kind::allgather;
    const std::size_t size = some_size(operation.type, (4 << 20) / ranks / (has_blocks ? ranks : 1));
    const bool is_list = kind == Kind::allreduce_list || kind == Kind::broadcast_list;
    const Sizes blocks = some_blocks(operation.type, is_list ? dice_.below(4) : ranks, size);
    const bool is_uneven = kind != Kind::reduce_scatter || dice_.one_in(2);
    std::vector<Call> parts = parts_of(operation);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      Call& part = parts[rank];
      part.input = some_data(part, shape(part, rank, size, is_uneven ? blocks : Sizes{}));
    }
    for (std::size_t rank = 0; kind == Kind::alltoallv && rank < ranks; ++rank) {
      if (dice_.one_in(2)) continue;
      for (const Call& sender : parts) parts[rank].incoming.push_back(sender.blocks[rank]);
      parts[rank].room = std::reduce(parts[rank].incoming.begin(), parts[rank].incoming.end());
    }
    add(std::move(parts));
  }

  /// Says how one rank's buffers are divided, and returns the size of its input.
  std::size_t shape(Call& part, std::size_t rank, std::size_t size, const Sizes& blocks) {
    const std::size_t all = size * size_of(part.group);
    const std::size_t total = std::reduce(blocks.begin(), blocks.end());
    const bool is_root = static_cast<int>(rank) == part.peer;
    switch (part.kind) {
      case Kind::allreduce_list:
      case Kind::broadcast_list:
        part.blocks = blocks;
        size = total;
        [[fallthrough]];
      case Kind::allreduce:
      case Kind::reduce:
      case Kind::broadcast:
        part.in_place = true;
        part.room = size;
        return size;
      case Kind::reduce_scatter:
        part.blocks = blocks;
        part.room = blocks.empty() ? size : blocks[rank];
        part.in_place = dice_.one_in(3);
        return blocks.empty() ? all : total;
      case Kind::allgather:
      case Kind::gather:
        part.room = is_root || part.kind == Kind::allgather ? all : 0;
        part.in_place = part.room == all && dice_.one_in(3);
        return size;
      case Kind::scatter:
        part.room = size;
        part.in_place = is_root && dice_.one_in(3);
        return is_root ? all : 0;
      case Kind::scatterv:
        if (is_root) part.blocks = blocks;
        if (dice_.one_in(2)) part.room = blocks[rank];
        return is_root ? total : 0;
      case Kind::alltoall:
        part.room = all;
        return all;
      case Kind::alltoallv:
        part.blocks = some_blocks(part.type, blocks.size(), dice_.one_in(6) ? 0 : size);
        return std::reduce(part.blocks.begin(), part.blocks.end());
      case Kind::barrier:
        return 0;
      default:
        return blocks[rank];
    }
  }

  Call new_messages(int group, int tag) {
    Call operation = new_operation(Kind::send, group);
    operation.stream = operation.tag = tag;
    return operation;
  }

  int common_tag() { return dice_.pick({0, 0, 1, 2, INT_MAX}); }

  /// Groups count alike, so that they do share these tags.
  int unused_tag(int group) {
    tags_used_.resize(program_.groups.size());
    return 100 + tags_used_[group]++;
  }

  Call send_of(const Call& operation, int from, int to, std::size_t size) {
    Call send = part_of(operation, from);
    send.peer = to;
    send.input = some_data(send, size);
    if (dice_.one_in(3)) send.label.clear();
    return send;
  }

  Call recv_of(const Call& operation, int from, int to, std::optional<std::size_t> size) {
    Call recv = part_of(operation, to);
    recv.kind = Kind::recv;
    recv.source = from;
    if (!dice_.one_in(4)) recv.room = size;
    if (dice_.one_in(3)) recv.label.clear();
    return recv;
  }

  void add_message(int group) {
    const Call operation = new_messages(group, common_tag());
    const int from = dice_.below(size_of(group));
    const int to = dice_.below(size_of(group));
    const std::size_t size = some_size(operation.type, 2 * window);
    std::vector<Call> ends{send_of(operation, from, to, size), recv_of(operation, from, to, size)};
    dice_.shuffle(ends);
    add(std::move(ends));
  }

  /// Every rank sends to the one some way ahead, and receives from the one as far behind, in one call or in two.
  void add_ring(int group) {
    const Call operation = new_messages(group, common_tag());
    const int ranks = size_of(group);
    const int shift = dice_.below(ranks);
    const Sizes sizes = some_blocks(operation.type, ranks, some_size(operation.type, 2 * window / ranks));
    for (int rank = 0; rank < ranks; ++rank) {
      const int behind = (rank + ranks - shift) % ranks;
      std::vector<Call> ends{send_of(operation, rank, (rank + shift) % ranks, sizes[rank])};
      if (dice_.one_in(2)) {
        ends[0].kind = Kind::sendrecv;
        ends[0].source = behind;
        ends[0].room = sizes[behind];
      } else {
        ends.push_back(recv_of(operation, behind, rank, sizes[behind]));
        dice_.shuffle(ends);
      }
      add(std::move(ends));
    }
  }

  /// Several messages with one tag for one rank, which takes some or all of them from any source. A flood is more than
  /// the window holds.
  void add_burst(int group) {
    const Call operation = new_messages(group, unused_tag(group));
    const bool is_flood = dice_.one_in(16);
    const bool are_alike = dice_.one_in(2);
    const int to = dice_.below(size_of(group));
    const int flooder = dice_.below(size_of(group));
    const int count = is_flood ? dice_.between(15, 22) : dice_.between(2, 8);
    // A receive from any source must not take the message that a later receive asks for by its sender.
    const int by_sender = dice_.one_in(2) ? 0 : dice_.below(count + 1);
    std::vector<Call> sends;
    std::vector<Call> receives;
    std::size_t size = 0;
    for (int index = 0; index < count; ++index) {
      if (index == 0 || !are_alike) {
        size = is_flood ? most_copied - dice_.pick<std::size_t>({0, 0, 64, 72}) : some_size(operation.type, window / 4);
      }
      const int from = is_flood ? flooder : dice_.below(size_of(group));
      const bool knows_size = are_alike || index < by_sender;
      sends.push_back(send_of(operation, from, to, size));
      receives.push_back(
          recv_of(operation, index < by_sender ? from : none, to, knows_size ? std::optional(size) : std::nullopt));
    }
    if (!is_flood && dice_.one_in(2)) sends.swap(receives);
    add_in_turn(std::move(sends), std::move(receives));
  }

  /// Sometimes `later` waits a step, for word that `sooner` has started. That word must pass whatever is waiting.
  void add_in_turn(std::vector<Call> sooner, std::vector<Call> later) {
    const bool waits = !dice_.one_in(3);
    for (Call& call : sooner) call.due += waits ? 1 : 0;
    for (Call& call : later) call.due += waits ? 1 : 0;
    const int group = sooner.back().group;
    Call word = new_messages(group, unused_tag(group));
    word.stream = sooner.back().stream;
    const int from = program_.groups[group].rank_of(sooner.back().caller);
    const int to = program_.groups[group].rank_of(later.front().caller);
    add(std::move(sooner));
    if (waits) {
      add({send_of(word, from, to, 8), recv_of(word, from, to, 8)});
      end_step();
    }
    add(std::move(later));
  }

  int new_group(std::vector<int> members) {
    in_use_.push_back(static_cast<int>(program_.groups.size()));
    program_.groups.push_back({std::move(members)});
    return in_use_.back();
  }

  void add_split(int parent) {
    std::vector<Call> parts = parts_of(new_operation(Kind::split, parent));
    const std::vector<int> colors{0, 7, INT_MAX};
    const int colors_used = dice_.between(1, 3);
    const bool has_keys = dice_.one_in(2);
    for (Call& part : parts) {
      if (!dice_.one_in(6)) part.color = colors[dice_.below(colors_used)];
      if (has_keys && !dice_.one_in(4)) part.key = dice_.between(-2, 3);
    }
    for (const int color : colors) {
      std::vector<int> members = members_of_color(parts, color);
      if (members.empty()) continue;
      const int group = new_group(std::move(members));
      for (Call& part : parts) part.made = part.color == color ? group : part.made;
    }
    add(std::move(parts));
  }

  void add_subgroup(int parent) {
    Call operation = new_operation(Kind::subgroup, parent);
    operation.ranks = first_ranks(size_of(parent));
    dice_.shuffle(operation.ranks);
    operation.ranks.resize(std::max(dice_.between(1, size_of(parent)), dice_.between(1, size_of(parent))));
    if (dice_.one_in(2)) std::ranges::sort(operation.ranks);
    subgroups_.push_back(operation);
    add_subgroup(operation);
  }

  /// With the parent, list and name of an earlier one, which may have been left or not.
  void make_subgroup_again() {
    if (subgroups_.empty()) return;
    Call operation = subgroups_[dice_.below(subgroups_.size())];
    operation.due = static_cast<int>(step_ends_.size());
    if (std::ranges::count(in_use_, operation.group) != 0) add_subgroup(operation);
  }

  void add_subgroup(Call operation) {
    std::vector<int> members;
    members.reserve(operation.ranks.size());
    for (const int rank : operation.ranks) members.push_back(program_.groups[operation.group].members[rank]);
    operation.made = new_group(std::move(members));
    for (const int rank : operation.ranks) program_.calls.push_back(part_of(operation, rank));
  }

  /// Its requests may be open still, and its own subgroups go on. Groups that are never left are destroyed in the end.
  void add_leave() {
    const auto leaving = in_use_.begin() + 1 + dice_.below(in_use_.size() - 1);
    add(parts_of(new_operation(Kind::leave, *leaving)));
    in_use_.erase(leaving);
  }

  Dice dice_;
  Program program_;
  std::vector<int> step_ends_;
  std::vector<int> in_use_{0};
  std::vector<int> tags_used_;
  std::vector<Call> subgroups_;
};

}  // namespace

Program random_program(std::uint64_t seed, int world_size) { return Generator(seed, world_size).generate(); }

}  // namespace rallypoint::model
