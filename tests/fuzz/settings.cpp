// The input is JSON settings for a worker and for a tracker; it is also read as an environment, of NAME=value lines.
#include <rallypoint/error.hpp>

#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "common/base/text.hpp"
#include "fuzz.hpp"
#include "tracker/settings/tracker_config.hpp"
#include "worker/settings/worker_config.hpp"

namespace {

using rallypoint::TrackerSettings;
using rallypoint::WorkerSettings;

/// Any other exception escapes, and is a crash.
template <typename Read>
void accept_or_explain(const Read& read) {
  try {
    read();
  } catch (const rallypoint::Error& error) {
    using enum rallypoint::ErrorCode;
    fuzz::require(error.code() == invalid_argument || error.code() == unsupported, "bad settings are the caller's");
    fuzz::require(rallypoint::printable(error.what()) == error.what(), "the message is safe on a terminal");
  }
}

// In both, token_file is dropped: the fuzzer must not choose a file to open.
void read_worker(WorkerSettings settings) {
  settings.token_file.reset();
  const rallypoint::detail::WorkerConfig config = rallypoint::detail::resolve(settings);
  fuzz::require(config.timeout.count() > 0 && config.join_timeout.count() > 0, "limits are positive");
  fuzz::require(config.ports.first <= config.ports.last && config.ports.last <= 65535, "ports form a range");
}

void read_tracker(TrackerSettings settings) {
  settings.token_file.reset();
  const rallypoint::detail::TrackerConfig config = rallypoint::detail::resolve(settings);
  fuzz::require(config.min_workers >= 1 && config.min_workers <= config.workers, "min_workers is within the job");
  fuzz::require(config.port >= 0 && config.port <= 65535, "the port is a port");
  fuzz::require(config.heartbeat_timeout.count() > 0, "limits are positive");
}

void read_as_environment(std::string lines) {
  if (lines.find("_FILE=") != std::string::npos) return;
  std::ranges::replace(lines, '\n', '\0');
  std::vector<char*> variables;
  for (std::size_t start = 0; start < lines.size(); start += std::string_view(&lines[start]).size() + 1) {
    variables.push_back(&lines[start]);
  }
  variables.push_back(nullptr);
  char** const outer = std::exchange(environ, variables.data());
  accept_or_explain([] { read_worker({}); });
  environ = outer;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text = fuzz::as_text(data, size);
  accept_or_explain([&] { read_worker(WorkerSettings::from_json(text)); });
  accept_or_explain([&] { read_tracker(TrackerSettings::from_json(text)); });
  read_as_environment(std::string(text));
  return 0;
}
