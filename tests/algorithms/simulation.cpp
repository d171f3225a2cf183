#include "tests/algorithms/simulation.hpp"

#include <algorithm>
#include <stdexcept>

#include "common/base/hash.hpp"
#include "common/protocol/call.hpp"

namespace rallypoint::detail::testing {
namespace {

class Simulation {
 public:
  Simulation(const TeamShape& team, std::vector<SimulatedMember>& members) : members_(members), progress_(team.size) {
    for (int member = 0; member < team.size; ++member) progress_[member].neighbours = team.neighbours(member);
  }

  void run() {
    for (bool moved = true; moved;) {
      moved = false;
      for (int member = 0; member < std::ssize(members_); ++member) moved = advance(member) || moved;
    }
    for (int member = 0; member < std::ssize(members_); ++member) {
      if (step_of(member) != nullptr) throw std::logic_error("deadlock");
    }
  }

 private:
  /// What arrives takes effect only when the step's send is done too.
  struct Progress {
    std::vector<int> neighbours{};
    std::size_t step = 0;
    bool has_sent = false;
    bool has_received = false;
    std::vector<Symbol> arrived{};
    std::bitset<largest_world> heard{};
    int rounds = 0;
  };

  [[nodiscard]] const Step* step_of(int member) const {
    const std::vector<Step>& steps = members_[member].schedule.steps;
    return progress_[member].step < steps.size() ? &steps[progress_[member].step] : nullptr;
  }

  bool try_send(int from, const Step& step) {
    if (!std::ranges::binary_search(progress_[from].neighbours, step.to)) throw std::logic_error("no such link");
    const Step* const theirs = step_of(step.to);
    Progress& receiver = progress_[step.to];
    if (theirs == nullptr || theirs->from != from || receiver.has_received) return false;
    if (theirs->received != step.sent) throw std::logic_error("the ends of a message disagree on its parts");
    const SimulatedMember& sender = members_[from];
    receiver.arrived.assign(sender.parts.begin() + step.sent.begin, sender.parts.begin() + step.sent.end);
    receiver.heard = sender.heard;
    receiver.rounds = sender.rounds + 1;
    receiver.has_received = true;
    progress_[from].has_sent = true;
    return true;
  }

  void take_in(int self, const Step& step) {
    SimulatedMember& member = members_[self];
    const Progress& progress = progress_[self];
    const bool reducing = step.arrival == Step::Arrival::reduce;
    if (!reducing && std::max(step.sent.begin, step.received.begin) < std::min(step.sent.end, step.received.end)) {
      throw std::logic_error("a step overwrites what it sends");
    }
    for (int part = step.received.begin; part < step.received.end; ++part) {
      Symbol& mine = member.parts[part];
      const Symbol theirs = progress.arrived[part - step.received.begin];
      const std::uint64_t left = step.from < self ? theirs.expression : mine.expression;
      const std::uint64_t right = step.from < self ? mine.expression : theirs.expression;
      mine = reducing ? Symbol{mine.sum + theirs.sum, mix(mix(1, left), right)} : theirs;
    }
    member.heard |= progress.heard;
    member.rounds = std::max(member.rounds, progress.rounds);
  }

  bool advance(int member) {
    const Step* const step = step_of(member);
    if (step == nullptr) return false;
    Progress& progress = progress_[member];
    if (step->to != nobody && !progress.has_sent) return try_send(member, *step);
    if (step->from != nobody) {
      if (!progress.has_received) return false;
      take_in(member, *step);
    }
    ++progress.step;
    progress.has_sent = progress.has_received = false;
    return true;
  }

  std::vector<SimulatedMember>& members_;
  std::vector<Progress> progress_;
};

}  // namespace

Symbol contribution(int member, int part) {
  const std::uint64_t weight = mix(mix(1, member), part);
  return {.sum = weight, .expression = weight};
}

std::vector<SimulatedMember> prepare(Algorithm algorithm, const TeamShape& team, int root) {
  std::vector<SimulatedMember> members(team.size);
  for (int self = 0; self < team.size; ++self) {
    SimulatedMember& member = members[self];
    member.schedule = algorithm({.team = team, .self = self, .root = root});
    for (int part = 0; part < member.schedule.parts; ++part) member.parts.push_back(contribution(self, part));
    member.heard.set(self);
  }
  return members;
}

std::string simulate(const TeamShape& team, std::vector<SimulatedMember>& members) {
  try {
    Simulation(team, members).run();
    return {};
  } catch (const std::logic_error& error) {
    return error.what();
  }
}

}  // namespace rallypoint::detail::testing
