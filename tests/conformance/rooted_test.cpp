// The collectives with a root, the all-to-alls, and the product.
#include <fmt/format.h>

#include <array>
#include <set>

#include "tests/conformance/reference.hpp"
#include "tests/conformance/stories.hpp"

namespace rallypoint::detail::conformance {
namespace {

/// Each pair of ranks has a stretch of its own in one run of random bytes.
class Blocks {
 public:
  explicit Blocks(std::size_t largest) : noise_(reference::random_bytes(largest + 8192, largest)) {}

  void append(Bytes& whole, int from, int to, std::size_t size) const {
    const std::size_t end = whole.size();
    whole.resize(end + size);
    if (size != 0) std::memcpy(&whole[end], &noise_[(from * 101) + (to * 3)], size);
  }

 private:
  Bytes noise_;
};

/// What one rank has for each of the others, and what they have for it. With `is_uneven`, some blocks are empty.
struct Exchange {
  Exchange(const Communicator& comm, const Blocks& blocks, std::size_t typical, bool is_uneven, int root) {
    const auto size = [&](int from, int to) { return is_uneven ? typical * ((from + (2 * to) + 1) % 3) : typical; };
    const int rank = comm.rank();
    for (const int other : all_ranks(comm)) {
      blocks.append(outgoing, rank, other, outgoing_sizes.emplace_back(size(rank, other)));
      blocks.append(incoming, other, rank, incoming_sizes.emplace_back(size(other, rank)));
    }
    blocks.append(to_root, rank, root, size(rank, root));
    blocks.append(from_root, root, rank, size(root, rank));
  }

  Bytes outgoing, incoming, to_root, from_root;
  Sizes outgoing_sizes, incoming_sizes;
};

void check_even_moves(Communicator& comm, const Blocks& blocks, std::size_t size, int root) {
  const Exchange data(comm, blocks, size, false, root);
  CHECK(same_bytes(comm.gather(data.to_root, root), comm.rank() == root ? data.incoming : Bytes{}));
  Bytes block(size);
  comm.scatter(comm.rank() == root ? data.outgoing : Bytes{}, block, root);
  CHECK(same_bytes(block, data.from_root));
  Bytes all(data.incoming.size());
  comm.alltoall(data.outgoing, all);
  CHECK(same_bytes(all, data.incoming));
}

void check_uneven_moves(Communicator& comm, const Blocks& blocks, std::size_t typical, int root) {
  const Exchange data(comm, blocks, typical, true, root);
  const bool is_root = comm.rank() == root;
  const Gathered<std::byte> gathered = comm.gatherv(data.to_root, root);
  CHECK(same_bytes(gathered.data, is_root ? data.incoming : Bytes{}));
  CHECK((gathered.sizes == (is_root ? data.incoming_sizes : Sizes{})));

  // Ranks that know their sizes mix with those that do not.
  const bool knows = comm.rank() % 2 == 0;
  const Sizes counts = is_root ? data.outgoing_sizes : Sizes{};
  Bytes block(data.from_root.size());
  if (knows) comm.scatterv(data.outgoing, counts, block, root);
  CHECK(same_bytes(knows ? block : comm.scatterv(data.outgoing, counts, root), data.from_root));

  Gathered<std::byte> all{Bytes(data.incoming.size()), data.incoming_sizes};
  if (knows) comm.alltoallv(data.outgoing, data.outgoing_sizes, all.data, all.sizes);
  if (!knows) all = comm.alltoallv(data.outgoing, data.outgoing_sizes);
  CHECK(same_bytes(all.data, data.incoming));
  CHECK((all.sizes == data.incoming_sizes));
}

void check_moves(int world_size, const std::set<std::size_t>& sizes) {
  const Blocks blocks(*sizes.rbegin());
  expect_success(run_job(world_size, [&](Communicator& comm) {
    for (int turn = 0; const std::size_t size : sizes) {
      const int root = turn++ % world_size;
      INFO(fmt::format("blocks of {} bytes, root {}, on rank {} of {}", size, root, comm.rank(), world_size));
      check_even_moves(comm, blocks, size, root);
      check_uneven_moves(comm, blocks, size / 2, root);
    }
  }));
}

TEST_CASE("gathers, scatters and all-to-alls work at every world size" * unless_federated()) {
  for (const int world_size : worlds({1, 2, 3, 4, 5, 7, 8, 9, 17})) check_moves(world_size, {0, 1, 2, 7, 64, 1001});
}

// Every limit in the choice of a method is a power of two, for one block or for all.
TEST_CASE("they are right on both sides of every size at which the method changes" * unless_federated()) {
  for (const int world_size : worlds({2, 3, 4})) {
    std::set<std::size_t> sizes;
    for (std::size_t limit = 256; limit <= (world_size == 2 ? 2 << 20 : 512 << 10); limit *= 2) {
      sizes.insert({limit, limit + 2, limit / world_size, (limit / world_size) + 2});
    }
    check_moves(world_size, sizes);
  }
}

void check_reduce(Communicator& comm, const std::vector<Bytes>& inputs, const Bytes& expected, std::size_t count,
                  DataType type, Op op, int root) {
  Bytes values = inputs[comm.rank()];
  comm.reduce(values.data(), count, type, op, root);
  CHECK_MESSAGE(
      same_bytes(values, comm.rank() == root ? expected : inputs[comm.rank()]),
      fmt::format("{} {}, {}, root {}, on rank {}", count, to_string(type), to_string(op), root, comm.rank()));
}

TEST_CASE("reduce gives the root what a serial reduction does, and leaves the others' data alone") {
  for (const int world_size : worlds({2, 5})) {
    std::vector<std::function<void(Communicator&)>> checks;
    const auto add = [&](std::size_t count, DataType type, Op op) {
      std::vector<Bytes> inputs(world_size);
      for (int rank = 0; rank < world_size; ++rank) inputs[rank] = reference::exact_elements(type, count, rank);
      const int root = static_cast<int>(checks.size()) % world_size;
      checks.emplace_back([=, expected = reference::reduce(inputs, type, op)](Communicator& comm) {
        check_reduce(comm, inputs, expected, count, type, op, root);
      });
    };
    for (const auto& [type, op] : reference::reductions()) add(37, type, op);
    for (std::size_t count = 512; count <= (256 << 10); count *= 2) {
      for (const std::size_t more : {0, 1}) add(count + more, DataType::uint64, Op::sum);
    }
    add(0, DataType::float32, Op::mean);
    add(70'001, DataType::float16, Op::mean);
    expect_success(run_job(world_size, [&](Communicator& comm) {
      for (const auto& check : checks) check(comm);
    }));
  }
}

TEST_CASE("a product multiplies floats of every width, and wraps integers") {
  succeeds(3, [](Communicator& comm) {
    const bool is_alone = comm.world_size() == 1;
    const long double mine = comm.rank() + 2;
    for (const DataType type :
         {DataType::float16, DataType::bfloat16, DataType::float32, DataType::float64, DataType::long_double}) {
      Bytes values = reference::floats(type, {mine, -0.5, 0});
      comm.allreduce(values.data(), 3, type, Op::product);
      CHECK(reference::float_at(values, type, 0) == (is_alone ? 2 : 24));
      CHECK(reference::float_at(values, type, 1) == (is_alone ? -0.5 : -0.125));
      CHECK(reference::float_at(values, type, 2) == 0);
    }
    std::vector<std::int8_t> small(1000, -7);
    comm.allreduce(small, Op::product);
    CHECK(small.back() == (is_alone ? -7 : -343 + 256));
    std::vector<std::uint16_t> wide(1000, 65535);
    comm.reduce(wide, Op::product);
    CHECK(wide.back() == 65535);
  });
}

TEST_CASE("federated mode refuses by name what it cannot do, and goes on" * doctest::skip(!backend_is("federated"))) {
  succeeds(2, [](Communicator& comm) {
    const Ints pair(2);
    Ints one(1);
    CHECK_ERROR(comm.split(0), "unsupported", "split", "federated");
    CHECK_ERROR(comm.subgroup({0, 1}), "unsupported", "subgroup", "federated");
    CHECK_ERROR(comm.send(pair, 0), "unsupported", "send", "federated");
    CHECK_ERROR(comm.recv(one, 0), "unsupported", "recv", "federated");
    CHECK_ERROR(comm.recv_bytes(any_source), "unsupported", "recv");
    CHECK_ERROR(comm.sendrecv(pair, 0, one, 1), "unsupported", "send");
    CHECK_ERROR(comm.gather(pair), "unsupported", "gather");
    CHECK_ERROR(comm.gatherv(pair), "unsupported", "gatherv");
    CHECK_ERROR(comm.scatter(pair, one), "unsupported", "scatter");
    CHECK_ERROR(comm.scatterv(pair, {1, 1}), "unsupported", "scatterv");
    CHECK_ERROR(comm.alltoall(pair, Ints(2)), "unsupported", "alltoall");
    CHECK_ERROR(comm.alltoallv(pair, {1, 1}), "unsupported", "alltoallv");
    CHECK_ERROR(comm.async().scatter(pair, one), "unsupported", "scatter");
    CHECK(sum_over(comm, 1) == 2);
  });
}

struct Disagreement {
  Body usual;
  Body odd;
  std::vector<std::string> words;
};

template <class T>
Body gathering(std::size_t count, int root, std::string_view shape = {}) {
  return [=](Communicator& comm) { comm.gather(std::vector<T>(count), root, {.layout = {.shape = shape}}); };
}

template <class T>
Body scattering(std::size_t count, int root) {
  return [=](Communicator& comm) { comm.scatter(std::vector<T>(4 * count), std::vector<T>(count), root); };
}

template <class T>
Body exchanging(std::size_t count) {
  return [=](Communicator& comm) { comm.alltoall(std::vector<T>(4 * count), std::vector<T>(4 * count)); };
}

template <class T>
Body exchanging_unevenly(std::size_t count, std::string_view shape = {}) {
  return [=](Communicator& comm) {
    comm.alltoallv(std::vector<T>(4 * count), Sizes(4, count), {.layout = {.shape = shape}});
  };
}

Body reducing(Op op, int root) {
  return [=](Communicator& comm) { comm.reduce(Ints(8), op, root); };
}

Body failing(const Body& call) {
  return [=](Communicator& comm) {
    call(comm);
    FAIL_CHECK("the call succeeded on rank ", comm.rank());
  };
}

TEST_SUITE_BEGIN("several ranks");

TEST_CASE("a rooted call or an all-to-all that differs on one rank succeeds on none" * unless_federated()) {
  const Body allreduce = [](Communicator& comm) { comm.allreduce(Ints(8)); };
  const Body gather_ints = [](Communicator& comm) { comm.gatherv(Ints(comm.rank())); };
  const Body gather_floats = [](Communicator& comm) { comm.gatherv(std::vector<float>(2)); };
  const Body scatter_ints = [](Communicator& comm) { comm.scatterv(Ints(4), Sizes(4, 1)); };
  const Body scatter_floats = [](Communicator& comm) { comm.scatterv(std::vector<float>(), {}); };
  const std::vector<Disagreement> disagreements{
      {reducing(Op::sum, 0), reducing(Op::sum, 1), {"root 0", "root 1"}},
      {reducing(Op::sum, 0), reducing(Op::product, 0), {"sum", "product"}},
      {reducing(Op::sum, 0), allreduce, {" reduce(", "allreduce("}},
      {gathering<char>(8, 0), gathering<char>(8, 2), {"root 0", "root 2"}},
      {gathering<char>(8, 0), gathering<char>(1 << 16, 0), {"8 bytes", "65536 bytes"}},
      {gathering<int>(6, 1), gathering<float>(6, 1), {"int32", "float32"}},
      {gathering<int>(6, 1, "(2, 3)"), gathering<int>(6, 1, "(3, 2)"), {"(2, 3)", "(3, 2)"}},
      {gather_ints, gather_floats, {"int32", "float32"}},
      {scattering<char>(8, 0), scattering<char>(0, 0), {"8 bytes", "0 bytes"}},
      {scattering<int>(8, 3), scattering<float>(8, 3), {"int32", "float32"}},
      {scattering<char>(8, 0), gathering<char>(8, 0), {"scatter", "gather"}},
      {scatter_ints, scatter_floats, {"int32", "float32"}},
      {exchanging<char>(8), exchanging<char>(1 << 16), {"8 bytes", "65536 bytes"}},
      {exchanging<char>(1 << 16), exchanging<char>(8), {"8 bytes", "65536 bytes"}},
      {exchanging<int>(1 << 14), exchanging<float>(1 << 14), {"int32", "float32"}},
      {exchanging<int>(2), exchanging_unevenly<int>(2), {"alltoall(", "alltoallv"}},
      {exchanging_unevenly<int>(2), exchanging_unevenly<float>(2), {"int32", "float32"}},
      {exchanging_unevenly<int>(6, "(2)"), exchanging_unevenly<int>(6, "(3)"), {"(2", "(3"}},
  };
  for (const Disagreement& calls : disagreements) {
    const Body usual = failing(calls.usual);
    expect_failure(run_ranks({usual, usual, failing(calls.odd), usual}), ErrorCode::mismatch, 2, calls.words);
  }
}

TEST_CASE("a rank that expects other sizes than it is sent fails the job" * unless_federated()) {
  for (const std::size_t count : {3, 100'000}) {
    const std::vector<std::string> words{std::to_string(4 * count), std::to_string(4 * (count + 1))};
    const auto scatter = [=](std::size_t expected) -> Body {
      return [=](Communicator& comm) {
        comm.scatterv(Ints(3 * count), Sizes(3, count), Ints(expected), 0);
        CHECK(expected == count);
        comm.barrier();
      };
    };
    expect_failure(run_ranks({scatter(count), scatter(count + 1), scatter(count)}), ErrorCode::mismatch, {}, words);

    // The total is right, so only a check of each block can tell.
    const auto exchange = [=](const Sizes& expected) -> Body {
      return [=](Communicator& comm) {
        comm.alltoallv(Ints(3 * count), Sizes(3, count), Ints(3 * count), expected);
        CHECK(expected[0] == count);
        comm.barrier();
      };
    };
    const Body right = exchange(Sizes(3, count));
    expect_failure(run_ranks({right, exchange({count + 1, count, count - 1}), right}), ErrorCode::mismatch, {}, words);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace rallypoint::detail::conformance
