// Stands between the library and the C library's socket calls, so that a test can pick the very step at which a worker
// dies.
#include "socket_trap.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string_view>

namespace {

std::atomic<int> fatal_call{0};
/// Until the trap is armed, it only goes further below zero.
std::atomic<long> calls_left{0};

template <typename Result, typename... Arguments>
Result count_and_call(const char* name, Arguments... arguments) {
  if (calls_left.fetch_sub(1) == 1) static_cast<void>(std::raise(SIGKILL));
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

void puppet::set_trap(int socket_call) {
  fatal_call = socket_call;
  static_cast<void>(std::signal(SIGUSR2, [](int) {
    constexpr std::string_view line = "trap armed\n";
    calls_left = fatal_call.load();
    if (write(STDOUT_FILENO, line.data(), line.size()) < 0) _exit(1);
  }));
}

extern "C" {
int trapped_connect(int socket, const void* address, unsigned size) __asm__("connect");
int trapped_accept(int socket, void* address, unsigned* size, int flags) __asm__("accept4");
ssize_t trapped_send(int socket, const void* data, size_t size, int flags) __asm__("send");
ssize_t trapped_sendmsg(int socket, const void* message, int flags) __asm__("sendmsg");

int trapped_connect(int socket, const void* address, unsigned size) {
  return count_and_call<int>("connect", socket, address, size);
}

int trapped_accept(int socket, void* address, unsigned* size, int flags) {
  return count_and_call<int>("accept4", socket, address, size, flags);
}

ssize_t trapped_send(int socket, const void* data, size_t size, int flags) {
  return count_and_call<ssize_t>("send", socket, data, size, flags);
}

ssize_t trapped_sendmsg(int socket, const void* message, int flags) {
  return count_and_call<ssize_t>("sendmsg", socket, message, flags);
}
}
