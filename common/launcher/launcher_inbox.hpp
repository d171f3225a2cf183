#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "common/base/descriptor.hpp"
#include "common/net/event_loop.hpp"
#include "common/protocol/messages.hpp"

/// A receipt is a worker's `Leave`, handed to its launcher because the tracker did not confirm it. It travels over an
/// abstract Unix socket named after the launcher's id, with a proof under the job's token.
namespace rallypoint {

/// Never blocks. On return the receipt waits in the kernel, so it outlives the worker. It is dropped if no such
/// launcher listens in this network namespace.
void send_receipt(const std::string& launcher, const std::string& token, const wire::RelayedLeave& leave) noexcept;

/// Tells the launcher that this process's environment names, in the same way, that this process is joining. The kernel
/// supplies its id, as the launcher's PID namespace numbers it.
void announce_to_launcher(const std::string& token);

/// The launcher's end.
class ReceiptBox {
 public:
  using OnReceipt = std::function<void(const wire::RelayedLeave&)>;

  ReceiptBox(EventLoop& loop, std::string launcher, std::string token, OnReceipt on_receipt);

  /// Delivers all that has been sent, without waiting for the loop's turn.
  void collect();

  /// The processes that have announced themselves under a task, oldest first.
  [[nodiscard]] std::vector<int> joined(const std::string& task_id) const;
  void forget_joined(const std::string& task_id) { joined_.erase(task_id); }

 private:
  struct Caller {
    Caller(EventLoop& loop, Descriptor accepted) : socket(std::move(accepted)), watcher(loop, socket.get()) {}
    Descriptor socket;
    Watcher watcher;
  };

  void await_callers();
  /// False if the caller has not spoken yet.
  bool hear(const Descriptor& caller);
  void note_joined(const std::string& task_id, const Descriptor& caller);

  EventLoop& loop_;
  std::string launcher_;
  std::string token_;
  OnReceipt on_receipt_;
  Descriptor listener_;
  Watcher watcher_;
  Timer pause_;
  std::list<Caller> silent_callers_;
  std::map<std::string, std::vector<int>> joined_;
};

}  // namespace rallypoint
