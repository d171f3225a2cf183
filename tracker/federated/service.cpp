#include "tracker/server/service.hpp"

namespace rallypoint {

std::unique_ptr<Service> serve_federated(const TrackerConfig& /*config*/, OnVerdict /*on_verdict*/) {
  throw Error(ErrorCode::unsupported, "this build has no federated server");
}

}  // namespace rallypoint
