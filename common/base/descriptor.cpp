#include "common/base/descriptor.hpp"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <vector>

#include "common/base/failure.hpp"

namespace rallypoint::detail {
namespace {

// Written only in a child that has no other thread yet.
unsigned forks_above_us = 0;

struct Registry {
  std::mutex mutex;
  std::vector<bool> is_ours;

  // Never destroyed: a fork or a close may come while the process runs its exit handlers.
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Registry() {
    pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                   [] { instance().close_all_in_child(); });
  }

  int add(int number) {
    const auto index = static_cast<std::size_t>(number);
    if (index >= is_ours.size()) is_ours.resize(index + 1);
    is_ours[index] = true;
    return number;
  }

  // Plain `close`: `shutdown`, or a change to an epoll set, would reach the parent's connection too.
  void close_all_in_child() {
    for (std::size_t number = 0; number < is_ours.size(); ++number) {
      if (is_ours[number]) ::close(static_cast<int>(number));
    }
    is_ours.clear();
    ++forks_above_us;
    mutex.unlock();
  }
};

}  // namespace

std::mutex& fork_mutex() { return Registry::instance().mutex; }

ForkGuard::ForkGuard() : forks_(forks_above_us) { Registry::instance(); }

bool ForkGuard::inherited() const noexcept { return forks_ != forks_above_us; }

Descriptor Descriptor::open(const std::function<int()>& open) {
  Descriptor descriptor;
  Registry& registry = Registry::instance();
  const std::lock_guard lock(registry.mutex);
  const int number = open();
  if (number < 0) return descriptor;
  descriptor.number_ = registry.add(number);
  return descriptor;
}

std::array<Descriptor, 2> Descriptor::open_pair() {
  std::array<Descriptor, 2> pair;
  pair[0] = open([&] {
    std::array<int, 2> numbers{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, numbers.data()) != 0) return -1;
    pair[1].number_ = Registry::instance().add(numbers[1]);
    return numbers[0];
  });
  if (!pair[0]) raise_system("cannot open 2 more descriptors", errno);
  return pair;
}

bool has_spare_descriptors(std::size_t count) {
  std::vector<Descriptor> spares;
  while (spares.size() < count) {
    if (!spares.emplace_back(Descriptor::open([] { return eventfd(0, EFD_CLOEXEC); }))) return false;
  }
  return true;
}

Descriptor::~Descriptor() {
  if (number_ < 0 || fork_guard_.inherited()) return;
  const int pending_error = errno;
  Registry& registry = Registry::instance();
  const std::lock_guard lock(registry.mutex);
  registry.is_ours[static_cast<std::size_t>(number_)] = false;
  ::close(number_);
  errno = pending_error;
}

}  // namespace rallypoint::detail
