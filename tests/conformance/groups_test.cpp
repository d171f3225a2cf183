#include <array>
#include <optional>

#include "tests/conformance/stories.hpp"

namespace rallypoint::detail::conformance {
namespace {

Ints members_of(const Communicator& group) {
  Ints members = all_ranks(group);
  for (int& rank : members) rank = group.world_rank(rank);
  return members;
}

TEST_CASE("a group of one has every call" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    Communicator alone = comm.subgroup({comm.rank()});
    CHECK(alone.rank() == 0);
    CHECK(alone.world_rank(0) == comm.rank());
    CHECK(alone.local_world_size() == comm.local_world_size());
    CHECK(sum_over(alone, 7) == 7);
    CHECK((alone.alltoallv(Ints{1, 2}, {2}).data == Ints{1, 2}));
    Ints echo(1);
    CHECK(alone.sendrecv(Ints{5}, 0, echo, any_source) == 0);
    CHECK(echo[0] == 5);
  });
}

TEST_CASE("a group that is left releases only itself, and the whole group ends them all" * unless_federated()) {
  succeeds(3, [](Communicator& comm) {
    Communicator parent = comm.subgroup(all_ranks(comm));
    Communicator child = parent.subgroup(all_ranks(comm));
    int ones = 1;
    const Request queued = parent.async().allreduce(&ones, 1);
    parent.leave();
    CHECK(queued.done());
    CHECK(ones == comm.world_size());
    CHECK_NOTHROW(parent.leave());
    CHECK_ERROR(parent.barrier(), "invalid_argument", "left");
    CHECK_ERROR(parent.send(Ints(1), 0), "invalid_argument", "left");
    CHECK(sum_over(child, 1) == comm.world_size());
    CHECK(sum_over(comm, 1) == comm.world_size());

    comm.leave();
    CHECK_ERROR(child.barrier(), "invalid_argument", "left");
    CHECK_NOTHROW(child.leave());
  });
}

TEST_CASE("a subgroup and a request may outlive the whole group's object" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    Communicator group = comm.subgroup(all_ranks(comm));
    const int world_size = comm.world_size();
    int ones = 1;
    const Request request = group.async().allreduce(&ones, 1);
    comm = Communicator::join(WorkerSettings::from_json(R"({"backend": "solo"})"));
    request.wait();
    CHECK(ones == world_size);
    CHECK_ERROR(group.barrier(), "invalid_argument", "left");
  });
}

TEST_SUITE_BEGIN("several ranks");

TEST_CASE("split orders each color by key and then by rank, and gives nothing for no color" * unless_federated()) {
  succeeds(7, [](Communicator& comm) {
    const int rank = comm.rank();
    std::optional<Communicator> group =
        comm.split(rank == 3 ? std::nullopt : std::optional(rank % 2), rank == 6 ? -1 : 0);
    CHECK(group.has_value() == (rank != 3));
    if (!group) return;
    const Ints expected = rank % 2 == 0 ? Ints{6, 0, 2, 4} : Ints{1, 5};
    CHECK((members_of(*group) == expected));
    CHECK((group->allgather(Ints{rank}) == expected));

    Communicator reversed = *group->split(0, -group->rank());
    CHECK((reversed.allgather(Ints{rank}) == Ints(expected.rbegin(), expected.rend())));
  });
}

TEST_CASE("subgroup waits for nobody, and its list gives the ranks" * unless_federated()) {
  std::latch first_has_it(1);
  succeeds(4, [&](Communicator& comm) {
    if (comm.rank() == 1) return;
    if (comm.rank() != 0) first_has_it.wait();
    Communicator group = comm.subgroup({3, 0, 2}, "odd one out");
    if (comm.rank() == 0) first_has_it.count_down();
    CHECK((members_of(group) == Ints{3, 0, 2}));
    int from_root = comm.rank();
    group.broadcast(&from_root, 1, 0);
    CHECK(from_root == 3);
    if (group.rank() != 1) CHECK((members_of(group.subgroup({2, 0})) == Ints{2, 3}));
  });
}

TEST_CASE("equal groups stay apart, and may be used in opposite orders" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    std::array groups{comm.subgroup({0, 1}, "twin"), comm.subgroup({0, 1}, "twin")};
    std::vector<Ints> values{Ints(300'000, 1), Ints(300'000, 10)};
    const int first = comm.rank();
    const Request request = groups[first].async().allreduce(values[first]);
    groups[1 - first].allreduce(values[1 - first]);
    request.wait();
    CHECK(values[0].back() == 2);
    CHECK(values[1].back() == 20);
  });
}

TEST_CASE("members that differ in a call fail the whole job, by world rank and group name" * unless_federated()) {
  const Body outsider = [](Communicator& comm) { comm.barrier(); };
  const auto member = [](std::size_t count) -> Body {
    return [=](Communicator& comm) {
      comm.subgroup({3, 1, 2}, "rows").allreduce(Ints(count));
      FAIL_CHECK("the call succeeded");
    };
  };
  expect_failure(run_ranks({outsider, member(8), member(8), member(9)}), ErrorCode::mismatch, 3,
                 {"rows", "8 int32", "9 int32"});
}

TEST_CASE("a member that has left a group is named to those that call on it" * unless_federated()) {
  const auto member = [](int calls) -> Body {
    return [=](Communicator& comm) {
      Communicator group = comm.subgroup({1, 0}, "pair");
      for (int call = 0; call < calls; ++call) group.barrier();
      group.leave();
      comm.barrier();
    };
  };
  expect_failure(run_ranks({member(2), member(1)}), ErrorCode::mismatch, 1, {"pair", "left"});
}

TEST_CASE("a member with another list is named at the timeout, with what it made" * unless_federated()) {
  std::latch gave_up(1);
  const Body waiting = [&](Communicator& comm) {
    CHECK_THROWS_AS(comm.subgroup({0, 1}, "pair").barrier({.timeout = Seconds(0.4)}), Error);
    gave_up.count_down();
    comm.barrier();
  };
  const Body mistaken = [&](Communicator& comm) {
    const Communicator other = comm.subgroup({1, 0}, "pair");
    gave_up.wait();
    comm.barrier();
  };
  expect_failure(run_ranks({waiting, mistaken}), ErrorCode::timeout, 1, {"ranks 0, 1", "ranks 1, 0"});
}

TEST_CASE("an abort on a subgroup ends the calls of every group" * unless_federated()) {
  std::latch started(1);
  const Body waiting = [&](Communicator& comm) {
    Communicator group = comm.subgroup({0, 1});
    const Request call = group.async().barrier();
    const Request message = group.async().recv_bytes(any_source);
    started.count_down();
    CHECK_ERROR(call.wait(), "aborted", "bad shard");
    CHECK_ERROR(message.wait(), "aborted", "bad shard");
    comm.barrier();
  };
  const Body aborting = [&](Communicator& comm) {
    started.wait();
    comm.subgroup({1}).abort("bad shard");
    comm.barrier();
  };
  expect_failure(run_ranks({waiting, aborting}), ErrorCode::aborted, 1, {"bad shard"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace rallypoint::detail::conformance
