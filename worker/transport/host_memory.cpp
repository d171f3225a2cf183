#include "worker/transport/host_memory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include "common/base/descriptor.hpp"
#include "common/base/failure.hpp"
#include "common/base/secrets.hpp"

namespace rallypoint {
namespace {

using Nonce = std::array<char, 32>;

/// How to find the leader's memory. The nonce, which lies after the memory, proves that it is the same.
struct Invitation {
  pid_t process = 0;
  int descriptor = -1;
  Nonce nonce{};
};

Mapping map_memory(std::size_t size, int flags, int descriptor) {
  const std::scoped_lock no_fork(fork_mutex());
  void* const address = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (address == MAP_FAILED) raise_system("cannot map memory", errno);
  Mapping mapping(static_cast<std::byte*>(address), Unmap{size});
  if (madvise(address, size, MADV_DONTFORK) != 0) raise_system("cannot keep memory from child processes", errno);
  return mapping;
}

Descriptor create_memory(std::size_t size, Invitation& invitation) {
  // Writing past the limit would end the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size + sizeof(Nonce)) {
    raise({.message = fmt::format("it needs {} bytes, which is more than `ulimit -f` allows", size + sizeof(Nonce))});
  }
  Descriptor file = Descriptor::open([] { return memfd_create("rallypoint", MFD_CLOEXEC); });
  std::ranges::copy(random_id().substr(0, sizeof(Nonce)), invitation.nonce.begin());
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      pwrite(file.get(), invitation.nonce.data(), sizeof(Nonce), static_cast<off_t>(size)) < 0) {
    raise_system("cannot create it", errno);
  }
  invitation.process = getpid();
  invitation.descriptor = file.get();
  return file;
}

Descriptor open_memory(std::size_t size, const Invitation& invitation) {
  const std::string path = fmt::format("/proc/{}/fd/{}", invitation.process, invitation.descriptor);
  const Failure stranger{.message = path + " is another file here, as happens across PID namespaces"};
  // Merely opening a stranger's file, such as a device, could do harm.
  std::array<char, 64> target{};
  if (readlink(path.c_str(), target.data(), target.size() - 1) < 0) raise_system("cannot read " + path, errno);
  if (!std::string_view(target.data()).starts_with("/memfd:rallypoint")) raise(stranger);
  Descriptor file = Descriptor::open([&] { return open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK); });
  if (!file) raise_system("cannot open " + path, errno);
  Nonce found{};
  if (pread(file.get(), found.data(), sizeof(Nonce), static_cast<off_t>(size)) < 0 || found != invitation.nonce) {
    raise(stranger);
  }
  return file;
}

}  // namespace

void Unmap::operator()(std::byte* memory) const noexcept { munmap(memory, size); }

Mapping map_private_memory(std::size_t size) {
  return size == 0 ? Mapping{} : map_memory(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

Mapping share_host_memory(Team& host, bool is_leader, std::size_t size, const Logger& log) {
  Invitation invitation;
  Descriptor file;
  Mapping mapping;
  const auto try_to_map = [&](const auto& get_file) {
    try {
      file = get_file(size, invitation);
      mapping = map_memory(size, MAP_SHARED, file.get());
    } catch (const Error& error) {
      log.warning(fmt::format("no shared memory: {}; the ranks of this host use TCP, which is slower", error.what()));
    }
  };
  if (is_leader) try_to_map(create_memory);
  host.spread(bytes_of(invitation), 0);
  if (!is_leader && invitation.descriptor >= 0) try_to_map(open_memory);
  std::uint8_t all_have_it = mapping ? 1 : 0;
  host.allreduce(bytes_of(all_have_it), reduction_of(DataType::uint8, Op::min));
  return all_have_it != 0 ? std::move(mapping) : Mapping{};
}

}  // namespace rallypoint
