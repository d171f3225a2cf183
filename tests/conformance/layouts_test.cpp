#include <doctest/doctest.h>

#include <array>
#include <latch>
#include <utility>

#include "tests/conformance/job.hpp"

namespace rallypoint::detail::conformance {
namespace {

Body reduce_six(const Layout& layout) {
  return [=](Communicator& comm) {
    std::array<float, 6> values{};
    comm.allreduce(values.data(), values.size(), DataType::float32, Op::sum, {.layout = layout});
  };
}

/// Six floats and then three.
Body reduce_list(const Layout& first, const Layout& second = {}) {
  return [=](Communicator& comm) {
    std::array<float, 9> values{};
    comm.allreduce({{values.data(), 6, DataType::float32, first}, {&values[6], 3, DataType::float32, second}});
  };
}

template <class T>
void broadcast_eight_bytes(Communicator& comm) {
  comm.broadcast(std::array<T, 8 / sizeof(T)>{}, 0);
}

template <class T>
void gather_eight_bytes(Communicator& comm) {
  comm.allgather(std::array<T, 8 / sizeof(T)>{});
}

template <class T>
Body gather_rows(std::size_t count, std::string_view shape = {}) {
  return [=](Communicator& comm) { comm.allgatherv(std::vector<T>(count), {.layout = {.shape = shape}}); };
}

struct Point {
  float x = 0;
  float y = 0;
};

/// Rank r runs `bodies[r]`. They start together, since which of two lone calls is the odd one is open.
Outcome run_each(const std::vector<Body>& bodies) {
  std::latch joined(std::ssize(bodies));
  return run_job(static_cast<int>(bodies.size()), [&](Communicator& comm) {
    comm.barrier();
    joined.arrive_and_wait();
    bodies[comm.rank()](comm);
  });
}

/// As `run_each`, where the call must succeed on no rank.
Outcome run_each_failing(std::vector<Body> bodies) {
  for (Body& body : bodies) {
    body = [call = body](Communicator& comm) {
      call(comm);
      FAIL_CHECK("the call succeeded on rank ", comm.rank());
    };
  }
  return run_each(bodies);
}

TEST_SUITE_BEGIN("several ranks");

TEST_CASE("ranks that know less of their data mix with those that know more") {
  const std::vector<std::vector<Body>> mixtures{
      {reduce_six({}), reduce_six({"float32"}), reduce_six({"float32", "(2, 3)"}), reduce_six({"", "(2,1,3,)"})},
      {reduce_six({}), reduce_six({"complex64", "(3)"})},
      {broadcast_eight_bytes<char>, broadcast_eight_bytes<Point>, broadcast_eight_bytes<double>,
       broadcast_eight_bytes<std::uint8_t>},
      {gather_rows<std::byte>(8), gather_rows<float>(4, "(2)"), gather_rows<Point>(0), gather_rows<float>(2)},
      {reduce_list({}), reduce_list({"float32"}), reduce_list({"float32", "(2, 3)"}, {"float32"}),
       reduce_list({"", "(2, 3)"}, {"", "(3, 1)"})},
  };
  expect_success(run_job(4, [&](Communicator& comm) {
    for (const std::vector<Body>& bodies : mixtures) bodies[comm.rank() % bodies.size()](comm);
  }));
}

TEST_CASE("ranks that differ in what they know fail on all, beside ranks that know nothing") {
  struct Disagreement {
    Body ignorant;
    Body usual;
    Body odd;
    std::vector<std::string> words;
  };
  const std::string long_type(5000, 'x');
  const std::string other_long_type = long_type + 'y';
  const std::vector<Disagreement> disagreements{
      {broadcast_eight_bytes<char>,
       broadcast_eight_bytes<double>,
       broadcast_eight_bytes<std::int64_t>,
       {"gave int64", "gave float64", "same element type"}},
      {gather_eight_bytes<Point>, gather_eight_bytes<float>, gather_eight_bytes<double>, {"float32", "float64"}},
      {gather_rows<char>(0), gather_rows<float>(2), gather_rows<int>(0), {"gave int32", "gave float32"}},
      {gather_rows<float>(8), gather_rows<float>(4, "(2)"), gather_rows<float>(8, "(4)"), {"(4)", "(2)", "first axis"}},
      {reduce_six({}), reduce_six({"", "(2, 3)"}), reduce_six({"float32", "(3, 2)"}), {"float32 (3, 2)", "(2, 3)"}},
      {reduce_six({}), reduce_six({"float32"}), reduce_six({"complex64"}), {"gave complex64", "gave float32"}},
      {reduce_six({}), reduce_six({long_type}), reduce_six({other_long_type}), {"xxx..."}},
      {reduce_list({}),
       reduce_list({"", "(2, 3)"}),
       reduce_list({"", "(3, 2)"}),
       {"[float32 (3, 2), 3 float32]", "[float32 (2, 3), 3 float32]"}},
      {reduce_list({}), reduce_list({"complex64"}), reduce_list({}, {"complex64"}), {"same element type"}},
  };
  for (const auto& [ignorant, usual, odd, words] : disagreements) {
    // The ranks that know nothing are the most, and lie between the others. The odd one comes last, since a tie,
    // while a third rank is still on its way, blames the higher.
    const Outcome outcome = run_each_failing({ignorant, usual, ignorant, usual, ignorant, odd});
    expect_failure(outcome, ErrorCode::mismatch, 5, words);
  }
}

TEST_CASE("a part that is no whole number of one rank's elements fails on all") {
  const Outcome outcome = run_each_failing({gather_rows<char>(5), gather_rows<char>(3), gather_rows<Point>(0)});
  expect_failure(outcome, ErrorCode::mismatch, std::nullopt, {"rank 0 gave allgatherv 5 bytes", "of 8 bytes"});
}

TEST_CASE("a rank that states nothing of its part can learn what the others state") {
  const auto ask = [](std::string type, std::string shape, std::size_t own_row_size) -> Body {
    return [=](Communicator& comm) {
      Bytes all;
      const auto allocate = [&](std::size_t total, const Layout& layout) {
        CHECK(layout.type == type);
        CHECK(layout.shape == shape);
        all.resize(total);
        return all.data();
      };
      comm.allgatherv(nullptr, 0, allocate, {.layout = {.row_size = own_row_size}});
      CHECK(all == Bytes(12, std::byte{7}));
    };
  };
  const auto give = [](std::size_t size, const Layout& layout) -> Body {
    return [=](Communicator& comm) { comm.allgatherv(Bytes(size, std::byte{7}), {.layout = layout}); };
  };
  const Body typed = [](Communicator& comm) { comm.allgatherv(std::array{0x07070707}); };
  const std::string record(3000, 'r');
  expect_success(run_each({ask("int32", "", 8), typed, give(8, {}), ask("int32", "", 0)}));
  expect_success(run_each({typed, ask("int32", "(1, 1)", 8), give(8, {"int32", "(1, 1)"})}));
  expect_success(run_each({give(12, {record, "(3)"}), ask(record, "(3)", 0)}));
  expect_success(run_each({ask("", "", 4), give(12, {})}));
  expect_failure(run_each_failing({ask("", "", 8), give(12, {})}), ErrorCode::mismatch, std::nullopt, {"12 bytes"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace rallypoint::detail::conformance
