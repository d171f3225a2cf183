#pragma once

#include <rallypoint/tracker.hpp>
#include <rallypoint/worker.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

/// Jobs whose ranks are threads, on the backend that the variable CONFORMANCE_BACKEND names: solo, in-memory, tcp,
/// shared-memory, hosts or federated. With hosts, the ranks are on several, and those of each share memory.
namespace rallypoint::detail::conformance {

const std::string& backend_under_test();

/// Leaves out the sizes that the backend cannot have.
std::vector<int> worlds(std::vector<int> wanted);

struct Outcome {
  /// What each rank threw.
  std::vector<std::optional<Error>> ranks;
  /// What `Tracker::wait` threw, where there is a tracker.
  std::optional<Error> verdict;
  bool had_tracker = false;
};

using Body = std::function<void(Communicator&)>;
using Adjust = std::function<void(int rank, WorkerSettings&)>;

/// Each rank joins, runs `body` and leaves. Several hosts take turns, so their ranks are not in the hosts' order.
Outcome run_job(int world_size, const Body& body, const Adjust& adjust = {});
/// The same with rank r on `hosts[r]`, where the backend has hosts.
Outcome run_job(const std::vector<int>& hosts, const Body& body, const Adjust& adjust = {});

void expect_success(const Outcome& outcome);
/// Every rank and the tracker give this code and culprit, and one message, which holds each of `words`.
void expect_failure(const Outcome& outcome, ErrorCode code, std::optional<int> culprit,
                    const std::vector<std::string>& words = {});

}  // namespace rallypoint::detail::conformance
