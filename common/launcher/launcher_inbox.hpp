#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "common/net/acceptor.hpp"
#include "common/protocol/messages.hpp"

/// A worker hands its `Leave` to its launcher if the tracker did not confirm it. The message travels over an
/// abstract Unix socket named after the launcher's id, with a proof under the job's token.
namespace rallypoint::detail {

/// Never blocks. On return the message waits in the kernel, so it outlives the worker. It is dropped if no such
/// launcher listens in this network namespace.
void relay_leave(const std::string& launcher, const std::string& token, const wire::RelayedLeave& leave) noexcept;

/// Tells the launcher that this process's environment names, in the same way, that this process is joining. The kernel
/// supplies its id, as the launcher's PID namespace numbers it.
void announce_to_launcher(const std::string& token);

/// The launcher's end.
class LauncherInbox {
 public:
  using OnLeave = std::function<void(const wire::RelayedLeave&)>;

  LauncherInbox(EventLoop& loop, std::string launcher, std::string token, OnLeave on_leave);

  /// Delivers all that has been sent, without waiting for the loop's turn.
  void collect();

  /// The processes that have announced themselves under a task, oldest first.
  [[nodiscard]] std::vector<int> joined(const std::string& task_id) const;
  void forget_joined(const std::string& task_id) { joined_.erase(task_id); }

 private:
  struct Sender {
    Sender(EventLoop& loop, Descriptor accepted) : socket(std::move(accepted)), waiter(loop, socket.get()) {}
    Descriptor socket;
    FdWaiter waiter;
  };

  bool add(Descriptor socket);
  /// False if the sender has not spoken yet.
  bool read_packet(const Descriptor& sender);
  void note_joined(const std::string& task_id, const Descriptor& sender);

  EventLoop& loop_;
  std::string launcher_;
  std::string token_;
  OnLeave on_leave_;
  Descriptor listener_;
  Acceptor acceptor_;
  std::list<Sender> pending_senders_;
  std::map<std::string, std::vector<int>> joined_;
};

}  // namespace rallypoint::detail
