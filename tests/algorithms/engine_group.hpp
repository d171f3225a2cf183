#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/algorithms/layouts.hpp"
#include "worker/transport/engine.hpp"

namespace rallypoint::detail::testing {

/// Real engines on threads, linked by socket pairs, with no tracker to tell them anything.
class EngineGroup {
 public:
  /// Each rank's watch calls this.
  std::function<void(int rank)> on_watch = [](int /*rank*/) {};

  EngineGroup(
      const std::vector<int>& hosts, int cpus, bool shared_memory, const std::function<void()>& before_start = [] {}) {
    const Topology topology = topology_of(hosts, cpus, shared_memory);
    const int world_size = static_cast<int>(hosts.size());
    std::vector<std::vector<PeerSocket>> sockets(world_size);
    for (int rank = 0; rank < world_size; ++rank) {
      for (const int peer : topology.peers(rank)) {
        if (peer < rank) continue;
        auto [ours, theirs] = socket_pair();
        sockets[rank].push_back({peer, std::move(ours)});
        sockets[peer].push_back({rank, std::move(theirs)});
      }
      engines_.push_back(make_socket_engine(topology.placement(rank), std::move(sockets[rank]), {}, streams_of(rank),
                                            [this, rank] { on_watch(rank); }, {}));
    }
    before_start();
    run([](int /*rank*/, Engine& engine) { engine.start(); });
  }

  /// The engines of an in-memory group.
  explicit EngineGroup(int world_size) {
    const std::shared_ptr<InMemoryTransport> threads = make_in_memory_transport(world_size);
    for (int rank = 0; rank < world_size; ++rank) {
      engines_.push_back(make_in_memory_engine(threads, rank, [this, rank] { on_watch(rank); }));
    }
  }

  [[nodiscard]] int size() const { return static_cast<int>(engines_.size()); }
  Engine& operator[](int rank) { return *engines_[rank]; }
  /// As when a process dies: its sockets close without a word.
  void kill(int rank) { engines_[rank].reset(); }

  /// Runs `body` for each living rank at once, and rethrows what the lowest rank threw.
  void run(const std::function<void(int rank, Engine& engine)>& body) {
    std::vector<std::exception_ptr> errors(engines_.size());
    std::vector<std::thread> threads;
    for (int rank = 0; rank < size(); ++rank) {
      if (!engines_[rank]) continue;
      threads.emplace_back([&, rank] {
        try {
          body(rank, *engines_[rank]);
        } catch (...) {
          errors[rank] = std::current_exception();
          engines_[rank]->close(Failure{.message = "the test failed on another rank"});
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  }

 private:
  /// Like a worker's, a stream is there only once the higher rank has asked for it. The ranks differ in their counts.
  StreamSupply streams_of(int rank) {
    const auto take = [this, rank](int peer, int first, int end) {
      const std::lock_guard lock(mutex_);
      for (int stream = first; stream < end && rank > peer; ++stream) {
        std::tie(streams_[{rank, peer, stream}], streams_[{peer, rank, stream}]) = socket_pair();
      }
      std::vector<Descriptor> taken;
      for (int stream = first; stream < end && streams_.contains({rank, peer, end - 1}); ++stream) {
        taken.push_back(std::move(streams_.at({rank, peer, stream})));
      }
      return taken;
    };
    return {.count = std::array{3, 1, 2}[rank % 3], .take = take};
  }

  static std::pair<Descriptor, Descriptor> socket_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) != 0) raise_system("socketpair", errno);
    return {Descriptor::open([&] { return ends[0]; }), Descriptor::open([&] { return ends[1]; })};
  }

  std::mutex mutex_;
  /// By the rank that holds this end, its peer, and the stream's number.
  std::map<std::array<int, 3>, Descriptor> streams_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

inline Operation sum_of(std::vector<std::uint32_t>& values) {
  return {.call = {.kind = CallKind::allreduce, .count = values.size(), .type = DataType::uint32},
          .output = std::as_writable_bytes(std::span(values))};
}

}  // namespace rallypoint::detail::testing
