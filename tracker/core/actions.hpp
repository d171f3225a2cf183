#pragma once

#include <rallypoint/log.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/connection_id.hpp"
#include "common/protocol/actions.hpp"
#include "tracker/core/generation_record.hpp"

/// What the tracker's core wants done.
namespace rallypoint::detail::action {

/// The connection has proved the token.
struct Admit {
  ConnectionId id;
};
/// Close the connection once it has heard what was sent.
struct Dismiss {
  ConnectionId id;
};
/// Answer with wire::Printed once it has been written.
struct RelayPrint {
  ConnectionId from;
  std::string text;
};
/// Store this before carrying out the actions that follow. If that fails, cancel the job instead, unless it is over.
struct Save {
  GenerationRecord record;
};
/// Given once. No failure means success.
struct Verdict {
  std::optional<Failure> failure;
};

using OfTracker = std::variant<Send, Admit, Dismiss, Log, RelayPrint, Save, Verdict>;

/// The actions that have yet to be carried out, in order.
class Outbox {
 public:
  /// What could fill the log.
  enum class Topic { refusal, last_calls, lingering, cycle };

  void add(OfTracker action) { actions_.push_back(std::move(action)); }
  void send(ConnectionId to, wire::Message message) {
    if (to != 0) add(Send{to, std::move(message)});
  }
  void log(LogLevel level, std::string text) { add(Log{level, std::move(text)}); }
  /// Gives 1 the first time that the topic comes up.
  std::uint64_t count(Topic topic) { return ++counts_[topic]; }
  std::vector<OfTracker> take() { return std::exchange(actions_, {}); }

  /// Probes are numbered through the whole job, so that an answer shows which it has followed.
  std::uint64_t next_probe() { return ++probes_; }
  [[nodiscard]] std::uint64_t last_probe() const { return probes_; }

  // Answers that must follow a Save, so that one write will do for many.
  void hold(ConnectionId to, wire::Message answer) { held_.push_back({to, std::move(answer)}); }
  [[nodiscard]] bool holds_answers() const { return !held_.empty(); }
  void release() {
    for (Send& answer : std::exchange(held_, {})) send(answer.to, std::move(answer.message));
  }

 private:
  std::vector<OfTracker> actions_;
  std::vector<Send> held_;
  std::map<Topic, std::uint64_t> counts_;
  std::uint64_t probes_ = 0;
};

}  // namespace rallypoint::detail::action
