#include <cstdint>

#include "tests/conformance/stories.hpp"

namespace rallypoint::detail::conformance {
namespace {

/// The last rank alone makes the bad calls, on the whole group and on a subgroup. Had it sent anything or counted a
/// call, the others' next call would not match its own.
void refuses(const Body& bad_calls) {
  succeeds(3, [&](Communicator& comm) {
    Communicator group = comm.subgroup(all_ranks(comm));
    for (Communicator* each : {&comm, &group}) {
      if (comm.rank() == comm.world_size() - 1) bad_calls(*each);
      CHECK(sum_over(*each, 1) == comm.world_size());
      Communicator made_next = each->subgroup(all_ranks(comm));
      CHECK(sum_over(made_next, 1) == comm.world_size());
    }
  });
}

#define CHECK_INVALID(call, ...) CHECK_ERROR(call, "invalid_argument", __VA_ARGS__)

TEST_CASE("a rank out of range is refused" * unless_federated()) {
  refuses([](Communicator& comm) {
    const Ints each(comm.world_size());
    const Sizes ones(comm.world_size(), 1);
    Ints one(1);
    for (const int rank : {comm.world_size(), -2}) {
      const std::string shown = std::to_string(rank);
      CHECK_INVALID(comm.world_rank(rank), shown);
      CHECK_INVALID(comm.subgroup({comm.rank(), rank}), shown);
      CHECK_INVALID(comm.reduce(one, Op::sum, rank), "root", shown);
      CHECK_INVALID(comm.gather(one, rank), "root", shown);
      CHECK_INVALID(comm.gatherv(one, rank), "root", shown);
      CHECK_INVALID(comm.scatter(each, one, rank), "root", shown);
      CHECK_INVALID(comm.scatterv(each, ones, rank), "root", shown);
      CHECK_INVALID(comm.broadcast_list({}, rank), "root", shown);
      CHECK_INVALID(comm.send(one, rank), shown);
      CHECK_INVALID(comm.recv(one, rank), "source", shown);
      CHECK_INVALID(comm.recv_bytes(rank), "source", shown);
      CHECK_INVALID(comm.sendrecv(each, 0, one, rank), "source", shown);
      CHECK_INVALID(comm.sendrecv(each, rank, one, 0), shown);
      CHECK_INVALID(comm.async().broadcast(one, rank), "root", shown);
      CHECK_INVALID(comm.async().send(one, rank), shown);
    }
    CHECK_INVALID(comm.send(one, any_source), "-1");
  });
}

TEST_CASE("a list with a rank twice, or without the caller, is refused" * unless_federated()) {
  refuses([](Communicator& comm) {
    CHECK_INVALID(comm.subgroup({comm.rank(), comm.rank()}), "twice");
    CHECK_INVALID(comm.subgroup({}), "member");
    if (comm.rank() != 0) CHECK_INVALID(comm.subgroup({0}), "member");
  });
}

TEST_CASE("a negative tag or color is refused" * unless_federated()) {
  refuses([](Communicator& comm) {
    CHECK_INVALID(comm.send(Ints(1), 0, -3), "tag", "-3");
    CHECK_INVALID(comm.recv(Ints(1), 0, -3), "tag", "-3");
    CHECK_INVALID(comm.recv_bytes(0, -1), "tag", "-1");
    CHECK_INVALID(comm.sendrecv(Ints(1), 0, Ints(1), 0, -3), "tag", "-3");
    CHECK_INVALID(comm.split(-3), "color", "-3");
  });
}

TEST_CASE("counts that do not add up are refused" * unless_federated()) {
  refuses([](Communicator& comm) {
    const std::size_t ranks = comm.world_size();
    const int root = comm.rank();
    const Sizes twos(ranks, 2);
    const Ints input(2 * ranks);
    Ints output(2 * ranks);
    Ints longer((2 * ranks) + 1);
    CHECK_INVALID(comm.scatter(longer, Ints(2), root), "input");
    CHECK_INVALID(comm.scatterv(longer, twos, root), "input");
    CHECK_INVALID(comm.scatterv(input, Sizes(ranks + 1), root), "counts");
    CHECK_INVALID(comm.alltoall(input, longer), "output");
    if (ranks > 1) CHECK_INVALID(comm.alltoall(longer, Ints(longer.size())), "input");
    CHECK_INVALID(comm.alltoallv(longer, twos), "input");
    CHECK_INVALID(comm.alltoallv(input, twos, longer, twos), "output");

    const void* const from = input.data();
    void* const to = output.data();
    CHECK_INVALID(comm.alltoallv(from, Sizes(ranks + 1), to, twos), "one for each rank");
    CHECK_INVALID(comm.alltoallv(from, twos, to, Sizes(ranks - 1)), "one for each rank");
    CHECK_INVALID(comm.scatterv(from, Sizes(ranks + 1), to, 0, root), "one for each rank");
    if (ranks == 1) return;
    CHECK_INVALID(comm.alltoallv(from, Sizes(ranks, SIZE_MAX), to, twos), "memory");
    CHECK_INVALID(comm.alltoall(from, to, SIZE_MAX), "memory");
    CHECK_INVALID(comm.gather(from, SIZE_MAX, to, root), "memory");
  });
}

TEST_CASE("buffers that overlap are refused" * unless_federated()) {
  refuses([](Communicator& comm) {
    const Sizes twos(comm.world_size(), 2);
    Bytes memory(100);
    void* const first = memory.data();
    void* const second = &memory[1];
    CHECK_INVALID(comm.alltoall(first, first, 2), "overlap");
    CHECK_INVALID(comm.alltoall(first, second, 2), "overlap");
    CHECK_INVALID(comm.alltoallv(first, twos, second, twos), "overlap");
    CHECK_INVALID(comm.gather(second, 2, first, comm.rank()), "overlap");
    CHECK_INVALID(comm.scatter(first, second, 2, comm.rank()), "overlap");
    CHECK_INVALID(comm.scatterv(first, twos, second, 2, comm.rank()), "overlap");
    CHECK_INVALID(comm.sendrecv(first, 2, 0, second, 2, 0), "overlap");
    CHECK_INVALID(comm.async().alltoall(first, second, 2), "overlap");
  });
}

TEST_CASE("missing memory, a missing allocator and a wrong operator are refused" * unless_federated()) {
  refuses([](Communicator& comm) {
    void* const null = nullptr;
    Bytes memory(100);
    void* const some = memory.data();
    CHECK_INVALID(comm.send(null, 1, 0), "null");
    CHECK_INVALID(comm.recv(null, 1, 0), "null");
    CHECK_INVALID(comm.gather(some, 1, null, comm.rank()), "null");
    CHECK_INVALID(comm.scatter(null, some, 1, comm.rank()), "null");
    CHECK_INVALID(comm.alltoall(some, null, 1), "null");
    CHECK_INVALID(comm.gatherv(some, 1, Allocator(), comm.rank()), "allocate");
    CHECK_INVALID(comm.alltoallv(some, Sizes(comm.world_size()), Allocator()), "allocate");
    CHECK_INVALID(comm.reduce(Ints(1), Op::mean), "mean");
  });
}

TEST_CASE("device buffers have no requests and no messages" * unless_federated()) {
  refuses([](Communicator& comm) {
    const CallOptions on_device{.cuda = Cuda{}};
    Ints one(1);
    CHECK_ERROR(comm.async().allreduce(one, Op::sum, on_device), "unsupported", "device");
    CHECK_ERROR(comm.send(one, 0, 0, on_device), "unsupported", "device");
    CHECK_ERROR(comm.recv(one, 0, 0, on_device), "unsupported", "device");
  });
}

TEST_CASE("recovery belongs to the whole group" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    Communicator group = comm.subgroup(all_ranks(comm));
    CHECK_INVALID(group.checkpoint("x", 1), "whole group");
    CHECK_INVALID(group.restore(), "whole group");
    CHECK_INVALID(group.rejoin(), "whole group");
    CHECK_INVALID(group.finish(), "whole group");
    CHECK_INVALID(group.recover([](const auto&) { FAIL_CHECK("the body ran"); }), "whole group");
    CHECK(sum_over(group, 1) == comm.world_size());
  });
}

}  // namespace
}  // namespace rallypoint::detail::conformance
