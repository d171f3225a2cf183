#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/handshake.hpp"
#include "tests/sim/process.hpp"

namespace rallypoint::detail::sim {

class Cluster;

/// A model of `rallypoint run`: it stays attached, reports how its workers end, and restarts those that it may.
class Launcher {
 public:
  Launcher(Cluster& cluster, std::string name) : cluster_(cluster), name_(std::move(name)) {}

  Process& start(Program program);
  void step();
  void die();

  Zone zone = 0;
  bool is_frozen = false;
  /// The outer one is empty until it has heard.
  std::optional<std::optional<Failure>> verdict;
  int restarts = 0;

 private:
  struct Task {
    Process* process;
    std::optional<wire::Exited> unanswered{};
    bool is_over = false;
  };

  void receive(const wire::Message& message);
  void report(const Task& task);
  Task& task_of(const std::string& task_id);

  Cluster& cluster_;
  std::string name_;
  std::shared_ptr<Cable> cable_;
  wire::Nonces nonces_;
  bool is_attached_ = false;
  int steps_ = 0;
  std::uint64_t reports_ = 0;
  std::list<Task> tasks_;
};

}  // namespace rallypoint::detail::sim
