#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace bench {

/// Runs one collective again and again. `round` counts the calls, so that a broadcast can rotate its root.
using Repeatable = std::function<void(long round)>;

/// What the benchmark needs of a collectives library. A call with one buffer works in place. Each library's file
/// defines `join`, and is linked with measure.cpp, so that all are timed by the same code.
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

  /// Only Rallypoint is given an `output` that is this rank's block of `input`.
  virtual void reduce_scatter(std::span<const float> /*input*/, std::span<float> /*output*/) {
    throw std::logic_error("it has no reduce-scatter");
  }
  virtual void mean(std::span<float> /*values*/) { throw std::logic_error("it has no mean"); }
  virtual void sum_list(std::span<const std::span<float>> /*list*/) { throw std::logic_error("it has no lists"); }

  virtual void alltoall(std::span<const float> /*input*/, std::span<float> /*output*/) {
    throw std::logic_error("it has no all-to-all");
  }
  virtual void send(std::span<const float> /*values*/, int /*to*/) { throw std::logic_error("it has no messages"); }
  virtual void receive(std::span<float> /*values*/, int /*source*/) { throw std::logic_error("it has no messages"); }

  /// Starts a request, and waits for it at once.
  virtual void sum_by_request(std::span<float> /*values*/) { throw std::logic_error("it has no requests"); }

  virtual void checkpoint(std::span<const float> /*state*/) { throw std::logic_error("it has no checkpoints"); }
  virtual std::vector<float> restore() { throw std::logic_error("it has no checkpoints"); }
};

std::unique_ptr<Library> join();

}  // namespace bench
