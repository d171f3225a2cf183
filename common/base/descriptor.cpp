#include "common/base/descriptor.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <vector>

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
  const auto index = static_cast<std::size_t>(number);
  if (index >= registry.is_ours.size()) registry.is_ours.resize(index + 1);
  registry.is_ours[index] = true;
  descriptor.number_ = number;
  return descriptor;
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
