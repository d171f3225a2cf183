// The library tells hosts apart by the inode of the thread's network namespace. The linker's --wrap brings its `stat`
// here, so that one process can be several hosts without any privilege.
#include "tests/conformance/pretend_host.hpp"

#include <sys/stat.h>

#include <string_view>

namespace {

thread_local int pretended_host = 0;

}  // namespace

void rallypoint::detail::conformance::pretend_host(int number) { pretended_host = number; }

extern "C" {
int real_stat(const char* path, struct stat64* facts) __asm__("__real_stat64");
int wrapped_stat(const char* path, struct stat64* facts) __asm__("__wrap_stat64");

int wrapped_stat(const char* path, struct stat64* facts) {
  const int status = real_stat(path, facts);
  if (status == 0 && std::string_view(path) == "/proc/thread-self/ns/net") facts->st_ino += pretended_host;
  return status;
}
}
