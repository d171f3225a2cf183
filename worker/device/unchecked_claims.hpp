#pragma once

#include <vector>

#include "worker/backend/backend.hpp"

namespace rallypoint::detail {

/// The NCCL calls whose types and shapes have yet to be compared with the other ranks'. A rank may know neither, and
/// then matches any other, so no running hash can stand for them.
class UncheckedClaims {
 public:
  /// `call` has its number among the device calls.
  void add(Call call) { calls_.push_back(std::move(call)); }
  /// Whether to compare now, although the user has not asked to, so that the list stays short.
  [[nodiscard]] bool is_full() const { return calls_.size() >= most_calls; }

  /// A collective, made like `bootstrap_call`. Throws `mismatch` on all ranks for the first call whose claims differ.
  void compare(Backend& backend, const Request& bootstrap_call);

 private:
  static constexpr std::size_t most_calls = 4096;

  std::vector<Call> calls_;
};

}  // namespace rallypoint::detail
