#include "common/federated/loader.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "common/base/descriptor.hpp"
#include "common/base/failure.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail::federated {
namespace {

// gRPC has one log for the process, so its messages are shown once anyone has asked for that much detail.
std::atomic<bool> shows_grpc_log{false};

/// The shared library that holds this code, or the program, which has no name in the link map.
std::filesystem::path own_path() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(&shows_grpc_log, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  std::error_code ignored;
  return *object->l_name != '\0' ? object->l_name : std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::string plugin_path() {
  const char* const chosen = std::getenv("RALLYPOINT_FEDERATED_PLUGIN");  // NOLINT(concurrency-mt-unsafe)
  if (chosen != nullptr && !trim(chosen).empty()) return std::string(trim(chosen));
  const std::string file = fmt::format("librallypoint_federated-{}.so", version());
  return own_path().replace_filename(file);
}

const rpc::Plugin& load_plugin(Logger log) {
  static const ForkGuard first_use;
  if (first_use.inherited()) {
    throw Error(ErrorCode::unsupported,
                "this process was forked from one that uses federated mode, and gRPC does not survive a fork; start it "
                "as a new program (in Python's multiprocessing, by \"spawn\")");
  }
  // Never closed: gRPC's threads outlive its objects.
  void* const handle = dlopen(plugin_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto* const plugin = handle ? static_cast<const rpc::Plugin*>(dlsym(handle, rpc::plugin_symbol)) : nullptr;
  if (plugin == nullptr) {
    throw Error(
        ErrorCode::unsupported,
        fmt::format(
            "federated mode needs a plug-in, which could not be loaded: {}; install gRPC (on Debian: "
            "libgrpc++-dev libssl-dev protobuf-compiler), then build Rallypoint with `meson setup "
            "-Dfederated=enabled`, or for Python run `pip install --force-reinstall --no-cache-dir "
            "--config-settings=setup-args=-Dfederated=enabled .` in its source directory. RALLYPOINT_FEDERATED_PLUGIN "
            "names the file if it is elsewhere",
            printable(dlerror())));  // NOLINT(concurrency-mt-unsafe): glibc's is per thread.
  }
  if (log.threshold == LogLevel::debug) shows_grpc_log = true;
  plugin->set_log([](const char* text) {
    if (shows_grpc_log) Logger{LogLevel::debug}.debug(fmt::format("gRPC: {}", text));
  });
  return *plugin;
}

[[noreturn]] void raise_bad_certificate(const std::invalid_argument& error) {
  throw Error(ErrorCode::invalid_argument, printable(error.what()));
}

}  // namespace

bool has_plugin() { return access(plugin_path().c_str(), R_OK) == 0; }

std::unique_ptr<rpc::Client> dial(const std::string& address, const rpc::Options& options, Logger log) try {
  return load_plugin(log).dial(address, options);
} catch (const std::invalid_argument& error) {
  raise_bad_certificate(error);
}

std::unique_ptr<rpc::Server> serve(const rpc::ServerOptions& options, Logger log) try {
  return load_plugin(log).serve(options);
} catch (const std::invalid_argument& error) {
  raise_bad_certificate(error);
}

}  // namespace rallypoint::detail::federated
