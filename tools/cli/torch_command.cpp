#include "torch_command.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "console.hpp"

namespace rallypoint::cli {
namespace {

using namespace std::chrono_literals;

/// It imports neither package, and nothing from the working directory. No failure of Python itself has that status.
constexpr const char* look_for_packages =
    "import sys; del sys.path[0]; from importlib.util import find_spec; "
    "sys.exit(42 if find_spec('torch') and not find_spec('rallypoint') else 0)";
constexpr int status_with_torch_alone = 42;
/// A warning is not worth a longer delay of the job.
constexpr auto time_for_python = 3s;

bool is_python(const std::string& program) {
  constexpr std::string_view stem = "python";
  const std::string name = std::filesystem::path(program).filename();
  return name.starts_with(stem) && name.find_first_not_of("0123456789.t", stem.size()) == std::string::npos;
}

bool has_torch_alone(const std::string& python, Children& children, Events& events) try {
  const File nothing(open("/dev/null", O_RDWR | O_CLOEXEC), "cannot open /dev/null");
  const pid_t child = children.start({.command = {python, "-c", look_for_packages},
                                      .environment = environment_for_children({}),
                                      .input = nothing.get(),
                                      .output = nothing.get(),
                                      .errors = nothing.get()});
  for (const Deadline limit = after(time_for_python);; events.pause(2ms)) {
    const auto ended = children.reap();
    if (!ended.empty()) return ended.front().second.status == status_with_torch_alone;
    if (has_passed(limit)) children.signal(child, SIGKILL);
  }
} catch (const std::system_error&) {
  return false;  // The first worker will fail to start in the same way, and that is reported.
}

}  // namespace

std::vector<std::string> with_python(std::vector<std::string> command, const TorchOptions& options) {
  if (options.is_module) command.insert(command.begin(), "-m");
  if (options.no_python || (command.front() != "-m" && !command.front().ends_with(".py"))) return command;
  command.insert(command.begin(), variable("PYTHON_EXEC").value_or(variable(own_python_variable).value_or("python3")));
  return command;
}

std::optional<std::string> why_unwatched(const std::vector<std::string>& command, Children& children, Events& events) {
  constexpr std::string_view effect = "so this node's ranks are not watched, and one that hangs will not be named";
  // To PyTorch, every other value means no, even an empty one.
  const char* const autoload = std::getenv("TORCH_DEVICE_BACKEND_AUTOLOAD");
  if (autoload != nullptr && std::string_view(autoload) != "1") {
    return fmt::format("TORCH_DEVICE_BACKEND_AUTOLOAD={} keeps PyTorch from loading Rallypoint, {}; unset it",
                       printable(autoload), effect);
  }
  const std::string& program = command.front();
  if (!is_python(program) || program == variable(own_python_variable)) return {};
  if (!has_torch_alone(program, children, events)) return {};
  return fmt::format("{} has PyTorch but not the package rallypoint, {}; install it there", printable(program), effect);
}

}  // namespace rallypoint::cli
