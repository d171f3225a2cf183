#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "tests/conformance/job.hpp"
#include "tests/model/dice.hpp"
#include "tests/model/generator.hpp"
#include "tests/model/model.hpp"
#include "tests/model/player.hpp"

namespace rallypoint::model {
namespace {

namespace conformance = detail::conformance;

/// Joining costs more than a program does. Each run of this many seeds has one layout, so a seed alone replays it.
constexpr std::uint64_t programs_per_job = 10;

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text == nullptr ? otherwise : std::stoull(text);
}

struct JobLayout {
  /// Each rank's.
  std::vector<int> hosts;
  bool hosts_use_tcp = false;
};

JobLayout layout_for(std::uint64_t seed) {
  const std::string& backend = conformance::backend_under_test();
  const std::uint64_t job = seed / programs_per_job;
  Dice dice(~job);
  // Above 16 ranks, those that share memory do so in two levels.
  const bool is_large = job % (backend == "in-memory" ? 8 : 32) == 7;
  const int ranks = is_large ? dice.between(17, 20) : dice.pick({2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 7, 8});
  JobLayout layout{.hosts = std::vector<int>(backend == "solo" ? 1 : ranks)};
  if (backend != "hosts") return layout;
  const int hosts = dice.between(2, std::min(ranks, 4));
  for (int rank = 0; rank < ranks; ++rank) layout.hosts[rank] = rank < hosts ? rank : dice.below(hosts);
  dice.shuffle(layout.hosts);
  if (dice.one_in(3)) std::ranges::sort(layout.hosts);
  layout.hosts_use_tcp = dice.one_in(4);
  return layout;
}

/// Runs the programs of the seeds from `first` to before `end` in one job, and fails the test at the first violation.
void check_job(std::uint64_t first, std::uint64_t end) {
  const JobLayout layout = layout_for(first);
  std::vector<Program> programs;
  std::vector<std::vector<Result>> results;
  for (std::uint64_t seed = first; seed < end; ++seed) {
    programs.push_back(random_program(seed, static_cast<int>(layout.hosts.size())));
    results.emplace_back(programs.back().calls.size());
  }

  std::atomic<std::size_t> running = 0;
  const auto body = [&](Communicator& comm) {
    for (std::size_t index = 0; index < programs.size(); ++index) {
      comm.barrier();
      running = index;
      play(programs[index], comm, results[index]);
    }
  };
  const auto adjust = [&](int /*rank*/, WorkerSettings& settings) {
    if (layout.hosts_use_tcp) settings.transport = "tcp";
    if (std::getenv("RALLYPOINT_TIMEOUT") != nullptr) settings.timeout.reset();
  };
  conformance::Outcome outcome = conformance::run_job(layout.hosts, body, adjust);
  outcome.ranks.push_back(outcome.verdict);
  const auto error = std::ranges::find_if(outcome.ranks, [](const auto& each) { return each.has_value(); });

  for (std::size_t index = 0; index < programs.size(); ++index) {
    const Program& program = programs[index];
    const bool has_failed = error != outcome.ranks.end() && index == running;
    const std::optional<std::string> violation =
        has_failed ? (*error)->what() : find_violation(program, results[index]);
    REQUIRE_MESSAGE(!violation, fmt::format("hosts: {}\n{}{}\nreplay with CONFORMANCE_BACKEND={} MODEL_SEED={}",
                                            layout.hosts, violation ? describe(program) : "", violation.value_or(""),
                                            conformance::backend_under_test(), program.seed));
  }
}

TEST_CASE("random programs give what the sequential model does") {
  const std::uint64_t first = number_from("MODEL_SEED", 0);
  const std::uint64_t end = first + number_from("MODEL_SEEDS", std::getenv("MODEL_SEED") == nullptr ? 100 : 1);
  for (std::uint64_t seed = first; seed < end;) {
    const std::uint64_t next = std::min(end, ((seed / programs_per_job) + 1) * programs_per_job);
    // A crash or a sanitizer's report leaves no other trace of its seed.
    fmt::print(stderr, "MODEL_SEED={} MODEL_SEEDS={}\n", seed, next - seed);
    check_job(seed, next);
    seed = next;
  }
}

TEST_CASE("the model objects to any one result that is changed") {
  const Program program = random_program(3, static_cast<int>(conformance::worlds({3}).front()));
  std::vector<Result> results(program.calls.size());
  conformance::expect_success(
      conformance::run_job(program.groups[0].size(), [&](Communicator& comm) { play(program, comm, results); }));
  REQUIRE(find_violation(program, results).value_or("") == "");
  int changed = 0;
  for (Result& result : results) {
    if (result.output.empty()) continue;
    result.output.back() ^= std::byte{1};
    CHECK(find_violation(program, results));
    result.output.back() ^= std::byte{1};
    ++changed;
  }
  CHECK(changed > 3);
}

}  // namespace
}  // namespace rallypoint::model
