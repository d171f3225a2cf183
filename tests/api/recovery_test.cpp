#include <array>
#include <barrier>

#include "tests/api/groups.hpp"

using namespace rallypoint;
using namespace rallypoint::testing;

namespace {

std::string restored(Communicator& comm) {
  const std::optional<Bytes> state = comm.restore();
  return state ? std::string(reinterpret_cast<const char*>(state->data()), state->size()) : "nothing";
}

void keep(Communicator& comm, std::string_view state) { comm.checkpoint(state.data(), state.size()); }

}  // namespace

TEST_CASE("restore gives everyone the newest checkpoint, and versions go on from it") {
  on_every_backend([](Communicator& comm, int rank) {
    CHECK(restored(comm) == "nothing");
    const int last = comm.world_size() - 1;
    if (rank > 0 || last == 0) keep(comm, "old");
    if (rank == last) keep(comm, "newest");
    CHECK(restored(comm) == "newest");
    if (rank == 0) keep(comm, "");
    CHECK(restored(comm).empty());
  });
}

TEST_CASE("with recovery on, checkpoints that differ are a mismatch at the next collective") {
  using Call = void (*)(Communicator&);
  for (const Call next : std::initializer_list<Call>{[](Communicator& comm) { comm.barrier(); },
                                                     [](Communicator& comm) { comm.restore(); },
                                                     [](Communicator& comm) { comm.finish(); }}) {
    std::barrier all_through(3);
    const auto body = [&](Communicator& comm, int rank) {
      // They differ in one byte, far beyond the first piece that is hashed.
      std::string state(200'000, 'x');
      keep(comm, state);
      comm.barrier();
      if (rank == 0) state.back() = 'y';
      keep(comm, state);
      all_through.arrive_and_wait();
      CHECK_ERROR(next(comm), "mismatch: rank ", "checkpoint 2", "belongs to one rank", "pickle");
      CHECK_FALSE(comm.can_rejoin());
      CHECK_ERROR(keep(comm, "more"), "mismatch");
    };
    check_text(in_group("tracker", 3, body, 1), {"mismatch"});
  }
}

TEST_CASE("with recovery on, a restored checkpoint compares equal to its source") {
  const auto body = [](Communicator& comm, int rank) {
    keep(comm, "old");
    if (rank == 1) keep(comm, "newest");
    comm.barrier();
    CHECK(restored(comm) == "newest");
    comm.finish();
  };
  CHECK(in_group("tracker", 3, body, 1) == "no error");
}

TEST_CASE("with recovery off, checkpoints are compared only when they are restored") {
  // A rank that was still in the collective could hear of the mismatch there.
  std::barrier all_through(3);
  in_groups_of_three([&](Communicator& comm, int rank) {
    keep(comm, rank == 2 ? "odd" : "one");
    comm.barrier();
    all_through.arrive_and_wait();
    CHECK_ERROR(comm.restore(), "mismatch: rank 2 (", "checkpoint 1");
  });
}

TEST_CASE("recover runs its body on the restored state, and finishes") {
  on_every_backend([](Communicator& comm, int) {
    keep(comm, "abc");
    std::size_t seen = 0;
    comm.recover([&](const std::optional<Bytes>& state) { seen += state.value().size(); });
    CHECK(seen == 3);
  });
}

TEST_CASE("any other error in recover aborts the job with its text") {
  auto comm = Communicator::join(WorkerSettings::from_json(R"({"backend": "solo"})"));
  const auto other_groups_loss = [](const auto&) { throw Error(ErrorCode::peer_lost, "elsewhere"); };
  CHECK_ERROR(comm.recover(other_groups_loss), "peer_lost: elsewhere");
  CHECK_ERROR(comm.barrier(), "aborted", "elsewhere");
}

TEST_CASE("an exception of any type in recover aborts the job") {
  auto comm = Communicator::join(solo());
  CHECK_THROWS_AS(comm.recover([](const auto&) { throw "only text"; }), const char*);
  CHECK_ERROR(comm.barrier(), "aborted", "only text");
}

TEST_CASE("after finish, collectives work and the calls of recovery are refused") {
  const auto body = [](Communicator& comm, int) {
    comm.recover([&](const auto&) {
      CHECK_ERROR(comm.recover([](const auto&) { FAIL("it ran"); }), "invalid_argument", "inside recover");
      CHECK_ERROR(comm.leave(), "invalid_argument", "in recover");
      comm.finish();
    });
    CHECK_ERROR(comm.recover([](const auto&) { FAIL("it ran"); }), "invalid_argument: recover was called after finish");
    CHECK_ERROR(keep(comm, "late"), "invalid_argument: checkpoint was called after finish");
    CHECK_ERROR(comm.restore(), "invalid_argument: restore was called after finish");
    CHECK_ERROR(comm.rejoin(), "invalid_argument: rejoin was called after finish");
    std::array count{1};
    comm.allreduce(count);
    CHECK(count[0] == comm.world_size());
  };
  on_every_backend(body);
  CHECK(in_group("tracker", 3, body, 1) == "no error");
}

TEST_CASE("finish does not commit while a message is unreceived") {
  const auto body = [](Communicator& comm, int rank) {
    if (rank == 0) comm.send(std::array{1}, 1);
    CHECK_ERROR(comm.finish(), "mismatch", "1 message was sent and never received");
  };
  check_text(in_group("tracker", 2, body), {"mismatch"});
}
