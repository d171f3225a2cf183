#include "tracker/federated/coordinator.hpp"

#include <doctest/doctest.h>

#include <array>
#include <cstring>
#include <deque>
#include <latch>

#include "common/base/limits.hpp"
#include "common/base/log_queue.hpp"

namespace rallypoint::detail::federated {
namespace {

using namespace std::chrono_literals;
using rpc::Method;
using Reply = std::optional<rpc::Answer>;

/// A server of three parties, on a simulated clock. Party r calls from port r unless told otherwise.
class Server {
 public:
  explicit Server(std::vector<std::string> rank_names = {}, Logger log = {LogLevel::off})
      : coordinator_(
            {.workers = 3, .log = log, .join_timeout = 100s, .federated = {.rank_names = std::move(rank_names)}},
            [this](const std::optional<Failure>& cause) { verdicts.push_back(cause); }) {}

  /// The reply fills in when the server answers.
  const Reply& send(rpc::Message message, std::optional<int> port = {}, std::vector<std::string> names = {}) {
    Reply& reply = replies_.emplace_back();
    const PartyOrigin caller{{"site", port.value_or(message.rank)}, std::move(names)};
    coordinator_.on_call(
        caller, std::move(message),
        [&reply](const rpc::Answer& answer) {
          CHECK_FALSE(reply);
          reply = answer;
        },
        now_);
    work();
    return reply;
  }

  const Reply& join(int rank, std::optional<int> port = {}, const RequestDetails& details = {protocol_version, 3}) {
    return send({.method = Method::join, .rank = rank, .details = to_text(details)}, port);
  }

  void close(int port) {
    coordinator_.on_closed({"site", port}, now_);
    work();
  }

  void advance(Duration time, const std::vector<int>& heard = {0, 1, 2}) {
    now_ += time;
    for (const int port : heard) coordinator_.on_heard({"site", port}, now_);
    coordinator_.on_tick(now_);
    work();
  }

  /// As where the kernel counts no bytes.
  void advance_unobserved(Duration time) {
    for (const int port : {0, 1, 2}) coordinator_.on_unobserved({"site", port}, now_ + time);
    advance(time, {});
  }

  [[nodiscard]] JobStatus status() const { return coordinator_.status(now_); }

  void expect_failure(ErrorCode code, int culprit) const {
    REQUIRE(verdicts.size() == 1);
    REQUIRE(verdicts[0]);
    CAPTURE(verdicts[0]->message);
    CHECK(verdicts[0]->code == code);
    CHECK(verdicts[0]->rank == culprit);
  }

  std::vector<std::optional<Failure>> verdicts;

 private:
  void work() {
    for (const auto& task : coordinator_.take_actions()) task();
  }

  Coordinator coordinator_;
  std::deque<Reply> replies_;
  Instant now_;
};

// These are as a stock XGBoost client sends them.

rpc::Message gather(int rank, std::uint64_t sequence, std::string payload = "x") {
  return {.method = Method::allgather, .sequence = sequence, .rank = rank, .payload = std::move(payload)};
}

rpc::Message sum(int rank, float value) {
  return {.method = Method::allreduce,
          .rank = rank,
          .data_type = static_cast<int>(DataType::float32),
          .operation = static_cast<int>(Op::sum),
          .payload = std::string(reinterpret_cast<const char*>(&value), sizeof value)};
}

std::string result_of(const Reply& reply) { return reply && reply->payload ? *reply->payload : "no result"; }

void expect_reason(const Reply& reply, const std::string& words) {
  REQUIRE(reply);
  CHECK(reply->status == rpc::Answer::Status::failed);
  CHECK_MESSAGE(reply->reason.find(words) != std::string::npos, reply->reason);
}

void complete_round(Server& server, std::uint64_t sequence) {
  server.send(gather(2, sequence, "c"));
  server.send(gather(0, sequence, "a"));
  CHECK(result_of(server.send(gather(1, sequence, "b"))) == "abc");
}

TEST_CASE("a sum goes in rank order, whatever the order of arrival") {
  Server server;
  const Reply& first = server.send(sum(2, 1));
  server.send(sum(1, -1e20F));
  CHECK_FALSE(first);
  server.send(sum(0, 1e20F));
  CHECK(result_of(first) == sum(0, 1).payload);  // In the order of arrival it would be 0.
}

TEST_CASE("a stock client gets its own broadcast back") {
  Server server;
  const Reply& root = server.send({.method = Method::broadcast, .rank = 1, .root = 1, .payload = "model"});
  server.send({.method = Method::broadcast, .rank = 0, .root = 1});
  CHECK(result_of(server.send({.method = Method::broadcast, .rank = 2, .root = 1})) == "model");
  CHECK(result_of(root) == "model");
}

TEST_CASE("those who do not belong are refused, and the job goes on") {
  Server server;
  server.send(gather(0, 0, "a"));
  expect_reason(server.send(gather(3, 0)), "federated_rank 3 is out of range");
  expect_reason(server.send(gather(-1, 0)), "out of range");
  expect_reason(server.send(gather(0, 0), 9), "federated_rank 0 is taken");
  expect_reason(server.send(gather(0, 0)), "has sent round 0 already");
  expect_reason(server.join(1), "cannot share a job");
  expect_reason(server.join(1, {}, {protocol_version, 4}), "federated_world_size is 4");
  expect_reason(server.join(1, {}, {.version = protocol_version + 1, .world_size = 3, .release = "9.1.0"}),
                "it is Rallypoint 9.1.0, whose protocol the server's Rallypoint " + std::string(version()));
  expect_reason(server.join(1, {}, {.version = 1, .world_size = 3}), "it is Rallypoint 0.1.0");
  expect_reason(server.send({.method = Method::fail, .rank = 1, .details = "{}"}), "has not joined");
  expect_reason(server.send({.method = Method::join, .rank = 1, .details = std::string(100, '[')}), "malformed");
  server.send(gather(1, 0, "b"));
  CHECK(result_of(server.send(gather(2, 0, "c"))) == "abc");
  CHECK(server.verdicts.empty());
}

TEST_CASE("a heartbeat that breaks off does not fail the job, but a contribution does") {
  Server server;
  for (const int rank : {0, 1, 2}) server.join(rank);
  expect_reason(server.send({.method = Method::heartbeat, .is_readable = false}, 1), "broke off");
  CHECK(server.verdicts.empty());
  server.send({.method = Method::allreduce, .is_readable = false}, 1);
  server.expect_failure(ErrorCode::peer_lost, 1);
}

TEST_CASE("16-bit floats are rounded once, and overflow only if the result does") {
  const auto reduce = [](DataType type, Op op, const std::array<std::uint16_t, 3>& terms) {
    Server server;
    const Reply* reply = nullptr;
    for (int rank = 0; const std::uint16_t term : terms) {
      reply = &server.send({.method = Method::allreduce,
                            .rank = rank++,
                            .data_type = static_cast<int>(type),
                            .operation = static_cast<int>(op),
                            .payload = std::string(reinterpret_cast<const char*>(&term), sizeof term)});
    }
    std::uint16_t result = 0;
    REQUIRE(result_of(*reply).size() == sizeof result);
    std::memcpy(&result, result_of(*reply).data(), sizeof result);
    return result;
  };
  constexpr std::uint16_t forty_thousand = 0x78e2;
  constexpr std::uint16_t largest_bfloat16 = 0x7f7f;
  constexpr std::uint16_t smallest = 0x0001;
  for (const auto& [type, value] : {std::pair(DataType::float16, forty_thousand),
                                    {DataType::float16, smallest},
                                    {DataType::bfloat16, largest_bfloat16},
                                    {DataType::bfloat16, smallest}}) {
    CHECK(reduce(type, Op::mean, {value, value, value}) == value);
  }
  CHECK(reduce(DataType::float16, Op::sum, {forty_thousand, forty_thousand, forty_thousand | 0x8000U}) ==
        forty_thousand);
  CHECK(reduce(DataType::float16, Op::sum, {0x6800, 0x3c00, 0x3c00}) == 0x6801);  // 2048 + 1 + 1
}

TEST_CASE("a party that is lost after finish fails the job, whose work was committed") {
  Server server;
  for (const int rank : {0, 1, 2}) server.join(rank);
  for (const int rank : {0, 1, 2}) {
    rpc::Message message = gather(rank, 0, "");
    message.details = to_text(RequestDetails{.call = Call{.number = 1, .kind = CallKind::finish}});
    server.send(std::move(message));
  }
  for (const int rank : {0, 2})
    server.send({.method = Method::leave, .rank = rank, .details = to_text(RequestDetails{})});
  CHECK(server.verdicts.empty());
  server.close(1);
  server.expect_failure(ErrorCode::peer_lost, 1);
  CHECK(server.verdicts[0]->message.ends_with("(the work had been committed by finish)"));
}

TEST_CASE("a rank is tied to any one of a certificate's names") {
  Server server({"north", "east", "south"});
  expect_reason(server.send(gather(0, 0), 1, {"east"}), "for \"east\", may not speak as rank 0");
  expect_reason(server.send(gather(0, 0)), "may not speak");
  CHECK_FALSE(server.send(gather(0, 0), 0, {"Northern Hospital", "north"}));
  expect_reason(server.send(gather(0, 1), 0, {"east"}), "may not speak");  // Even from the same address and port.
}

TEST_CASE("rounds may complete out of order, but only four may be open") {
  Server server;
  complete_round(server, 3);
  expect_reason(server.send(gather(0, 4)), "at most 4 rounds");
  expect_reason(server.send(gather(0, 3)), "already");
  for (const std::uint64_t sequence : {1, 0, 2, 7}) complete_round(server, sequence);
  expect_reason(server.send(gather(0, 2)), "already");
  expect_reason(server.send(gather(0, 8)), "at most 4 rounds");
}

TEST_CASE("a message that cannot be carried out ends the job, and says why") {
  const auto check = [](rpc::Message message, const std::string& words) {
    Server server;
    const Reply& waiting = server.send(sum(0, 1));
    expect_reason(server.send(std::move(message)), words);
    expect_reason(waiting, words);
    server.expect_failure(ErrorCode::invalid_argument, 1);
  };
  check({.method = Method::allreduce, .rank = 1, .data_type = 13}, "data_type 13");
  check({.method = Method::allreduce, .rank = 1, .data_type = 1, .operation = 4}, "bitwise ones take integers");
  check({.method = Method::allreduce, .rank = 1, .data_type = 6, .operation = 6}, "the mean takes floats");
  check({.method = Method::allreduce, .rank = 1, .data_type = 1, .payload = "odd"}, "3 bytes as float32");
  check({.method = Method::broadcast, .rank = 1, .root = 3}, "root 3");
  check(gather(1, 0, std::string(max_payload_bytes + 1, 'x')), "the limit is 268435456");
}

TEST_CASE("a disagreement waits a moment to see who is the odd one out") {
  Server server;
  const Reply& odd = server.send(gather(0, 0, "long"));
  server.send(gather(1, 0));
  server.advance(999ms);
  CHECK_FALSE(odd);
  SUBCASE("the third comes") {
    server.send(gather(2, 0));
    server.expect_failure(ErrorCode::mismatch, 0);
  }
  SUBCASE("it does not") {
    server.advance(1ms);
    server.expect_failure(ErrorCode::mismatch, 1);
    expect_reason(server.send(gather(2, 0)), "mismatch");
  }
  expect_reason(odd, "allgather(4 bytes)");
}

TEST_CASE("stock clients that all disconnect after the same calls have succeeded") {
  Server server;
  complete_round(server, 0);
  server.close(0);
  server.close(2);
  CHECK(server.verdicts.empty());
  server.close(1);
  REQUIRE(server.verdicts.size() == 1);
  CHECK_FALSE(server.verdicts[0]);
  expect_reason(server.send(gather(0, 0), 9), "start a server for each job");
}

TEST_CASE("a stock client that disconnects while others go on is lost") {
  Server server;
  complete_round(server, 0);
  SUBCASE("before they call") {
    server.close(1);
    expect_reason(server.send(gather(0, 1)), "disconnected after call 1");
  }
  SUBCASE("while they wait") {
    const Reply& waiting = server.send(gather(0, 1));
    CHECK(server.status().awaited == std::vector{1, 2});
    server.close(1);
    expect_reason(waiting, "disconnected after call 1");
  }
  SUBCASE("in a call of its own") {
    server.send(gather(1, 1));
    server.close(1);
  }
  server.expect_failure(ErrorCode::peer_lost, 1);
}

TEST_CASE("stock clients that hang up after half an hour without a call have not finished") {
  Server server;
  complete_round(server, 0);
  server.advance(30min);
  for (const int port : {0, 1, 2}) server.close(port);
  server.advance(99s, {});
  CHECK(server.verdicts.empty());
  SUBCASE("they may come back") {
    expect_reason(server.send(gather(0, 0), 9), "is taken");
    expect_reason(server.send(gather(0, 1), 9, {"another"}), "is taken");
    complete_round(server, 1);
    for (const int port : {0, 1, 2}) server.close(port);
    CHECK_FALSE(server.verdicts.at(0));
  }
  SUBCASE("until the join timeout") {
    server.advance(1s, {});
    server.expect_failure(ErrorCode::peer_lost, 0);
  }
}

TEST_CASE("a silent party is lost at the heartbeat timeout, and a busy one never") {
  Server server;
  for (const int rank : {0, 1, 2}) server.join(rank);
  server.advance(1h);
  server.advance(29s, {0, 1});
  CHECK(server.verdicts.empty());
  server.advance(1s, {0, 1});
  server.expect_failure(ErrorCode::peer_lost, 2);
}

TEST_CASE("where no bytes are counted, only a party that sends heartbeats can be found silent") {
  Server stock;
  complete_round(stock, 0);
  stock.advance_unobserved(1h);
  complete_round(stock, 1);
  CHECK(stock.verdicts.empty());

  Server native;
  for (const int rank : {0, 1, 2}) native.join(rank);
  native.advance_unobserved(30s);
  native.expect_failure(ErrorCode::peer_lost, 0);
}

TEST_CASE("a party that drops out before the group forms can come again, until the join timeout") {
  Server server;
  server.join(0);
  server.join(1);
  server.close(1);
  CHECK(server.status().missing == std::vector{1, 2});
  CHECK(server.join(1, 7).value().status == rpc::Answer::Status::ok);
  server.advance(99s, {0, 7});
  CHECK(server.verdicts.empty());
  server.advance(1s, {0, 7});
  server.expect_failure(ErrorCode::timeout, 2);
}

TEST_CASE("a party cannot abort in another's name") {
  Server server;
  for (const int rank : {0, 1, 2}) server.join(rank);
  Failure accusation = blame(ErrorCode::aborted, {2, "2", "elsewhere"}, "gave up");
  SUBCASE("openly") {}
  SUBCASE("under its own rank") { accusation.rank = 0; }
  server.send({.method = Method::fail, .rank = 0, .details = to_text(RequestDetails{.failure = accusation})});
  server.expect_failure(ErrorCode::aborted, 0);
  CHECK(server.verdicts[0].value().host == "site");
  CHECK(server.verdicts[0].value().message.starts_with("rank 0 "));
}

TEST_CASE("a party cannot fail with the code of success") {
  Server server;
  for (const int rank : {0, 1, 2}) server.join(rank);
  server.send({.method = Method::fail, .rank = 0, .details = R"({"failure":{"code":0,"rank":0}})"});
  server.expect_failure(ErrorCode::peer_lost, 0);
}

TEST_CASE("a print waits while the log's reader is far behind, and nothing is lost or fails") {
  std::latch reader_wakes(1);
  std::size_t lines_read = 0;
  set_log_sink([&](LogLevel level, std::string_view /*text*/) {
    reader_wakes.wait();
    lines_read += level == LogLevel::info ? 1 : 0;
  });
  const auto queue = std::make_shared<LogQueue>();
  Server server({}, {LogLevel::error, queue.get()});
  for (const int rank : {0, 1, 2}) server.join(rank);
  const std::string line = to_text(RequestDetails{.text = std::string(limits::unwritten_print_bytes / 2, 'x')});
  const auto print = [&](int rank) -> const Reply& {
    return server.send({.method = Method::print, .rank = rank, .details = line});
  };
  CHECK(print(0));
  const Reply& held = print(0);
  CHECK(print(1));
  server.advance(1h);
  CHECK_FALSE(held);
  CHECK(server.verdicts.empty());
  expect_reason(print(0), "before its last print had returned");

  bool has_failed = false;
  SUBCASE("until the reader catches up") {}
  SUBCASE("or the job fails") {
    server.close(2);
    expect_reason(held, "peer_lost");
    has_failed = true;
  }
  reader_wakes.count_down();
  CHECK(queue->flush(1min));
  server.advance(1ms);
  CHECK((held.value().status == rpc::Answer::Status::ok) != has_failed);
  CHECK(lines_read == 3);
  set_log_sink({});
}

TEST_CASE("a party that knows nothing of its data does not stand between two that differ") {
  Server server;
  for (const int rank : {0, 1, 2}) server.join(rank);
  for (const int rank : {0, 1, 2}) {
    rpc::Message message = gather(rank, 0);
    message.details =
        to_text(RequestDetails{.call = Call{.number = 1, .claims = {.type = static_cast<std::uint64_t>(rank)}}});
    server.send(std::move(message));
  }
  server.expect_failure(ErrorCode::mismatch, 2);
}

TEST_CASE("the keys of a join and of its refusal stay as other releases know them") {
  const Failure failure{ErrorCode::aborted, "m", 1, "t", "h", 2};
  const std::string failure_text = R"({"code":5,"host":"h","message":"m","other_rank":2,"rank":1,"task_id":"t"})";
  CHECK(to_text(ServerReply{true, 30s, failure}) ==
        R"({"failure":)" + failure_text + R"(,"formed":true,"heartbeat_timeout":30.0})");
  CHECK(to_text(RequestDetails{1, 3, "h", 7, "r", true, {}, "x", {}, 2s}) ==
        R"({"formed":true,"host":"h","pid":7,"release":"r","text":"x","version":1,"waited":2.0,"world_size":3})");
}

}  // namespace
}  // namespace rallypoint::detail::federated
