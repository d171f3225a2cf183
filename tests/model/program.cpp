#include "tests/model/program.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace rallypoint::model {

int Group::rank_of(int world_rank) const {
  return static_cast<int>(std::ranges::find(members, world_rank) - members.begin());
}

std::string describe(const Call& call) {
  constexpr std::array kinds{"allreduce",      "allreduce_list", "reduce",     "reduce_scatter", "broadcast",
                             "broadcast_list", "allgather",      "allgatherv", "gather",         "gatherv",
                             "scatter",        "scatterv",       "alltoall",   "alltoallv",      "barrier",
                             "send",           "recv",           "sendrecv",   "allreducev",     "split",
                             "subgroup",       "leave"};
  std::string text = fmt::format("{} in group {}", kinds.at(static_cast<int>(call.kind)), call.group);
  if (call.made != none) return text + fmt::format(" gives group {}", call.made);
  if (call.kind >= Kind::split || call.kind == Kind::barrier) return text;
  if (call.kind != Kind::recv) text += fmt::format(", {} bytes", call.input.size());
  text += fmt::format(" of {}", to_string(call.type));
  if (call.kind <= Kind::reduce_scatter) text += fmt::format(", {}", to_string(call.op));
  if (!call.blocks.empty()) text += fmt::format(", blocks {}", call.blocks);
  if (call.kind != Kind::recv) text += fmt::format(", {} {}", call.sends() ? "to" : "root", call.peer);
  if (call.receives()) text += call.source == none ? ", from any" : fmt::format(", from {}", call.source);
  if (call.stream != none) text += fmt::format(", tag {}", call.tag);
  if (call.kind != Kind::send) text += call.room ? fmt::format(", room {}", *call.room) : ", finds its size";
  return text + (call.in_place ? ", in place" : "");
}

std::string describe(const Program& program) {
  constexpr std::array verbs{"block", "start", "wait",    "wait in slices",
                             "poll",  "drop",  "on_done", "go on in callback"};
  std::string text;
  for (std::size_t group = 0; group < program.groups.size(); ++group) {
    text += fmt::format("group {}: {}\n", group, program.groups[group].members);
  }
  for (std::size_t rank = 0; rank < program.scripts.size(); ++rank) {
    for (std::size_t thread = 0; thread < program.scripts[rank].size(); ++thread) {
      text += fmt::format("rank {}, thread {}:\n", rank, thread);
      for (const auto [verb, call] : program.scripts[rank][thread]) {
        text += fmt::format("  {} #{} {}\n", verbs.at(static_cast<int>(verb)), call,
                            verb <= Verb::start ? describe(program.calls[call]) : "");
      }
    }
  }
  return text;
}

}  // namespace rallypoint::model
