#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "common/net/connection_table.hpp"
#include "tracker/core/job_status.hpp"
#include "tracker/server/long_wait_log.hpp"
#include "tracker/settings/tracker_config.hpp"

namespace rallypoint::detail {

/// The tracker's one port. It answers HTTP itself, and passes every other connection's bytes to `handlers`.
class PortDemux {
 public:
  /// Gives nothing until the status is ready.
  using PendingStatus = std::function<std::optional<JobStatus>()>;

  /// Listens as `host`, `port` and `advertise` say. `ask_for_stacks` is empty where the protocol has no such question.
  PortDemux(EventLoop& loop, const TrackerConfig& config, std::function<JobStatus()> status,
            ConnectionTable::Handlers handlers, std::function<PendingStatus()> ask_for_stacks = {});

  /// What workers dial.
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] const Descriptor& listener() const { return listeners_.front(); }
  ConnectionTable& connections() { return connections_; }
  /// Use this and not the table's own, so that we forget the connection too.
  void close(ConnectionId id);

 private:
  struct Client {
    bool speaks_http = false;
    bool answered = false;
    std::string request{};
  };

  void on_data(ConnectionId id, std::string_view bytes);
  void on_close(ConnectionId id, const std::string& reason);
  void answer(ConnectionId id, const std::function<JobStatus()>& status);
  void answer_those_waiting();

  std::string viewing_key_;
  std::function<JobStatus()> status_;
  ConnectionTable::Handlers handlers_;
  std::function<PendingStatus()> ask_for_stacks_;
  std::vector<Descriptor> listeners_;
  Address address_;
  std::unordered_map<ConnectionId, Client> clients_;
  std::unordered_map<ConnectionId, PendingStatus> waiting_for_stacks_;
  Timer stacks_timer_;
  ConnectionTable connections_;
  LongWaitLog long_wait_log_;
};

}  // namespace rallypoint::detail
