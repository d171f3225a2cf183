#pragma once

#include <string>
#include <string_view>

/// All that depends on the build option `nccl`.
namespace rallypoint::detail {

inline constexpr std::string_view how_to_install_nccl =
    "run `pip install nvidia-nccl-cu13` (or -cu12, to match the driver), point nccl_path at libnccl.so.2, or set "
    "device_transport=staged on every rank";

struct OpenedNccl {
  void* handle = nullptr;
  std::string path{};
  /// The places looked in, up to the one that had it.
  std::string tried{};
};

/// "dlopen", "link" or "disabled".
std::string_view nccl_mode();

/// Opens `nccl_path`, unless that would be the process's second copy. If it is empty: a copy already loaded,
/// then PyPI's package, then the system's.
OpenedNccl open_nccl(const std::string& nccl_path);

}  // namespace rallypoint::detail
