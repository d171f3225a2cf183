#include "common/federated/plugin/grpc_log.hpp"

#ifdef RALLYPOINT_GRPC_LOGS_TO_ABSEIL
#include <absl/log/globals.h>
#include <absl/log/internal/globals.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#else
#include <grpc/support/log.h>
#endif

#include <atomic>
#include <cstdio>
#include <string>

namespace rallypoint::detail::rpc {
namespace {

std::atomic<void (*)(const char*)> log_destination;

#ifdef RALLYPOINT_GRPC_LOGS_TO_ABSEIL
/// Abseil has one log for the process, so the messages of its other users must go where they went before.
class AbseilSink final : public absl::LogSink {
 public:
  AbseilSink() {
    if (replaces_stderr_) {
      // Until this is set, everything goes to stderr. InitializeLog would set it too, but aborts the process when it
      // is called twice, and Python's grpcio calls it on import.
      absl::log_internal::SetInitialized();
      absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
    }
  }

  void Send(const absl::LogEntry& entry) override {
    const std::string file(entry.source_filename());
    if (file.find("src/core/") != std::string::npos || file.find("src/cpp/") != std::string::npos) {
      log_destination.load()(std::string(entry.text_message()).c_str());
    } else if (replaces_stderr_ && entry.log_severity() < absl::StderrThreshold()) {
      std::fputs(entry.text_message_with_prefix_and_newline_c_str(), stderr);
    }
  }

 private:
  const bool replaces_stderr_ = !absl::log_internal::IsInitialized();
};

// Never deleted, since gRPC's threads log until the process ends.
void hook_log() { absl::AddLogSink(new AbseilSink); }
#else
void hook_log() {
  gpr_set_log_function([](gpr_log_func_args* entry) { log_destination.load()(entry->message); });
}
#endif

}  // namespace

void divert_grpc_log(void (*log)(const char*)) {
  log_destination = log;
  [[maybe_unused]] static const bool hooked = (hook_log(), true);
}

}  // namespace rallypoint::detail::rpc
