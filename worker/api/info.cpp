#include <nlohmann/json.hpp>
#include <rallypoint/worker.hpp>

#include <array>

#include "common/device/device_offer.hpp"
#include "common/federated/loader.hpp"
#include "common/net/interfaces.hpp"
#include "worker/device/cuda_driver.hpp"
#include "worker/device/nccl_library.hpp"
#include "worker/settings/worker_config.hpp"

namespace rallypoint {

using namespace detail;

namespace {

/// Loads NCCL, from `nccl_path` unless that is empty, and the CUDA driver. Each problem is empty, or says why the
/// fields before it are.
nlohmann::ordered_json device_support(const std::string& nccl_path) {
  nlohmann::ordered_json support{
      {"mode", std::string(nccl_mode())},        {"path", ""},        {"version", ""}, {"problem", ""},
      {"gpus", nlohmann::ordered_json::array()}, {"cuda_problem", ""}};
  try {
    const NcclLibrary nccl = NcclLibrary::load(nccl_path);
    support["path"] = nccl.path;
    support["version"] = describe_nccl_version(nccl.version);
  } catch (const Error& error) {
    support["problem"] = error.what();
  }
  try {
    const CudaDriver& cuda = cuda_driver();
    for (int ordinal = 0; ordinal < cuda.count_devices(); ++ordinal) {
      int device = 0;
      std::array<char, 256> name{};
      cuda.check(cuda.device(&device, ordinal), "find a GPU");
      cuda.check(cuda.device_name(name.data(), name.size() - 1, device), "name a GPU");
      support["gpus"].push_back(std::string(name.data()));
    }
  } catch (const Error& error) {
    support["cuda_problem"] = error.what();
  }
  return support;
}

}  // namespace

std::string info(const WorkerSettings& settings) {
  using Json = nlohmann::ordered_json;
  // Only this setting is completed: a broken environment is just when people ask for information.
  WorkerSettings completed = settings;
  Setting(worker_table(completed).of(&completed.nccl_path)).complete();
  const Json nccl = device_support(completed.nccl_path.value_or(""));

  Json features = {"tcp", "shared_memory", "in_memory", "xgboost", "recovery"};
  if (nccl_mode() != "disabled") features.push_back("nccl");
  if (federated::has_plugin()) features.push_back("federated");
  Json interfaces = Json::array();
  for (const Interface& interface : list_interfaces()) {
    interfaces.push_back({{"name", interface.name}, {"address", interface.address}});
  }
  return Json{{"version", version()}, {"features", features}, {"interfaces", interfaces}, {"nccl", nccl}}.dump(
      -1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rallypoint
