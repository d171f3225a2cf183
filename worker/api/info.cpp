#include <nlohmann/json.hpp>
#include <rallypoint/worker.hpp>

#include "common/federated/loader.hpp"
#include "common/net/interfaces.hpp"
#include "worker/device/device_support.hpp"
#include "worker/settings/worker_table.hpp"

namespace rallypoint {

using namespace detail;

std::string info(const WorkerSettings& settings) {
  using Json = nlohmann::ordered_json;
  // Only this setting is completed: a broken environment is just when people ask for information.
  WorkerSettings completed = settings;
  Setting(worker_table(completed).of(&completed.nccl_path)).complete();
  const DeviceSupport devices = find_device_support(completed.nccl_path.value_or(""));

  Json features = {"tcp", "shared_memory", "in_memory", "xgboost", "recovery"};
  if (devices.nccl_mode != "disabled") features.push_back("nccl");
  if (federated::has_plugin()) features.push_back("federated");
  Json interfaces = Json::array();
  for (const Interface& interface : list_interfaces()) {
    interfaces.push_back({{"name", interface.name}, {"address", interface.address}});
  }
  const Json nccl{
      {"mode", devices.nccl_mode},       {"path", devices.nccl_path}, {"version", devices.nccl_version},
      {"problem", devices.nccl_problem}, {"gpus", devices.gpus},      {"cuda_problem", devices.cuda_problem}};
  return Json{{"version", version()}, {"features", features}, {"interfaces", interfaces}, {"nccl", nccl}}.dump(
      -1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rallypoint
