#pragma once

#include <cstdint>
#include <vector>

#include "tests/device/stand_in/hub.hpp"

namespace stand_in {

/// One NCCL collective, on one rank.
struct Operation {
  enum class Kind { allreduce, reduce, reduce_scatter, broadcast, allgather };

  /// What must match across ranks. It has no padding, so that it can be compared as bytes.
  struct Header {
    std::size_t count = 0;
    Kind kind{};
    ncclDataType_t type{};
    ncclRedOp_t op = ncclSum;
    int root = 0;
  };

  Header header{};
  const void* input = nullptr;
  void* output = nullptr;
  int rank = 0;
  int world_size = 0;

  /// The algorithm, whose connections its first launch makes.
  [[nodiscard]] Route route() const;
  void check(int device) const;
  /// The header and this rank's input. Poisons the output, which stays so until `complete`.
  [[nodiscard]] Bytes begin() const;
  [[nodiscard]] bool matches(const std::vector<Bytes>& messages) const;
  void complete(const std::vector<Bytes>& messages) const;

 private:
  [[nodiscard]] std::size_t block_size() const;
  [[nodiscard]] std::size_t input_size() const;
  [[nodiscard]] std::size_t output_size() const;
};

}  // namespace stand_in
