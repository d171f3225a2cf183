#include "worker/transport/shm/host_memory.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include "common/base/descriptor.hpp"
#include "common/base/failure.hpp"
#include "worker/transport/shm/fd_passing.hpp"

namespace rallypoint::detail {
namespace {

/// A round serves as many ranks as the kernel lets wait at a socket, which is 128 before Linux 5.4.
constexpr int most_sharing_rounds = 32;

Mapping map_memory(std::size_t size, int flags, int descriptor) {
  const std::scoped_lock no_fork(fork_mutex());
  void* const address = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (address == MAP_FAILED) raise_system("cannot map memory", errno);
  Mapping mapping(static_cast<std::byte*>(address), Unmap{size});
  if (madvise(address, size, MADV_DONTFORK) != 0) raise_system("cannot keep memory from child processes", errno);
  return mapping;
}

/// One rank's part in `share_host_memory`. It waits only in the host's collectives, which notice a lost rank.
class HostMemorySetup {
 public:
  HostMemorySetup(Team& host, std::size_t size, const Logger& log) : host_(host), size_(size), log_(log) {}

  Mapping run(bool is_leader) {
    if (is_leader) attempt([this] { create(); });
    host_.unchecked_broadcast(bytes_of(ticket_), 0);
    if (ticket_.name == FdTicket{}.name) return {};
    for (int round = 0; round < most_sharing_rounds; ++round) {
      hand_over();
      std::uint8_t slowest = progress_;
      host_.allreduce(bytes_of(slowest), least_);
      if (slowest == failed) return {};
      if (slowest == mapped) return std::move(mapping_);
    }
    if (is_leader) give_up("other processes keep its Unix socket busy");
    return {};
  }

 private:
  static constexpr std::uint8_t failed = 0;
  static constexpr std::uint8_t waiting = 1;
  static constexpr std::uint8_t mapped = 2;

  void create() {
    file_ = create_shared_memory(size_);
    map(file_);
    ticket_ = sender_.emplace().ticket();
  }

  // The leader answers on its links after the requests were made, so it held the socket's name when they were.
  void hand_over() {
    Descriptor request;
    if (progress_ == waiting) attempt([&] { request = request_fd(ticket_); });
    std::uint8_t slowest = progress_;
    host_.reduce(bytes_of(slowest), least_);
    if (sender_ && slowest != failed && !attempt([this] { sender_->serve(file_); })) slowest = failed;
    host_.unchecked_broadcast(bytes_of(slowest), 0);
    if (request && slowest != failed) attempt([&] { map(receive_fd(request)); });
  }

  void map(const Descriptor& file) {
    mapping_ = map_shared_memory(file, size_);
    progress_ = mapped;
  }

  bool attempt(const std::function<void()>& step) try {
    step();
    return true;
  } catch (const Error& error) {
    give_up(error.what());
    return false;
  }

  void give_up(std::string_view why) {
    progress_ = failed;
    log_.warning(fmt::format("no shared memory: {}; the ranks of this host use TCP, which is slower", why));
  }

  Team& host_;
  std::size_t size_;
  const Logger& log_;
  Reduction least_ = reduction_of(DataType::uint8, Op::min);
  std::uint8_t progress_ = waiting;
  FdTicket ticket_;
  Mapping mapping_;
  // Only the leader has these.
  Descriptor file_;
  std::optional<FdSender> sender_;
};

}  // namespace

void Unmap::operator()(std::byte* memory) const noexcept { munmap(memory, size); }

Mapping map_private_memory(std::size_t size) {
  return size == 0 ? Mapping{} : map_memory(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

Descriptor create_shared_memory(std::size_t size) {
  // Growing past the limit would end the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
    raise({.message = fmt::format("it needs {} bytes, which is more than `ulimit -f` allows", size)});
  }
  Descriptor file = Descriptor::open([] { return memfd_create("rallypoint", MFD_CLOEXEC); });
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 || ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
    raise_system("cannot create it", errno);
  }
  return file;
}

Mapping map_shared_memory(const Descriptor& file, std::size_t size) { return map_memory(size, MAP_SHARED, file.get()); }

Mapping share_host_memory(Team& host, bool is_leader, std::size_t size, const Logger& log) {
  return HostMemorySetup(host, size, log).run(is_leader);
}

}  // namespace rallypoint::detail
