#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <chrono>
#include <vector>

#include "common/base/descriptor.hpp"
#include "common/base/failure.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// Ends one thread's sleep on sockets. A ring that comes before the sleep ends it too.
class Bell {
 public:
  Bell() : event_(Descriptor::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
    if (!event_) raise_system("cannot create an eventfd", errno);
  }

  /// Safe from any thread.
  void ring() const noexcept { eventfd_write(event_.get(), 1); }

  /// Empties `watched`.
  void sleep(std::vector<pollfd>& watched, Duration limit) const {
    watched.push_back({event_.get(), POLLIN, 0});
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(std::max(limit, Duration{})).count();
    poll(watched.data(), watched.size(), static_cast<int>(milliseconds));
    if (eventfd_t rings = 0; watched.back().revents != 0) eventfd_read(event_.get(), &rings);
    watched.clear();
  }

 private:
  Descriptor event_;
};

}  // namespace rallypoint::detail
