#include "group_commands.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <set>
#include <stdexcept>

namespace puppet {
namespace {

Route to_route(const Json& command) {
  return {command.value("to", 0), command.value("source", rallypoint::any_source), command.value("tag", 0)};
}

/// Makes the call `times` times, and says so after each if there are several.
void block_in(rallypoint::Communicator& comm, const Json& command, Json& reply) {
  const int times = command.value("times", 1);
  for (int made = 1; made <= times; ++made) {
    reply["source"] = GuardedCall(comm, to_call(command), to_route(command), false).wait();
    if (times > 1) say("made", {{"calls", made}});
  }
}

}  // namespace

bool GroupCommands::knows(const Json& command) {
  static const std::set<std::string> names{
      "subgroup",          "send", "recv", "sendrecv", "alltoall", "wait", "poll", "exit", "throw_past_requests",
      "fork_with_requests"};
  return command.contains("group") || command.contains("as") || names.contains(command.at("do"));
}

void GroupCommands::obey(const Json& command, rallypoint::Communicator& world, Json& reply) {
  const std::string verb = command.at("do");
  const std::string manner = command.value("as", "");
  rallypoint::Communicator& comm = command.contains("group") ? groups_.at(command["group"]) : world;
  if (verb == "subgroup") {
    const std::string name = command.at("name");
    groups_.insert_or_assign(name, comm.subgroup(command.at("ranks").get<std::vector<int>>(), name));
  } else if (verb == "leave") {
    comm.leave();
  } else if (verb == "wait") {
    reply["outcomes"] = wait_for_requests();
  } else if (verb == "poll") {
    for (const GuardedCall& request : requests_) reply["done"].push_back(request.is_done());
  } else if (verb == "exit") {
    std::exit(0);
  } else if (verb == "throw_past_requests") {
    throw_past_requests();
  } else if (verb == "fork_with_requests") {
    reply["status"] = fork_with_requests();
  } else if (manner == "request") {
    requests_.emplace_back(comm, to_call(command), to_route(command), true);
  } else if (manner == "thread") {
    threads_.emplace_back(
        [&comm, command] { say("thread", attempt([&](Json& facts) { block_in(comm, command, facts); })); });
  } else {
    block_in(comm, command, reply);
  }
}

Json GroupCommands::wait_for_requests() {
  Json outcomes = Json::array();
  for (GuardedCall& request : requests_)
    outcomes.push_back(attempt([&](Json& facts) { facts["source"] = request.wait(); }));
  requests_.clear();
  return outcomes;
}

void GroupCommands::throw_past_requests() {
  const std::list<GuardedCall> unwound = std::move(requests_);
  throw std::runtime_error("thrown past requests");
}

/// The child waits for the parent's requests, and destroys them and the groups as an ending program would.
Json GroupCommands::fork_with_requests() {
  const pid_t child = fork();
  if (child == 0) {
    say("child", {{"outcomes", wait_for_requests()}});
    groups_.clear();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace puppet
