#include "worker/device/nccl_library.hpp"

#include <fmt/format.h>
#include <rallypoint/error.hpp>

#include <mutex>

#include "common/base/text.hpp"
#include "common/device/device_offer.hpp"
#include "worker/device/nccl_loader.hpp"
#include "worker/device/symbols.hpp"

namespace rallypoint::detail {
namespace {

[[noreturn]] void reject_library(const OpenedNccl& opened, std::string_view reason) {
  throw Error(ErrorCode::device, fmt::format("{} {}; {}. The search tried {}", printable(opened.path), reason,
                                             how_to_install_nccl, printable(opened.tried)));
}

}  // namespace

NcclLibrary NcclLibrary::load(const std::string& nccl_path) {
  // The dynamic linker has a lock of its own, but ThreadSanitizer cannot see it.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const OpenedNccl opened = open_nccl(nccl_path);
  NcclLibrary nccl{.path = opened.path};
  SymbolBinder bind{opened.handle};

  Result (*get_version)(int*) = nullptr;
  bind(get_version, "ncclGetVersion");
  if (get_version == nullptr || get_version(&nccl.version) != success) reject_library(opened, "is not NCCL");
  if (nccl.version < oldest_version) {
    reject_library(opened, fmt::format("is NCCL {}, and {} or later is needed", describe_nccl_version(nccl.version),
                                       describe_nccl_version(oldest_version)));
  }

  bind(nccl.error_string, "ncclGetErrorString");
  bind(nccl.last_error, "ncclGetLastError");
  bind(nccl.get_unique_id, "ncclGetUniqueId");
  bind(nccl.init, "ncclCommInitRankConfig");
  bind(nccl.get_state, "ncclCommGetAsyncError");
  bind(nccl.finalize, "ncclCommFinalize");
  bind(nccl.destroy, "ncclCommDestroy");
  bind(nccl.abort, "ncclCommAbort");
  bind(nccl.group_start, "ncclGroupStart");
  bind(nccl.group_end, "ncclGroupEnd");
  bind(nccl.allreduce, "ncclAllReduce");
  bind(nccl.reduce, "ncclReduce");
  bind(nccl.reduce_scatter, "ncclReduceScatter");
  bind(nccl.broadcast, "ncclBroadcast");
  bind(nccl.allgather, "ncclAllGather");
  if (!bind.missing.empty()) reject_library(opened, "lacks " + bind.missing);
  return nccl;
}

std::string NcclLibrary::explain(Result result, std::string_view action) const {
  std::string text = fmt::format("NCCL could not {}: {} (result {})", action, error_string(result), result);
  if (const char* detail = last_error(nullptr); detail != nullptr && *detail != '\0') {
    text += ", and its last message was " + in_quotes(trim(detail));
  }
  return text;
}

NcclLibrary::UniqueId NcclLibrary::make_unique_id() const {
  UniqueId id;
  if (const Result result = get_unique_id(&id); result != success) {
    throw Error(ErrorCode::device,
                explain(result, "make a unique id") + "; check that NCCL_SOCKET_IFNAME matches an interface");
  }
  return id;
}

}  // namespace rallypoint::detail
