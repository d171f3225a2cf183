#include "worker/device/device_support.hpp"

#include <rallypoint/error.hpp>

#include <array>

#include "common/device/device_offer.hpp"
#include "worker/device/cuda_driver.hpp"
#include "worker/device/nccl_library.hpp"
#include "worker/device/nccl_loader.hpp"

namespace rallypoint::detail {

DeviceSupport find_device_support(const std::string& nccl_path) {
  DeviceSupport support{.nccl_mode = std::string(nccl_mode())};
  try {
    const NcclLibrary nccl = NcclLibrary::load(nccl_path);
    support.nccl_path = nccl.path;
    support.nccl_version = describe_nccl_version(nccl.version);
  } catch (const Error& error) {
    support.nccl_problem = error.what();
  }
  try {
    const CudaDriver& cuda = cuda_driver();
    for (int ordinal = 0; ordinal < cuda.count_devices(); ++ordinal) {
      int device = 0;
      std::array<char, 256> name{};
      cuda.check(cuda.device(&device, ordinal), "find a GPU");
      cuda.check(cuda.device_name(name.data(), name.size() - 1, device), "name a GPU");
      support.gpus.emplace_back(name.data());
    }
  } catch (const Error& error) {
    support.cuda_problem = error.what();
  }
  return support;
}

}  // namespace rallypoint::detail
