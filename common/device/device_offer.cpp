#include "common/device/device_offer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string_view>

namespace rallypoint::detail {
namespace {

std::optional<Failure> find_odd_version(std::span<const DeviceOffer> offers, std::span<const WorkerId> ranks) {
  std::map<int, int> users;
  for (const DeviceOffer& offer : offers) ++users[offer.nccl_version];
  if (users.size() < 2) return {};
  const auto usual =
      std::ranges::max_element(offers, {}, [&](const DeviceOffer& offer) { return users[offer.nccl_version]; });
  const auto odd =
      std::ranges::find_if(offers, [&](const DeviceOffer& offer) { return offer.nccl_version != usual->nccl_version; });
  const WorkerId& other = ranks[usual - offers.begin()];
  return blame(ErrorCode::mismatch, ranks[odd - offers.begin()],
               fmt::format("has NCCL {}, but {} has {}; install one release everywhere, or point nccl_path at it",
                           describe_nccl_version(odd->nccl_version), describe(other),
                           describe_nccl_version(usual->nccl_version)),
               other.rank);
}

std::optional<Failure> find_shared_gpu(std::span<const DeviceOffer> offers, std::span<const WorkerId> ranks) {
  std::map<std::string_view, const WorkerId*> owners;
  for (std::size_t rank = 0; rank < offers.size(); ++rank) {
    if (offers[rank].gpu.empty()) continue;
    const auto [owner, is_first] = owners.emplace(offers[rank].gpu, &ranks[rank]);
    if (is_first) continue;
    const std::string_view rule = offers[rank].gpu.starts_with(ordered_gpu_prefix)
                                      ? "NCCL_LAUNCH_ORDER_IMPLICIT does not allow within one process"
                                      : "NCCL does not allow";
    return blame(ErrorCode::device, ranks[rank],
                 fmt::format("uses the same GPU as {}, which {}; pick the GPU by local_rank, or set "
                             "device_transport=staged on every rank",
                             describe(*owner->second), rule),
                 owner->second->rank);
  }
  return {};
}

}  // namespace

std::string describe_nccl_version(int code) {
  // NCCL gave the minor number a second digit in 2.9.
  const int major_unit = code < 10000 ? 1000 : 10000;
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

std::optional<Failure> compare_offers(std::span<const DeviceOffer> offers, std::span<const WorkerId> ranks) {
  if (std::optional<Failure> odd = find_odd_version(offers, ranks)) return odd;
  return find_shared_gpu(offers, ranks);
}

}  // namespace rallypoint::detail
