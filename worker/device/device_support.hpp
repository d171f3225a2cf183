#pragma once

#include <string>
#include <vector>

namespace rallypoint::detail {

/// What this machine offers. Each `problem` is empty, or says why the fields before it are.
struct DeviceSupport {
  /// The build option: "dlopen", "link" or "disabled".
  std::string nccl_mode{};
  std::string nccl_path{};
  /// Such as "2.28.9".
  std::string nccl_version{};
  std::string nccl_problem{};
  /// The name of each GPU, by ordinal.
  std::vector<std::string> gpus{};
  std::string cuda_problem{};
};

/// Loads NCCL, from `nccl_path` unless that is empty, and the CUDA driver.
DeviceSupport find_device_support(const std::string& nccl_path);

}  // namespace rallypoint::detail
