#include "tests/sim/launcher.hpp"

#include <algorithm>

#include "common/base/overloaded.hpp"
#include "tests/sim/cluster.hpp"

namespace rallypoint::detail::sim {

Process& Launcher::start(Program program) {
  program.launcher = name_;
  return *tasks_.emplace_back(Task{&cluster_.start(std::move(program))}).process;
}

void Launcher::step() {
  if (is_frozen || verdict) return;
  if (!cable_) {
    cable_ = cluster_.dial_tracker(zone);
    if (cable_) cluster_.send(*cable_, wire::make_hello(nonces_));
  }
  while (const auto packet = cable_ ? cluster_.receive(*cable_) : std::nullopt) {
    if (packet->message) {
      receive(*packet->message);
    } else {
      cluster_.hang_up(*std::exchange(cable_, {}));
      is_attached_ = false;
    }
  }
  if (is_attached_ && ++steps_ % 10 == 0) cluster_.send(*cable_, wire::Heartbeat{});
  for (Task& task : tasks_) {
    const Process& process = *task.process;
    if (!process.has_exited || task.unanswered || task.is_over) continue;
    const bool succeeded = process.has_succeeded && !process.program.exits_with_failure;
    task.unanswered = {.task_id = process.program.task_id,
                       .how = succeeded ? "exited with status 0" : "exited with status 1",
                       .succeeded = succeeded,
                       .can_restart = true,
                       .number = ++reports_};
    report(task);
  }
}

void Launcher::die() {
  is_frozen = true;
  cluster_.hang_up(*cable_);
}

void Launcher::receive(const wire::Message& message) {
  std::visit(Overloaded{
                 [&](const wire::Challenge& challenge) {
                   nonces_.tracker = challenge.nonce;
                   cluster_.send(*cable_, wire::Attach{.proof = nonces_.callers_proof(job_token), .launcher = name_});
                 },
                 [&](const wire::Welcome&) {
                   is_attached_ = true;
                   for (const Task& task : tasks_) report(task);
                 },
                 [&](const wire::Restart& restart) {
                   Task& task = task_of(restart.task_id);
                   if (!std::exchange(task.unanswered, {})) return;
                   task.is_over = !restart.granted;
                   if (task.is_over) return;
                   ++restarts;
                   task.process = &cluster_.start(task.process->program);
                 },
                 [&](const wire::Evict& evict) { cluster_.kill(*task_of(evict.task_id).process); },
                 [&](const wire::Failed& failed) { verdict.emplace(failed.cause); },
                 [&](const wire::Goodbye&) { verdict.emplace(); },
                 [](const auto& /*not for a launcher*/) {},
             },
             message);
}

void Launcher::report(const Task& task) {
  if (!is_attached_ || !task.unanswered) return;
  for (const wire::RelayedLeave& receipt : task.process->inbox) cluster_.send(*cable_, receipt);
  cluster_.send(*cable_, *task.unanswered);
}

Launcher::Task& Launcher::task_of(const std::string& task_id) {
  return *std::ranges::find(tasks_, task_id, [](const Task& task) { return task.process->program.task_id; });
}

}  // namespace rallypoint::detail::sim
