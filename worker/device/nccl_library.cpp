#include "worker/device/nccl_library.hpp"

#include <fmt/format.h>
#include <link.h>
#include <rallypoint/error.hpp>

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "common/base/text.hpp"
#include "common/device/device_offer.hpp"
#include "worker/device/nccl_option.hpp"
#include "worker/device/symbols.hpp"

extern "C" int ncclGetVersion(int* version);

namespace rallypoint::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view nccl_option = RALLYPOINT_NCCL;
constexpr const char* nccl_soname = "libnccl.so.2";
constexpr std::string_view how_to_install_nccl =
    "run `pip install nvidia-nccl-cu13` (or -cu12, to match the driver), point nccl_path at libnccl.so.2, or set "
    "device_transport=staged on every rank";

struct OpenedNccl {
  void* handle = nullptr;
  std::string path{};
  /// The places looked in, up to the one that had it.
  std::string tried{};
};

OpenedNccl with_path(void* handle, std::string tried) {
  link_map* map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return {handle, map->l_name, std::move(tried)};
}

fs::path file_holding(void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_fname : "";
}

std::string variable_or_empty(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

void add_packages_under(const fs::path& prefix, std::vector<fs::path>& directories) {
  if (!prefix.is_absolute()) return;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(prefix / "lib", missing)) {
    if (!entry.path().filename().string().starts_with("python3")) continue;
    directories.push_back(entry.path() / "site-packages");
    directories.push_back(entry.path() / "dist-packages");
  }
}

/// Where Python packages may be, nearest first. There may be no interpreter in this process to ask.
std::vector<fs::path> python_package_directories() {
  std::vector<fs::path> directories;
  for (fs::path above = file_holding(reinterpret_cast<void*>(&nccl_mode)); above.has_relative_path();
       above = above.parent_path()) {
    if (above.string().ends_with("-packages")) directories.push_back(above);
  }
  std::istringstream python_path(variable_or_empty("PYTHONPATH"));
  for (std::string entry; std::getline(python_path, entry, ':');) {
    if (!entry.empty()) directories.emplace_back(entry);
  }
  add_packages_under(variable_or_empty("VIRTUAL_ENV"), directories);
  add_packages_under(variable_or_empty("CONDA_PREFIX"), directories);
  add_packages_under(fs::path(variable_or_empty("HOME")) / ".local", directories);
  add_packages_under("/usr/local", directories);
  return directories;
}

[[noreturn]] void report_missing(std::string_view tried) {
  throw Error(ErrorCode::device, fmt::format("cannot load NCCL: tried {}; {}", printable(tried), how_to_install_nccl));
}

/// NCCL calls its own exports through the dynamic linker, so a second copy can end up calling into this one.
void* copy_already_loaded() {
  void* const exported = dlsym(RTLD_DEFAULT, "ncclGetVersion");
  void* const handle = exported != nullptr ? open_library(file_holding(exported), RTLD_NOLOAD) : nullptr;
  return handle != nullptr ? handle : open_library(nccl_soname, RTLD_NOLOAD);
}

OpenedNccl open_named(fs::path path) {
  if (std::error_code missing; fs::is_directory(path, missing)) path /= nccl_soname;
  if (void* loaded = copy_already_loaded(); loaded != nullptr && loaded != open_library(path, RTLD_NOLOAD)) {
    throw Error(ErrorCode::device,
                fmt::format("nccl_path names {}, but this process has already loaded {}, and two copies of NCCL would "
                            "call into each other; leave nccl_path unset, or make both name one file",
                            printable(path.string()), printable(with_path(loaded, "").path)));
  }
  void* handle = open_library(path);
  if (handle == nullptr) report_missing(fmt::format("nccl_path ({})", loader_error()));
  return with_path(handle, "nccl_path");
}

OpenedNccl search() {
  if (void* handle = copy_already_loaded()) return with_path(handle, "a copy already loaded");
  std::string places;
  const auto tried = [&] {
    return fmt::format("a copy already loaded, PyPI's nvidia-nccl package ({})",
                       places.empty() ? "no Python packages found" : places);
  };
  for (const fs::path& directory : python_package_directories()) {
    std::error_code missing;
    if (!fs::is_directory(directory, missing)) continue;
    void* handle = nullptr;
    std::string outcome = directory;
    if (const fs::path file = directory / "nvidia/nccl/lib" / nccl_soname; fs::exists(file, missing)) {
      handle = open_library(file);
      if (handle == nullptr) outcome = loader_error();
    }
    places += (places.empty() ? "" : ", ") + outcome;
    if (handle != nullptr) return with_path(handle, tried());
  }
  if (void* handle = open_library(nccl_soname)) return with_path(handle, tried() + " and the system");
  report_missing(fmt::format("{} and the system ({})", tried(), loader_error()));
}

/// Opens `nccl_path`, unless that would be the process's second copy. If it is empty: a copy already loaded,
/// then PyPI's package, then the system's.
OpenedNccl open_nccl(const std::string& nccl_path) {
  if constexpr (nccl_option == "disabled") {
    throw Error(ErrorCode::unsupported,
                "this build has no NCCL; rebuild with -Dnccl=dlopen, or set device_transport=staged on every rank");
  }
  if (!nccl_path.empty()) return open_named(nccl_path);
  if constexpr (nccl_option == "link") {
    // Without a reference to it, the linker would drop the library.
    int version = 0;
    ncclGetVersion(&version);
  }
  return search();
}

[[noreturn]] void reject_library(const OpenedNccl& opened, std::string_view reason) {
  throw Error(ErrorCode::device, fmt::format("{} {}; {}. The search tried {}", printable(opened.path), reason,
                                             how_to_install_nccl, printable(opened.tried)));
}

}  // namespace

std::string_view nccl_mode() { return nccl_option; }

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
