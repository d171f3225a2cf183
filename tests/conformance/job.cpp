#include "tests/conformance/job.hpp"

#include <doctest/doctest.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "tests/conformance/pretend_host.hpp"

namespace rallypoint::detail::conformance {
namespace {

/// Only a broken test waits this long.
constexpr Seconds time_limit{60};

std::optional<Tracker> start_tracker(int world_size) {
  const std::string& backend = backend_under_test();
  if (backend == "solo" || backend == "in-memory") return {};
  TrackerSettings settings;
  settings.workers = world_size;
  settings.host = "127.0.0.1";
  settings.log_level = "off";
  if (backend == "federated") {
    settings.protocol = "federated";
    settings.plaintext = true;
  }
  return Tracker(settings);
}

WorkerSettings settings_for(int rank, int world_size, const std::optional<Tracker>& tracker) {
  const std::string& backend = backend_under_test();
  WorkerSettings settings = tracker ? WorkerSettings::from_json(tracker->worker_args()) : WorkerSettings{};
  settings.timeout = settings.join_timeout = time_limit;
  settings.log_level = "off";
  if (backend == "solo") {
    settings.backend = backend;
  } else if (backend == "in-memory") {
    settings.backend = backend;
    settings.in_memory_world_size = world_size;
    settings.in_memory_rank = rank;
  } else if (backend == "federated") {
    settings.federated_rank = rank;
  } else {
    settings.task_id = std::to_string(rank);
    settings.transport = backend == "tcp" ? "tcp" : "auto";
  }
  return settings;
}

std::optional<Error> error_of(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const Error& error) {
    return error;
  }
}

/// One process holds the links of all ranks.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string message_of(const std::optional<Error>& error) { return error ? error->what() : "no error"; }

}  // namespace

const std::string& backend_under_test() {
  static const std::string backend = [] {
    const char* const chosen = std::getenv("CONFORMANCE_BACKEND");
    for (const char* known : {"solo", "in-memory", "tcp", "shared-memory", "hosts", "federated"}) {
      if (chosen != nullptr && std::string_view(chosen) == known) return known;
    }
    throw std::runtime_error("set CONFORMANCE_BACKEND to solo, in-memory, tcp, shared-memory, hosts or federated");
  }();
  return backend;
}

std::vector<int> worlds(std::vector<int> wanted) {
  if (backend_under_test() == "solo") return {1};
  return wanted;
}

Outcome run_job(int world_size, const Body& body, const Adjust& adjust) {
  std::vector<int> hosts(world_size);
  for (int rank = 0; rank < world_size; ++rank) hosts[rank] = rank % (world_size > 4 ? 3 : 2);
  return run_job(hosts, body, adjust);
}

Outcome run_job(const std::vector<int>& hosts, const Body& body, const Adjust& adjust) {
  allow_all_descriptors();
  const auto world_size = static_cast<int>(hosts.size());
  const bool has_hosts = backend_under_test() == "hosts";
  const std::optional<Tracker> tracker = start_tracker(world_size);
  Outcome outcome{std::vector<std::optional<Error>>(world_size), {}, tracker.has_value()};
  std::vector<std::jthread> threads;
  threads.reserve(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    WorkerSettings settings = settings_for(rank, world_size, tracker);
    if (adjust) adjust(rank, settings);
    threads.emplace_back([&, rank, settings] {
      if (has_hosts) pretend_host(hosts[rank]);
      outcome.ranks[rank] = error_of([&] {
        Communicator comm = Communicator::join(settings);
        CHECK(comm.rank() == rank);
        CHECK(comm.world_size() == world_size);
        if (has_hosts) CHECK(comm.local_world_size() == std::ranges::count(hosts, hosts[rank]));
        body(comm);
        comm.leave();
      });
    });
  }
  threads.clear();
  if (tracker) outcome.verdict = error_of([&] { CHECK(tracker->wait(time_limit)); });
  return outcome;
}

void expect_success(const Outcome& outcome) {
  for (const std::optional<Error>& error : outcome.ranks) CHECK(message_of(error) == "no error");
  CHECK(message_of(outcome.verdict) == "no error");
}

void expect_failure(const Outcome& outcome, ErrorCode code, std::optional<int> culprit,
                    const std::vector<std::string>& words) {
  std::vector<std::optional<Error>> errors = outcome.ranks;
  if (outcome.had_tracker) errors.push_back(outcome.verdict);
  const std::string message = message_of(errors.front());
  CAPTURE(message);
  for (const std::optional<Error>& error : errors) CHECK(message_of(error) == message);
  REQUIRE(errors.front());
  for (const std::optional<Error>& error : errors) {
    if (!error) continue;
    CHECK(error->code() == code);
    if (culprit) CHECK(error->rank() == culprit);
  }
  for (const std::string& word : words) CHECK_MESSAGE(message.find(word) != std::string::npos, word);
}

}  // namespace rallypoint::detail::conformance
