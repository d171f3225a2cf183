#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/base/failure.hpp"

namespace rallypoint::detail {

/// What each rank tells the others before NCCL is initialised.
struct DeviceOffer {
  /// Hex; only rank 0 fills it in.
  std::string nccl_id{};
  int nccl_version = 0;
  /// Equal only for ranks that NCCL would take to share a GPU; empty where no GPU is involved.
  std::string gpu{};

  RP_FIELDS(nccl_id, nccl_version, gpu)
};

/// Starts `DeviceOffer::gpu` where NCCL lets ranks share a GPU, but orders the launches of each process.
inline constexpr std::string_view ordered_gpu_prefix = "ordered ";

/// "2.28.9" for 22809.
std::string describe_nccl_version(int code);

/// Names the rank with the odd version, or the pair that shares a GPU. Both lists are in rank order.
std::optional<Failure> compare_offers(std::span<const DeviceOffer> offers, std::span<const WorkerId> ranks);

}  // namespace rallypoint::detail
