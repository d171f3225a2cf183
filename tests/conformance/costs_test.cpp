// What groups and requests take from the process, and the limits on them.
#include <malloc.h>

#include <barrier>
#include <filesystem>
#include <fstream>

#include "tests/conformance/stories.hpp"

namespace rallypoint::detail::conformance {
namespace {

/// Of the whole process, and so of all ranks and their tracker.
struct Holdings {
  Holdings() {
    const auto count = [](const char* path) { return std::distance(std::filesystem::directory_iterator(path), {}); };
    descriptors = count("/proc/self/fd");
    threads = count("/proc/self/task");
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      shared_mappings += line.find(" rw-s ") != std::string::npos ? 1 : 0;
    // Sanitizers have heaps of their own, and give zeros here.
    const auto heap = mallinfo2();
    heap_bytes = static_cast<long>(heap.uordblks + heap.hblkhd);
  }

  long descriptors = 0;
  long threads = 0;
  long shared_mappings = 0;
  long heap_bytes = 0;
};

/// Called by every rank, it looks while all of them stand still.
class Census {
 public:
  explicit Census(int ranks) : meeting_(ranks) {}

  Holdings take(const Communicator& comm) {
    meeting_.arrive_and_wait();
    if (comm.rank() == 0) latest_ = Holdings();
    meeting_.arrive_and_wait();
    return latest_;
  }

  /// Until `holds` does. What a rank releases may go a moment after its call has returned.
  void await(const Communicator& comm, const std::function<bool(const Holdings&)>& holds) {
    for (int tries = 0; tries < 3000; ++tries) {
      if (holds(take(comm))) return;
      std::this_thread::sleep_for(Seconds(0.01));
    }
    FAIL_CHECK("the process has ", latest_.descriptors, " descriptors and ", latest_.shared_mappings, " mappings");
  }

 private:
  std::barrier<> meeting_;
  Holdings latest_;
};

TEST_CASE("an unused group costs no descriptor, thread or mapping, and under 4 KiB" * unless_federated()) {
  const int ranks = worlds({3}).front();
  Census census(ranks);
  succeeds(ranks, [&](Communicator& comm) {
    comm.barrier();
    const Holdings before = census.take(comm);
    std::vector<Communicator> groups;
    groups.reserve(1000);
    while (groups.size() < 1000) groups.push_back(groups.size() < 10 ? *comm.split(0) : comm.subgroup(all_ranks(comm)));
    const Holdings after = census.take(comm);
    CHECK(after.descriptors <= before.descriptors);
    CHECK(after.threads <= before.threads);
    CHECK(after.shared_mappings == before.shared_mappings);
    CHECK(after.heap_bytes - before.heap_bytes < 1000 * ranks * 4096);
    CHECK(sum_over(groups.back(), 1) == ranks);
  });
}

TEST_CASE("4,096 groups may be in use, and leaving one makes room for another" * unless_federated()) {
  succeeds(1, [](Communicator& comm) {
    std::vector<Communicator> groups;
    while (groups.size() < 4096) groups.emplace_back(comm.subgroup({0})).barrier();
    Communicator one_more = comm.subgroup({0});
    CHECK_ERROR(one_more.barrier(), "invalid_argument", "4096", "leave");
    groups.front().leave();
    CHECK(sum_over(one_more, 5) == 5);
  });
}

// test_request_limit.py runs it.
TEST_CASE("1,048,576 requests may be open" * doctest::skip()) {
  const Outcome outcome = run_job(1, [](Communicator& comm) {
    void* const nothing = nullptr;
    std::vector<Request> requests(1 << 20);
    for (Request& request : requests) request = comm.async().recv(nothing, 0, 0);
    CHECK_ERROR(comm.async().recv(nothing, 0, 0), "invalid_argument", "1048576");
    CHECK_FALSE(requests.front().done());
    comm.abort("that will do");
    CHECK_ERROR(requests.back().wait(), "aborted");
  });
  expect_failure(outcome, ErrorCode::aborted, 0, {"that will do"});
}

TEST_SUITE_BEGIN("several ranks");

TEST_CASE("groups that are left give back their descriptors and mappings" * unless_federated()) {
  Census census(3);
  succeeds(3, [&](Communicator& comm) {
    comm.barrier();
    const Holdings before = census.take(comm);
    for (int round = 0; round < 20; ++round) comm.subgroup({2, 1, 0}).barrier();
    census.await(comm, [&](const Holdings& now) {
      return now.descriptors <= before.descriptors && now.shared_mappings == before.shared_mappings;
    });
  });
}

TEST_CASE("10,000 requests on three groups take at most three threads" * unless_federated()) {
  Census census(2);
  succeeds(2, [&](Communicator& comm) {
    std::vector<Communicator> groups;
    while (groups.size() < 8) groups.emplace_back(comm.subgroup({0, 1})).barrier();
    Ints values(10'000, 1);
    std::vector<Request> requests;
    const auto start_all = [&] {
      for (int& value : values) requests.push_back(groups[requests.size() % 3].async().allreduce(&value, 1));
    };
    const Holdings before = census.take(comm);
    if (comm.rank() == 0) start_all();
    CHECK(census.take(comm).threads <= before.threads + 3);
    if (comm.rank() == 1) start_all();
    for (const Request& request : requests) request.wait();
    CHECK((values == Ints(10'000, 2)));
  });
}

TEST_CASE("a small all-to-all opens no connection" * unless_federated()) {
  Census census(12);
  succeeds(12, [&](Communicator& comm) {
    comm.barrier();
    const Holdings before = census.take(comm);
    Ints from_each(12);
    comm.alltoall(Ints(12, comm.rank()), from_each);
    CHECK((from_each == all_ranks(comm)));
    CHECK((comm.alltoallv(Ints(12, comm.rank()), Sizes(12, 1)).data == all_ranks(comm)));
    CHECK(census.take(comm).descriptors <= before.descriptors);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace rallypoint::detail::conformance
