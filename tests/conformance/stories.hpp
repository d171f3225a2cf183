#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <cstring>
#include <latch>
#include <numeric>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/api/helpers.hpp"
#include "tests/conformance/job.hpp"

/// What the tests of groups, requests and messages share.
namespace rallypoint::detail::conformance {

using Sizes = std::vector<std::size_t>;
using Ints = std::vector<int>;

/// Unlike `backend_under_test`, it may be asked before `main`.
inline bool backend_is(std::string_view name) {
  const char* const chosen = std::getenv("CONFORMANCE_BACKEND");
  return chosen != nullptr && chosen == name;
}

inline doctest::skip unless_federated() { return {backend_is("federated")}; }

/// On as many ranks, or on the one that the solo backend has.
inline void succeeds(int world_size, const Body& body) { expect_success(run_job(worlds({world_size}).front(), body)); }

/// Rank r runs `bodies[r]`. They start together, since a failure that came sooner would end the others' join.
inline Outcome run_ranks(const std::vector<Body>& bodies, const Adjust& adjust = {}) {
  std::latch joined(std::ssize(bodies));
  const auto body = [&](Communicator& comm) {
    joined.arrive_and_wait();
    bodies[comm.rank()](comm);
  };
  return run_job(static_cast<int>(bodies.size()), body, adjust);
}

inline Ints all_ranks(const Communicator& comm) {
  Ints ranks(comm.world_size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

inline int sum_over(Communicator& comm, int mine) {
  comm.allreduce(&mine, 1);
  return mine;
}

/// Never waits in the library, so that the request must get on by itself.
inline void poll_until_done(const Request& request) {
  while (!request.done()) std::this_thread::sleep_for(Seconds(0.0002));
}

/// Ranges compare byte by byte in a build without optimisation.
inline bool same_bytes(const Bytes& one, const Bytes& other) {
  return one.size() == other.size() && (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

}  // namespace rallypoint::detail::conformance
