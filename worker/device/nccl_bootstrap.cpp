#include "worker/device/nccl_bootstrap.hpp"

#include <fmt/format.h>
#include <sodium/utils.h>
#include <sys/utsname.h>

#include <cstdint>
#include <cstdlib>
#include <random>
#include <vector>

#include "common/base/secrets.hpp"
#include "common/base/text.hpp"
#include "common/protocol/json_fields.hpp"

namespace rallypoint::detail {
namespace {

constexpr int first_version_to_share_gpus = 23003;

std::string_view nccl_variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? trim(value) : "";
}

struct RankOffer {
  WorkerId who{};
  DeviceOffer offer{};

  RP_FIELDS(who, offer)
};

/// Does the tracker's part on every rank, where there is no tracker.
std::string exchange_offers(Group& group, const DeviceOffer& own, const Operation& bootstrap_call) {
  const std::string mine = json_fields::write(RankOffer{group.worker().backend().membership().who(), own})
                               .dump(-1, ' ', false, json_fields::Json::error_handler_t::replace);
  std::string all;
  std::vector<std::size_t> sizes;
  const std::function<void*(std::size_t)> allocate = [&](std::size_t total) { return all.assign(total, '\0').data(); };
  Operation gather = bootstrap_call;
  gather.call.kind = CallKind::allgatherv;
  gather.input = std::as_bytes(std::span(mine));
  gather.allocate = &allocate;
  gather.sizes = &sizes;
  group.perform(gather);

  std::vector<DeviceOffer> offers;
  std::vector<WorkerId> ranks;
  for (std::size_t offset = 0; const std::size_t size : sizes) {
    RankOffer theirs;
    json_fields::read(json_fields::Json::parse(all.substr(offset, size)), theirs);
    ranks.push_back(std::move(theirs.who));
    offers.push_back(std::move(theirs.offer));
    offset += size;
  }
  if (const std::optional<Failure> conflict = compare_offers(offers, ranks))
    raise(group.worker().backend().fail(*conflict));
  return offers.front().nccl_id;
}

NcclLibrary::UniqueId parse_unique_id(std::string_view hex) {
  NcclLibrary::UniqueId id;
  std::size_t size = 0;
  if (sodium_hex2bin(reinterpret_cast<unsigned char*>(id.bytes.data()), id.bytes.size(), hex.data(), hex.size(),
                     nullptr, &size, nullptr) != 0 ||
      size != id.bytes.size()) {
    throw Error(ErrorCode::device, "the NCCL id from rank 0 is malformed; run one release on all ranks");
  }
  return id;
}

}  // namespace

bool nccl_orders_launches() {
  const std::string_view value = nccl_variable("NCCL_LAUNCH_ORDER_IMPLICIT");
  return !value.empty() && value != "0";
}

std::string gpu_identity(const NcclLibrary& nccl, const Gpu& gpu) {
  if (nccl.version >= first_version_to_share_gpus && nccl_variable("NCCL_MULTI_RANK_GPU_ENABLE") == "1") {
    if (!nccl_orders_launches()) return {};
    // Each rank's launch would wait for its turn behind the other's, which waits for it.
    static const std::uint64_t process = std::uint64_t{std::random_device()()} << 32U | std::random_device()();
    return fmt::format("{}{} in process {:x}", ordered_gpu_prefix, gpu.uuid(), process);
  }
  utsname system{};
  uname(&system);
  const std::string_view host = nccl_variable("NCCL_HOSTID");
  return fmt::format("{} on {}", gpu.uuid(), printable(host.empty() ? system.nodename : host));
}

void check_nccl_environment(const Logger& log) {
  if (nccl_variable("NCCL_COMM_BLOCKING") == "1") {
    throw Error(ErrorCode::device, "NCCL_COMM_BLOCKING=1 would make a stalled NCCL call impossible to abort; unset it");
  }
  if (!nccl_variable("NCCL_COMM_ID").empty()) {
    log.warning("NCCL_COMM_ID makes all NCCL ids the same, so NCCL cannot tell a stale rank from a live one; unset it");
  }
}

NcclLibrary::UniqueId share_unique_id(Group& group, const NcclLibrary& nccl, const std::string& gpu,
                                      const Operation& bootstrap_call) {
  DeviceOffer offer{.nccl_version = nccl.version, .gpu = gpu};
  if (group.rank() == 0) offer.nccl_id = to_hex(nccl.make_unique_id().bytes);
  Operation relay = bootstrap_call;
  const std::optional<std::string> relayed = group.relay_nccl_id(relay, offer);
  return parse_unique_id(relayed ? *relayed : exchange_offers(group, offer, bootstrap_call));
}

}  // namespace rallypoint::detail
