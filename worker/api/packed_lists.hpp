#pragma once

#include <optional>
#include <vector>

#include "worker/api/data_layout.hpp"

namespace rallypoint::detail {

/// The steps of an allreduce or a broadcast of several buffers. On the host they travel end to end: in an allreduce, as
/// one collective for each type among them.
class PackedList {
 public:
  /// Checks the list. `operation` has its kind, and its operator or root.
  PackedList(const std::vector<Buffer>& buffers, const CallOptions& options, Operation& operation);

  void operator()(Group& group, Operation& operation) const;

 private:
  /// Without a `type`, of all buffers, as bytes.
  void run_packed(Group& group, Operation& operation, std::optional<DataType> type) const;

  std::vector<Buffer> buffers_;
  std::optional<Cuda> cuda_;
};

}  // namespace rallypoint::detail
