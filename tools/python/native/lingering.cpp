#include "lingering.hpp"

#include <nanobind/stl/string.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <string>
#include <thread>
#include <tuple>

namespace binding {
namespace {

void exit_after_hang_up(int socket, double seconds, int status, const std::string& line) {
  std::thread([=] {
    pollfd hang_up{socket, POLLRDHUP, 0};
    while (poll(&hang_up, 1, -1) < 0 && errno == EINTR) {
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    pollfd errors{STDERR_FILENO, POLLOUT, 0};
    if (poll(&errors, 1, 0) > 0) std::ignore = write(STDERR_FILENO, line.data(), line.size());
    _exit(status);
  }).detach();
}

}  // namespace

void bind_lingering(nanobind::module_& module) { module.def("exit_after_hang_up", exit_after_hang_up); }

}  // namespace binding
