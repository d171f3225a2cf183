#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace bench {

/// Runs one collective again and again. `round` counts the calls, so that a broadcast can rotate its root.
using Repeatable = std::function<void(long round)>;

/// What the benchmark needs of a collectives library. All calls work in place on floats. Each library's file defines
/// `join`, and is linked with measure.cpp, so that all are timed by the same code.
class Library {
 public:
  virtual ~Library() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  virtual void sum(std::span<float> values) = 0;
  virtual void broadcast(std::span<float> values, int root) = 0;
  virtual void allgather(std::span<float> all) = 0;

  /// For a library that is faster when it knows the buffer beforehand.
  virtual Repeatable prepare_sum(std::span<float> values) {
    return [this, values](long /*round*/) { sum(values); };
  }

  virtual void checkpoint(std::span<const float> /*state*/) { throw std::logic_error("it has no checkpoints"); }
  virtual std::vector<float> restore() { throw std::logic_error("it has no checkpoints"); }
};

std::unique_ptr<Library> join();

}  // namespace bench
