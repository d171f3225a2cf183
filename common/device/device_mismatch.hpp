#pragma once

#include <optional>
#include <span>

#include "common/protocol/diagnosis.hpp"

namespace rallypoint::detail {

/// `mismatch` if two members of a group made different device calls under one number, or if one made a device call
/// where another made a host call or left. NCCL compares nothing, and such ranks can wait in it for ever.
///
/// It reads only what ranks have done, never what they have yet to do, so the activities may be of any ages within one
/// generation. That of a rank which has left must be its last.
std::optional<Failure> find_device_mismatch(std::span<const RankSnapshot> ranks);

}  // namespace rallypoint::detail
