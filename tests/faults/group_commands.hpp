#pragma once

#include <rallypoint/worker.hpp>

#include <list>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "guarded_call.hpp"
#include "speech.hpp"

namespace puppet {

/// A puppet's commands for groups, requests and messages. Any of them may name a `group` that `subgroup` has made.
///
/// A call with `"as": "request"` is only started, and `wait` then gives the outcome of each. One with `"as": "thread"`
/// blocks another thread, which announces its outcome as `thread {...}`.
class GroupCommands {
 public:
  static bool knows(const Json& command);
  void obey(const Json& command, rallypoint::Communicator& world, Json& reply);

 private:
  Json wait_for_requests();
  void throw_past_requests();
  Json fork_with_requests();

  std::map<std::string, rallypoint::Communicator> groups_;
  std::list<GuardedCall> requests_;
  std::vector<std::jthread> threads_;
};

}  // namespace puppet
