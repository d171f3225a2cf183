#pragma once

#include <rallypoint/arguments.hpp>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/base/time.hpp"
#include "common/protocol/call.hpp"

namespace rallypoint::detail {

/// A layout that owns its text.
struct StatedLayout {
  std::string type{};
  std::string shape{};
};

/// One host collective, with arguments that have been checked.
///
///   allreduce, broadcast   in place on `output`, or on each buffer of `list`; see list_packer.hpp
///   allgather              `input`, which may be this rank's part of `output`, to `output`
///   allgatherv             `input` to what `allocate` returns; see allgatherv_sizes.hpp
///   reduce_scatter         `input` to `output`; `counts` is empty for equal blocks. If they overlap, `output` is
///                          this rank's block, or the first of equal blocks
///   reduce                 `input` to `output`, which is `input` on the root and empty elsewhere
///   gather, scatter,       `input` to `output`, in blocks of `call.count`; empty where a rank has none
///     alltoall
///   their v forms          `input` to what `allocate` returns; unless it is a gather, `counts[r]` bytes go to rank r
///   split                  an allgather
///   allreducev             in place on `value`, by `merge`
///   the other kinds        a barrier
struct Operation {
  /// The group sets its id and the number.
  Call call{};
  Duration timeout = forever;
  std::span<const std::byte> input{};
  std::span<std::byte> output{};
  std::span<const std::span<std::byte>> list{};
  std::span<const std::size_t> counts{};
  const std::function<void*(std::size_t)>* allocate = nullptr;
  std::vector<std::size_t>* sizes = nullptr;
  /// What this rank states in a v call, and where to put what the others state if it asks for that.
  const Layout* layout = nullptr;
  StatedLayout* others_layout = nullptr;
  Bytes* value = nullptr;
  const Merge* merge = nullptr;
  /// A pooled thread does not, since its CPU is the program's.
  bool may_spin = true;
};

}  // namespace rallypoint::detail
