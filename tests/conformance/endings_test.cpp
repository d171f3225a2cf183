#include <atomic>
#include <future>
#include <stdexcept>

#include "tests/conformance/stories.hpp"

namespace rallypoint::detail::conformance {
namespace {

doctest::skip unless_several_with_messages() { return {backend_is("federated") || backend_is("solo")}; }

TEST_CASE("leave lets a receive's callback answer" * unless_several_with_messages()) {
  std::latch is_leaving(1);
  const Body server = [&](Communicator& comm) {
    Ints question(1);
    const Request request = comm.async().recv(question, 1);
    request.on_done([&] { comm.send(Ints{question[0] + 1}, 1); });
    is_leaving.count_down();
    comm.leave();
  };
  const Body client = [&](Communicator& comm) {
    Ints answer(1);
    is_leaving.wait();
    comm.sendrecv(Ints{41}, 0, answer, 0);
    CHECK(answer[0] == 42);
  };
  expect_success(run_ranks({server, client}));
}

TEST_CASE("leave waits for a callback that is in a call") {
  succeeds(2, [](Communicator& comm) {
    std::latch has_begun(1);
    std::atomic<int> total = 0;
    const Request request = comm.async().barrier();
    request.on_done([&] {
      has_begun.count_down();
      for (int call = 0; call < 20; ++call) total += sum_over(comm, 1);
    });
    has_begun.wait();
    comm.leave();
    CHECK(total == 20 * comm.world_size());
  });
}

TEST_CASE("a request cannot be started from its own group's callback") {
  succeeds(2, [](Communicator& comm) {
    const Allocator allocate = [&](std::size_t /*total*/) -> void* {
      CHECK_ERROR(comm.async().barrier(), "invalid_argument", "callback");
      return nullptr;
    };
    comm.allgatherv(static_cast<const void*>(nullptr), 0, allocate);
  });
}

TEST_CASE("an exception may leave the scope of a subgroup whose requests have ended" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    const auto work = [&] {
      const Communicator group = comm.subgroup(all_ranks(comm));
      CHECK(group.async().barrier().wait(Seconds(600)));
      throw std::domain_error("not the job's");
    };
    for (int round = 0; round < 30; ++round) CHECK_THROWS_AS(work(), std::domain_error);
    comm.barrier();
  });
}

TEST_CASE("a subgroup's leave waits for its messages" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    Communicator group = comm.subgroup(all_ranks(comm));
    const int other = comm.world_size() - 1 - comm.rank();
    const Ints mine(100'000, comm.rank() + 1);
    Ints theirs(mine.size());
    const Request request = group.async().sendrecv(mine, other, theirs, other);
    group.leave();
    CHECK(theirs.back() == other + 1);
  });
}

TEST_CASE("a message to or from a rank that has left the subgroup is a mismatch" * unless_several_with_messages()) {
  const Body leaver = [](Communicator& comm) {
    comm.subgroup({0, 1}, "pair").leave();
    comm.barrier();
  };
  const Body receiver = [](Communicator& comm) { comm.subgroup({0, 1}, "pair").recv(Ints(1), 1, 5); };
  expect_failure(run_ranks({receiver, leaver}), ErrorCode::mismatch, 1, {"never sent", "pair", "tag 5"});
  const Body sender = [](Communicator& comm) { comm.subgroup({0, 1}, "pair").send(Ints(100'000), 1, 5); };
  expect_failure(run_ranks({sender, leaver}), ErrorCode::mismatch, 1, {"never received", "pair", "tag 5"});
}

TEST_CASE("a receive with the wrong tag is shown the message that came instead" * unless_several_with_messages()) {
  const Body receiver = [](Communicator& comm) { comm.recv(Ints(1), 1, 8, {.timeout = Seconds(1)}); };
  const Body waiter = [](Communicator& comm) {
    comm.send(Ints(1), 0, 7);
    comm.barrier();
  };
  expect_failure(run_ranks({receiver, waiter}), ErrorCode::timeout, {}, {"tag 8", "has not asked for", "tag 7"});
  const Body patient = [](Communicator& comm) { comm.recv(Ints(1), 1, 8); };
  const Body leaver = [](Communicator& comm) { comm.send(Ints(1), 0, 7); };
  const Outcome outcome = run_ranks({patient, leaver});
  rallypoint::testing::check_text(outcome.ranks[0].value().what(), {"never sent", "tag 8", "tag 7"});
}

}  // namespace
}  // namespace rallypoint::detail::conformance
