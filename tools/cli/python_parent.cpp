#include "python_parent.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <rallypoint/error.hpp>
#include <rallypoint/log.hpp>

#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <sstream>

#include "console.hpp"
#include "posix.hpp"

namespace rallypoint::cli {
namespace {

void end_with_parent(int socket) {
  if (fcntl(socket, F_SETFD, FD_CLOEXEC) != 0) throw_errno("cannot use --parent-socket");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  pollfd hang_up{socket, 0, 0};
  if (poll(&hang_up, 1, 0) > 0) _exit(exit_job_failed);  // It had died before we asked.
}

SettingTexts read_parents_settings(int socket) {
  std::stringstream received;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(socket, buffer.data(), buffer.size())) != 0;) {
    if (size > 0) received.write(buffer.data(), size);
    if (size < 0 && errno != EINTR) throw_errno("cannot read from --parent-socket");
  }
  SettingTexts settings;
  for (std::string name; std::getline(received, name, '\0');) std::getline(received, settings[name], '\0');
  return settings;
}

std::string_view kind_of(LogLevel level) {
  if (level == LogLevel::debug) return "debug";
  if (level == LogLevel::info) return "info";
  return level == LogLevel::warning ? "warning" : "error";
}

}  // namespace

int run_for_parent(const RunOptions& options) {
  if (!options.parent) return run(options);
  const int socket = *options.parent;
  end_with_parent(socket);
  set_log_sink([socket](LogLevel level, std::string_view text) { tell_parent(socket, kind_of(level), text); });
  const auto refuse = [socket](ErrorCode code, const std::exception& error) {
    tell_parent(socket, "report", error.what());
    tell_parent(socket, "end", to_string(code));
    return exit_job_failed;
  };
  try {
    RunOptions completed = options;
    completed.settings = read_parents_settings(socket);
    const int status = run(completed);
    tell_parent(socket, "end", "");
    return status;
  } catch (const Error& error) {
    return refuse(error.code(), error);
  } catch (const UsageError& error) {
    return refuse(ErrorCode::invalid_argument, error);
  } catch (const std::exception& error) {
    return refuse(ErrorCode::system, error);
  }
}

void tell_parent(int socket, std::string_view kind, std::string_view text) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  write_all(socket, fmt::format("{} {}\n{}", kind, text.size(), text));
}

}  // namespace rallypoint::cli
