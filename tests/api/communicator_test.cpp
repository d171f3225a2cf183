#include <fmt/format.h>
#include <sys/wait.h>

#include <array>
#include <cmath>
#include <mutex>
#include <rallypoint/tracker.hpp>
#include <rallypoint/worker.hpp>
#include <thread>

#include "tests/api/groups.hpp"

using namespace rallypoint;
using namespace rallypoint::testing;

namespace {

using Ints = std::vector<int>;

}  // namespace

static_assert(DataTypeOf<std::int8_t>::value == DataType::int8 && DataTypeOf<short>::value == DataType::int16);
static_assert(DataTypeOf<unsigned>::value == DataType::uint32 && DataTypeOf<long long>::value == DataType::int64);

TEST_CASE("every accessor, and print") {
  std::mutex mutex;
  std::string log;
  set_log_sink([&](LogLevel, std::string_view text) {
    const std::lock_guard lock(mutex);
    log += text;
  });
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  for (const std::string backend : {"solo", "in-memory", "tracker"}) {
    const int size = backend == "solo" ? 1 : 3;
    in_group(backend, size, [&](Communicator& comm, int rank) {
      CHECK((comm.rank() == rank && comm.local_rank() == rank));
      CHECK((comm.world_size() == size && comm.local_world_size() == size));
      CHECK(comm.generation() == 0);
      CHECK(comm.is_distributed() == (backend != "solo"));
      CHECK_FALSE(comm.is_federated());
      CHECK(comm.processor_name() == host.data());
      CHECK(comm.stats().calls == 0);
      comm.allreduce(Ints(1000));
      CHECK(comm.stats().calls == 1);
      if (backend == "tracker") CHECK(std::min(comm.stats().bytes_sent, comm.stats().bytes_received) >= 1000);
      comm.print(fmt::format("{} {} says \x1b[2J", backend, rank));
    });
    const std::lock_guard lock(mutex);
    check_text(log, {fmt::format("{} {} says \\x1b[2J", backend, size - 1)});
  }
  set_log_sink({});
}

TEST_CASE("typed collectives take ranges, or pointers and counts") {
  on_every_backend([](Communicator& comm, int rank) {
    const int size = comm.world_size();
    const bool alone = size == 1;
    std::array values{rank + 1.0, 2.0};
    comm.allreduce(values, Op::mean);
    CHECK(values == std::array{alone ? 1.0 : 2.0, 2.0});
    comm.allreduce(values.data(), 1);
    CHECK(values == std::array{alone ? 1.0 : 6.0, 2.0});

    Ints model{rank, rank, rank};
    comm.broadcast(model.data(), 2, size - 1);
    CHECK(model == Ints{size - 1, size - 1, rank});
    CHECK(comm.allgather(Ints{rank}) == (alone ? Ints{0} : Ints{0, 1, 2}));
    const Gathered<int> all = comm.allgatherv(Ints(static_cast<std::size_t>(rank), rank));
    CHECK(all.data == (alone ? Ints{} : Ints{1, 2, 2}));
    CHECK(all.sizes.back() == static_cast<std::size_t>(size - 1));

    Ints blocks{1, 2, 3};
    blocks.resize(static_cast<std::size_t>(size));
    std::array<int, 1> block{};
    comm.reduce_scatter(blocks, block);
    CHECK(block[0] == (rank + 1) * size);
    comm.reduce_scatter(blocks.data(), blocks.data(), 1, DataType::int32, Op::sum);
    CHECK(blocks[0] == block[0]);
    if (alone) return;
    Ints share(static_cast<std::size_t>(rank));
    comm.reduce_scatter(Ints{1, 2, 3}, share, {0, 1, 2}, Op::max);
    CHECK(share == std::array{Ints{}, Ints{1}, Ints{2, 3}}.at(share.size()));
  });
}

TEST_CASE("a list of buffers is one call for each type") {
  on_every_backend([](Communicator& comm, int) {
    const int size = comm.world_size();
    Ints first{1, 2};
    Ints second{3};
    double third = 4;
    const Buffer shared{second.data(), 1, DataType::int32};
    comm.allreduce({{first.data(), 2, DataType::int32}, {&third, 1, DataType::float64}, shared, shared});
    CHECK((first == Ints{size, 2 * size} && second == Ints{3 * size} && third == 4 * size));
    CHECK(comm.stats().calls == 2);
    comm.allreduce(std::vector<Buffer>{});
    CHECK(comm.stats().calls == 3);
  });
}

TEST_CASE("lists with the same total but other counts are a mismatch") {
  in_groups_of_three([](Communicator& comm, int rank) {
    Ints values(3);
    const std::size_t cut = rank == 1 ? 1 : 2;
    const std::vector<Buffer> list{{values.data(), cut, DataType::int32}, {&values[cut], 3 - cut, DataType::int32}};
    CHECK_ERROR(comm.allreduce(list), "mismatch");
  });
}

TEST_CASE("a bad argument is named, sends nothing, and leaves the group usable") {
  on_every_backend([](Communicator& comm, int rank) {
    Ints values(8);
    std::array<float, 1> real{};
    Bytes bytes;
    const auto negative = static_cast<std::size_t>(-1);
    if (rank == 0) {
      CHECK_ERROR(comm.broadcast(values, comm.world_size()), "invalid_argument", "root is", "from 0 to");
      CHECK_ERROR(comm.broadcast(values, -1), "root is -1");
      CHECK_ERROR(comm.allreduce(values, Op::mean), "operator is mean", "int32", "bit_xor");
      CHECK_ERROR(comm.allreduce(real, Op::bit_or), "operator is bit_or", "float32", "mean");
      CHECK_ERROR(comm.allreduce(real, Op{8}), "operator is 8");
      CHECK_ERROR(comm.allreduce(real.data(), 1, DataType{13}, Op::sum), "type is 13", "bfloat16");
      CHECK_ERROR(comm.allreduce({{real.data(), 1, DataType::float32}, {nullptr, 1, DataType::int8}}), "null");
      CHECK_ERROR(comm.allreduce(real.data(), negative), "negative");
      CHECK_ERROR(comm.broadcast(static_cast<void*>(real.data()), negative, 0), "negative");
      CHECK_ERROR(comm.allgather(&values[1], 2, values.data()), "overlaps");
      CHECK_ERROR(comm.allgather(values, {.cuda = Cuda{}}), "host memory");
      CHECK_ERROR(comm.allgatherv(nullptr, 0, std::function<void*(std::size_t)>()), "allocate is empty");
      CHECK_ERROR(comm.reduce_scatter(values, Ints(1)), "the input has 8 elements");
      CHECK_ERROR(comm.reduce_scatter(values, Ints(4), {4, 4}), "counts has 2 entries");
      CHECK_ERROR(comm.allreducev(bytes, {}), "merge is empty");
      CHECK_ERROR(comm.barrier({.label = std::string(257, 'x')}), "at most 256");
      CHECK_ERROR(comm.barrier({.timeout = Seconds(NAN)}), "timeout is nan");
      CHECK_ERROR(comm.checkpoint(nullptr, 1), "null");
      CHECK_ERROR(comm.rejoin(), "has not failed");
    }
    CHECK(comm.stats().calls == 0);
    comm.barrier();
  });
}

TEST_CASE("an abort from another thread ends a waiting call, and sticks") {
  in_groups_of_three([](Communicator& comm, int rank) {
    std::jthread aborter;
    if (rank == 1) {
      aborter = std::jthread([&] {
        while (comm.stats().calls == 0) std::this_thread::yield();
        CHECK_ERROR(comm.leave(), "invalid_argument", "another call");
        comm.abort("out of data");
      });
    }
    // The others stay out of the call, so that only the abort can end it.
    while (rank != 1 && error_of([&] { comm.checkpoint(nullptr, 0); }) == "no error") std::this_thread::yield();
    CHECK_ERROR(comm.barrier(), "aborted: rank 1", "out of data");
    comm.abort("too late");
    CHECK_ERROR(comm.allreduce(Ints(1)), "aborted: rank 1", "out of data");
    CHECK_ERROR(comm.rejoin(), "out of data");
  });
}

TEST_CASE("an exception in a callback passes through, and aborts the job") {
  in_groups_of_three([](Communicator& comm, int rank) {
    const auto allocate = [rank](std::size_t) -> void* {
      if (rank == 2) throw std::length_error("no room");
      return nullptr;
    };
    if (rank == 2) {
      CHECK_THROWS_AS(comm.allgatherv(nullptr, 0, allocate), std::length_error);
    } else {
      error_of([&] { comm.allgatherv(nullptr, 0, allocate); });
    }
    CHECK_ERROR(comm.barrier(), "aborted: rank 2", "no room");
  });
}

TEST_CASE("the destructor aborts while an exception unwinds") {
  in_groups_of_three([](Communicator& comm, int rank) {
    if (rank != 0) return CHECK_ERROR(comm.barrier(), "aborted: rank 0", "exception");
    const auto work = [&] {
      const Communicator owner = std::move(comm);
      throw std::domain_error("bad input");
    };
    CHECK_THROWS_AS(work(), std::domain_error);
    CHECK_ERROR(comm.rank(), "moved from");
  });
}

TEST_CASE("after leave, calls are refused and the rest does nothing") {
  on_every_backend([](Communicator& comm, int rank) {
    comm.barrier();
    comm.leave();
    comm.leave();
    comm.abort("too late");
    CHECK_ERROR(comm.barrier(), "invalid_argument", "has left");
    CHECK_ERROR(comm.print("hello"), "has left");
    CHECK((comm.rank() == rank && comm.stats().calls == 1));
  });
}

TEST_CASE("a forked child can neither use nor harm its parent's communicator") {
  std::optional<Communicator> comm = Communicator::join(solo());
  const pid_t child = ::fork();
  if (child == 0) {
    const bool refused = contains(error_of([&] { comm->barrier(); }), "forked");
    comm->abort("from the child");
    comm.reset();
    ::_exit(refused ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK_NOTHROW(comm->barrier());
}

TEST_CASE("each thread has its own current communicator") {
  {
    const Environment in_a_job{"RALLYPOINT_TRACKER=127.0.0.1:1"};
    CHECK_ERROR(current(), "call init");
    init(WorkerSettings::from_json(R"({"in_memory_world_size": 1})"));
    CHECK(current().is_distributed());
    CHECK_ERROR(init(solo()), "call finalize first");
    std::jthread([] { CHECK_ERROR(current(), "call init"); }).join();
    finalize();
    finalize();
    CHECK_ERROR(current(), "call init");
  }
  const Environment alone;
  CHECK_FALSE(current().is_distributed());
  finalize();
}

TEST_CASE("a thread that ends without finalize aborts the job") {
  const Environment nothing_inherited;
  const auto settings_of = [](int rank) {
    return WorkerSettings::from_json(fmt::format(R"({{"in_memory_world_size": 2, "in_memory_rank": {}}})", rank));
  };
  std::latch has_joined(1);
  std::jthread forgetful([&] {
    init(settings_of(1));
    has_joined.wait();
  });
  auto comm = Communicator::join(settings_of(0));
  has_joined.count_down();
  forgetful.join();
  CHECK_ERROR(comm.leave(), "aborted: rank 1", "without calling finalize");
}

TEST_CASE("an Error from interrupted passes through, and fails the group") {
  const Environment nothing_inherited;
  for (const std::string backend : {"in-memory", "tracker"}) {
    Tracker tracker(TrackerSettings::from_json(R"({"workers": 2, "host": "127.0.0.1", "log_level": "off"})"));
    const auto settings_of = [&](int rank) {
      WorkerSettings settings = WorkerSettings::from_json(backend == "tracker" ? tracker.worker_args() : "");
      settings.backend = backend;
      settings.task_id = std::to_string(rank);
      settings.in_memory_world_size = 2;
      settings.in_memory_rank = rank;
      return settings;
    };
    std::latch all_joined(2);
    std::latch has_given_up(1);
    const std::jthread other([&] {
      auto comm = Communicator::join(settings_of(1));
      all_joined.arrive_and_wait();
      has_given_up.wait();
      // Rank 0 did enter the first, which may therefore complete before the verdict is here.
      CHECK_ERROR((comm.barrier(), comm.barrier()), "aborted: rank 0", "my own error");
    });
    bool is_armed = false;
    WorkerSettings settings = settings_of(0);
    settings.interrupted = [&]() -> bool {
      if (is_armed) throw Error(ErrorCode::invalid_argument, "my own error");
      return false;
    };
    auto comm = Communicator::join(settings);
    all_joined.arrive_and_wait();
    is_armed = true;
    CHECK_ERROR(comm.barrier(), "invalid_argument: my own error");
    is_armed = false;
    has_given_up.count_down();
    CHECK_ERROR(comm.barrier(), "aborted: rank 0", "my own error");
  }
}
