#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace rallypoint::detail {

/// A rank's copy of the newest state that it knows. If memory runs out, it stays as it was.
class Checkpoint {
 public:
  /// Makes `state` the next version.
  void advance(std::span<const std::byte> state, bool with_digest);
  /// Takes on another rank's checkpoint.
  void adopt(std::span<const std::byte> state, std::uint64_t version, std::uint64_t digest);
  /// For a checkpoint that was made without one.
  void add_digest();

  /// Zero for none.
  [[nodiscard]] std::uint64_t version() const { return version_; }
  /// Zero for none. It guards against a program's mistake, not against a member's malice.
  [[nodiscard]] std::uint64_t digest() const { return digest_; }
  [[nodiscard]] std::span<const std::byte> state() const { return {room_.get(), size_}; }

 private:
  void resize(std::size_t size);

  std::unique_ptr<std::byte[]> room_;
  std::size_t capacity_ = 0;
  std::size_t size_ = 0;
  std::uint64_t version_ = 0;
  std::uint64_t digest_ = 0;
};

}  // namespace rallypoint::detail
