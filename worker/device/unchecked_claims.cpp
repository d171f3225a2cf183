#include "worker/device/unchecked_claims.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <span>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

/// Reduced by `max`, this holds the largest and the smallest of the claims that the ranks have made.
struct ClaimRange {
  explicit ClaimRange(std::uint64_t claim) : largest(claim), negated_smallest(-claim) {}
  [[nodiscard]] bool is_unanimous() const { return largest == -negated_smallest; }

  std::uint64_t largest;
  std::uint64_t negated_smallest;
};

struct ClaimRanges {
  ClaimRange type;
  ClaimRange shape;
};

}  // namespace

void UncheckedClaims::compare(Backend& backend, const Request& bootstrap_call) {
  std::vector<ClaimRanges> ranges;
  ranges.reserve(calls_.size());
  for (const Call& call : calls_) ranges.push_back({ClaimRange(call.claims.type), ClaimRange(call.claims.shape)});
  Request reduction = bootstrap_call;
  reduction.output = std::as_writable_bytes(std::span(ranges));
  reduction.call.kind = CallKind::allreduce;
  reduction.call.count = reduction.output.size() / sizeof(std::uint64_t);
  reduction.call.type = DataType::uint64;
  reduction.call.op = Op::max;
  backend.perform(reduction);

  for (std::size_t index = 0; index < calls_.size(); ++index) {
    if (ranges[index].type.is_unanimous() && ranges[index].shape.is_unanimous()) continue;
    // All ranks have found the same call. A host call with its claims fails, and shows what each of them gave.
    const Call& call = calls_[index];
    Request dispute = bootstrap_call;
    dispute.call.label = shortened(fmt::format("device call {}, {}", call.number, describe(call)), limits::label_bytes);
    dispute.call.type = call.type;
    dispute.call.claims = call.claims;
    dispute.call.layout = call.layout;
    backend.perform(dispute);
  }
  calls_.clear();
}

}  // namespace rallypoint::detail
