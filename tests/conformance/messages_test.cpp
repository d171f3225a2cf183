#include <array>

#include "tests/conformance/reference.hpp"
#include "tests/conformance/stories.hpp"

namespace rallypoint::detail::conformance {
namespace {

constexpr std::size_t most_copied = 64 << 10;
constexpr std::size_t window = 1 << 20;

TEST_CASE("messages are right on both sides of every size at which the method changes" * unless_federated()) {
  std::vector<Bytes> messages{{}};
  for (std::size_t limit = 1; limit <= 4 * window; limit *= 2) {
    for (const std::size_t size : {limit - 1, limit, limit + 1})
      messages.push_back(reference::random_bytes(size, size));
  }
  succeeds(2, [&](Communicator& comm) {
    const int other = comm.world_size() - 1 - comm.rank();
    for (const Bytes& message : messages) {
      CAPTURE(message.size());
      Bytes buffer(message.size());
      CHECK(comm.sendrecv(message, other, buffer, other) == other);
      CHECK(same_bytes(buffer, message));

      const Request sending = comm.async().send(message, other, 1);
      const Received received = comm.recv_bytes(any_source, 1);
      CHECK(received.source == other);
      CHECK(same_bytes(received.data, message));
    }
  });
}

TEST_CASE("a small send is copied, and a large one waits for its receive" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    const int other = comm.world_size() - 1 - comm.rank();
    Bytes small(most_copied, std::byte{1});
    comm.send(small, other);
    small.back() = std::byte{2};
    const Bytes large(most_copied + 1);
    const Request waiting = comm.async().send(large, other);
    comm.barrier();
    CHECK_FALSE(waiting.wait(Seconds(0.02)));
    comm.barrier();
    CHECK(comm.recv_bytes(other).data.back() == std::byte{1});
    CHECK(comm.recv_bytes(other).data.size() == large.size());
  });
}

TEST_CASE("a full window holds a sender up, but no other tag or group, and empties again" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    const int other = comm.world_size() - 1 - comm.rank();
    Communicator group = comm.subgroup(all_ranks(comm));
    // A message counts 64 bytes more than its size.
    const Bytes sixteenth(window / 16 - 64);
    for (int round = 0; round < 3; ++round) {
      for (int sent = 0; sent < 16; ++sent) comm.send(sixteenth, other);
      const Request one_too_many = comm.async().send(sixteenth, other);
      Ints word(1);
      comm.sendrecv(Ints{1}, other, word, other, 1);
      CHECK(word[0] == 1);
      group.sendrecv(Ints{2}, other, word, other);
      CHECK(word[0] == 2);
      CHECK_FALSE(one_too_many.done());
      comm.barrier();
      for (int received = 0; received < 17; ++received) CHECK(comm.recv_bytes(other).data.size() == sixteenth.size());
      one_too_many.wait();
      comm.barrier();
    }
  });
}

TEST_CASE("order holds within a tag, whatever the sizes, and tags are taken in any order" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    const int other = comm.world_size() - 1 - comm.rank();
    std::vector<Ints> messages;
    std::vector<Request> sends;
    sends.reserve(30);
    for (int number = 0; number < 30; ++number) {
      sends.push_back(
          comm.async().send(messages.emplace_back(number % 4 == 0 ? 50'000 : 1, number), other, number % 3));
    }
    for (int tag = 2; tag >= 0; --tag) {
      for (int number = tag; number < 30; number += 3) {
        Ints buffer(messages[number].size());
        comm.recv(buffer, other, tag);
        CHECK(buffer.back() == number);
      }
    }
  });
}

TEST_CASE("an end that states no type or label takes the other's" * unless_federated()) {
  succeeds(2, [](Communicator& comm) {
    const int other = comm.world_size() - 1 - comm.rank();
    comm.send(std::array{1.5F}, other, 0, {.label = "loss"});
    std::array<char, 4> bytes{};
    comm.recv(bytes, other);
    comm.send(bytes, other);
    std::array<float, 1> value{};
    comm.recv(value, other, 0, {.label = "gain"});
    CHECK(value[0] == 1.5F);
  });
}

/// The job's success is for the tracker to declare, or else for whoever leaves last.
void expect_orphan(const Outcome& outcome, const std::vector<std::string_view>& words) {
  std::optional<Error> error = outcome.verdict;
  for (const std::optional<Error>& each : outcome.ranks) error = outcome.had_tracker || error ? error : each;
  REQUIRE(error);
  CHECK(error->code() == ErrorCode::mismatch);
  for (const std::string_view word : words) testing::check_text(error->what(), {word});
}

TEST_CASE("a message to oneself that is never received fails the job" * unless_federated()) {
  expect_orphan(run_job(1, [](Communicator& comm) { comm.send(Ints(3), 0, 42); }), {"tag 42"});
}

TEST_SUITE_BEGIN("several ranks");

TEST_CASE("a receive from any source gives the sender's rank in its group" * unless_federated()) {
  succeeds(5, [](Communicator& comm) {
    Communicator group = comm.subgroup({4, 3, 2, 1, 0});
    for (int number = 0; number < 20 && group.rank() != 0; ++number) group.send(Ints{group.rank(), number}, 0);
    if (group.rank() != 0) return;
    Ints next(5);
    for (int left = 4 * 20; left > 0; --left) {
      Ints message(2);
      const int source = group.recv(message, any_source);
      CHECK(source == message[0]);
      CHECK(message[1] == next[message[0]]++);
    }
  });
}

TEST_CASE("what a rank sent before it left still arrives" * unless_federated()) {
  std::latch has_left(1);
  const Body sender = [&](Communicator& comm) {
    for (int number = 0; number < 100; ++number) comm.send(Ints(1000, number), 1);
    CHECK_NOTHROW(comm.leave());
    has_left.count_down();
  };
  const Body receiver = [&](Communicator& comm) {
    has_left.wait();
    Ints buffer(1000);
    for (int number = 0; number < 100; ++number) {
      comm.recv(buffer, 0);
      CHECK(buffer.back() == number);
    }
  };
  expect_success(run_ranks({sender, receiver}));
}

template <class T>
Body sending(std::size_t count, const CallOptions& options = {}) {
  return [=](Communicator& comm) {
    comm.send(std::vector<T>(count, 1), 1, 7, options);
    comm.barrier();
  };
}

template <class T>
Body receiving(std::size_t count, const CallOptions& options = {}) {
  return [=](Communicator& comm) {
    std::vector<T> buffer(count + 1);
    CHECK_THROWS_AS(comm.recv(buffer.data(), count, any_source, 7, options), Error);
    CHECK(buffer.back() == 0);
    comm.barrier();
  };
}

TEST_CASE("a receive that differs from the send fails on all ranks, and shows both" * unless_federated()) {
  const Body bystander = [](Communicator& comm) { comm.barrier(); };
  const auto check = [&](const Body& send, const Body& receive, const std::string& sent, const std::string& expected) {
    expect_failure(run_ranks({send, receive, bystander}), ErrorCode::mismatch, {},
                   {"send(", "recv(", "tag 7", sent, expected});
  };
  check(sending<char>(9), receiving<char>(8), "9 bytes", "8 bytes");
  check(sending<char>(0), receiving<char>(8), "0 bytes", "8 bytes");
  check(sending<char>(window), receiving<char>(8), "1048576 bytes", "8 bytes");
  check(sending<char>(8), receiving<char>(window), "8 bytes", "1048576 bytes");
  check(sending<int>(8), receiving<float>(8), "int32", "float32");
  check(sending<int>(window), receiving<float>(window), "int32", "float32");
  check(sending<int>(6, {.layout = {.shape = "(2, 3)"}}), receiving<int>(6, {.layout = {.shape = "(3, 2)"}}), "(2, 3)",
        "(3, 2)");
  check(sending<int>(1, {.label = "loss"}), receiving<int>(1, {.label = "gain"}), "loss", "gain");
}

TEST_CASE("a message that nobody receives fails the job" * unless_federated()) {
  const Body idle = [](Communicator& comm) { comm.barrier(); };
  const Body after_the_barrier = [](Communicator& comm) {
    comm.barrier();
    comm.send(Ints(3), 1, 42);
  };
  const Body large = [](Communicator& comm) {
    comm.barrier();
    comm.send(Bytes(window), 1, 42);
    FAIL_CHECK("the send succeeded");
  };
  expect_orphan(run_ranks({sending<int>(3), idle}), {});
  expect_orphan(run_ranks({after_the_barrier, idle}), {});
  expect_orphan(run_ranks({large, idle}), {"tag 42"});
}

TEST_CASE("a receive whose senders have all left is a mismatch" * unless_federated()) {
  const Body leaver = [](Communicator&) {};
  for (const int source : {1, any_source}) {
    Outcome outcome = run_ranks({[=](Communicator& comm) { comm.recv(Ints(1), source, 5); }, leaver, leaver});
    outcome.ranks.resize(1);
    expect_failure(outcome, ErrorCode::mismatch, {}, {"recv(", "tag 5", "left"});
  }
}

TEST_CASE("a receive that nobody sends to names the sender at its timeout" * unless_federated()) {
  std::latch gave_up(1);
  const Body receiver = [&](Communicator& comm) {
    CHECK_THROWS_AS(comm.recv(Ints(1), 1, 5, {.timeout = Seconds(0.4)}), Error);
    gave_up.count_down();
    comm.barrier();
  };
  const Body absent = [&](Communicator& comm) {
    gave_up.wait();
    comm.barrier();
  };
  expect_failure(run_ranks({receiver, absent}), ErrorCode::timeout, 1, {"recv(", "tag 5"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace rallypoint::detail::conformance
