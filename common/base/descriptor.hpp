#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <utility>

namespace rallypoint::detail {

/// Held across `fork`, so that what it guards is whole and unlocked in the child. Hold it only briefly.
std::mutex& fork_mutex();

/// Remembers which process made an object. In a forked child, such an object must refuse calls and must not be
/// destroyed: its threads are gone and its locks may be held.
class ForkGuard {
 public:
  ForkGuard();
  [[nodiscard]] bool inherited() const noexcept;

 private:
  unsigned forks_;
};

/// A file descriptor that a forked child does not keep. Otherwise the child would hold a dead parent's connections
/// open, and hide its death.
class Descriptor {
 public:
  Descriptor() = default;
  /// Runs `open`, which must not block, where no fork can come between it and the registration. If it returns -1, the
  /// result is empty and errno is as `open` left it.
  static Descriptor open(const std::function<int()>& open);
  /// Two connected sockets that never block. Throws `system`.
  static std::array<Descriptor, 2> open_pair();

  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)), fork_guard_(other.fork_guard_) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    std::swap(fork_guard_, other.fork_guard_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }

 private:
  int number_ = -1;
  ForkGuard fork_guard_;
};

/// Whether this process could open that many more.
bool has_spare_descriptors(std::size_t count);

}  // namespace rallypoint::detail
