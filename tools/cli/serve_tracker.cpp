#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "children.hpp"
#include "console.hpp"
#include "job.hpp"
#include "shutdown.hpp"

namespace rallypoint::cli {
namespace {

using namespace std::chrono_literals;

/// Values that a shell would not take literally are quoted, so that `. FILE` is safe.
std::string as_lines(const Environment& environment) {
  std::string lines;
  for (const auto& [name, value] : environment) {
    std::string quoted;
    for (const char c : value) quoted += c == '\'' ? "'\\''" : std::string(1, c);
    const bool plain = value.find_first_of(" \t\n'\"\\$`;&|<>()~") == std::string::npos;
    lines += plain ? fmt::format("{}={}\n", name, value) : fmt::format("{}='{}'\n", name, quoted);
  }
  return lines;
}

/// A reader sees the whole file or none of it, and only its owner can be that reader.
void write_private_file(const std::string& path, std::string_view text) {
  const std::string failure = "cannot write " + harmless(path);
  std::string draft = path + ".XXXXXX";
  const File file(mkostemp(draft.data(), O_CLOEXEC), failure);
  if (write_all(file.get(), text) && rename(draft.c_str(), path.c_str()) == 0) return;
  const int error = errno;
  unlink(draft.c_str());
  throw std::system_error(error, std::generic_category(), failure);
}

void publish_environment(Environment environment, const TrackerOptions& options, const TrackerSettings& settings) {
  if (options.env_file) {
    write_private_file(*options.env_file, as_lines(environment));
  } else if (options.command.empty() || options.json) {
    // Output ends up in logs, so a token appears there only when the workers could get it in no other way.
    if (token_is_given(settings) || !options.command.empty()) environment.erase("RALLYPOINT_TOKEN");
    show(options.json ? to_json(environment) + "\n" : as_lines(environment));
  }
}

int report(const JobView& verdict) {
  if (verdict.succeeded()) return exit_success;
  say("the job failed: " + verdict.failure);
  return exit_job_failed;
}

int serve_alone(Tracker& tracker, Job& job, Events& events) {
  std::optional<int> interruption;
  while (true) {
    if (const auto signal = events.wait({}); signal && signal->asks_to_end()) {
      interruption = signal->number;
      tracker.stop("the tracker got " + signal_name(signal->number));
    } else if (signal && signal->number == SIGTSTP) {
      raise(SIGSTOP);
    }
    if (const auto verdict = job.take_news()) {
      const int status = report(*verdict);
      return interruption && status != exit_success ? 128 + *interruption : status;
    }
  }
}

/// Ends a job whose launcher has gone, unless it is ending anyway.
JobView verdict_after_exit(Tracker& tracker, const std::string& program, const Exit& exit) {
  JobView job = parse_status(tracker.status());
  if (job.ended()) return job;
  try {
    // The last workers' goodbyes, or the news of their deaths, may still be on the way from other hosts.
    if (!job.workers.empty()) static_cast<void>(tracker.wait(500ms));
  } catch (const Error&) {
    return parse_status(tracker.status());
  }
  std::string reason = fmt::format("{} {} before the job had ended", harmless(program), exit.how);
  if (job.phase == "gathering") {
    reason += fmt::format(": {} of {} joined; was the environment passed on?", job.workers.size(), job.expected);
  }
  tracker.stop(reason);
  return parse_status(tracker.status());
}

int serve_command(Tracker& tracker, Job& job, const TrackerOptions& options, Children& children, Events& events) {
  // On a terminal it stays in the foreground with us, where ssh can ask for a password. SIGTERM lets a launcher such as
  // srun end its tasks on other hosts if we die.
  const bool own_group = tcgetpgrp(STDIN_FILENO) != getpgrp();
  try {
    children.start({.command = options.command,
                    .environment = environment_for_children(tracker.worker_env()),
                    .own_group = own_group,
                    .orphan_signal = SIGTERM});
  } catch (const std::system_error& error) {
    throw std::runtime_error("the command " + exit_of_failed_start(error).how);
  }

  Shutdown shutdown(children, Seconds(options.grace_seconds));
  std::vector<std::pair<pid_t, Exit>> ended;
  for (; ended.empty(); ended = children.reap()) {
    if (const auto signal = events.wait(shutdown.next_step())) {
      shutdown.on_signal(*signal, /*have_it_already=*/signal->from_terminal && !own_group);
    }
    if (const auto verdict = job.take_news(); verdict && verdict->failed()) shutdown.begin();
    shutdown.advance();
  }

  const Exit& exit = ended.front().second;
  const JobView verdict = verdict_after_exit(tracker, options.command.front(), exit);
  if (verdict.succeeded() && exit.status == 0) return exit_success;
  if (verdict.succeeded()) {
    say(fmt::format("the workers finished, but {} {}", harmless(options.command.front()), exit.how));
  }
  report(verdict);
  const auto interruption = shutdown.interruption();
  return interruption ? 128 + *interruption : exit_job_failed;
}

}  // namespace

int serve_tracker(const TrackerOptions& options) {
  TrackerSettings settings = parse_settings(options.settings);
  // Arrivals and the status page's address are what one starts a tracker by hand to see.
  if (!settings.log_level && !variable("RALLYPOINT_LOG_LEVEL")) settings.log_level = "info";
  if (!settings.workers) throw UsageError("say how many workers the job has, as in: rallypoint tracker -n 4");
  Events events;
  std::optional<Children> children;
  if (!options.command.empty()) children.emplace();
  Tracker tracker(settings);
  const auto job = follow_own_tracker(tracker, settings, /*follow_closely=*/false, events);
  publish_environment(tracker.worker_env(), options, settings);
  return children ? serve_command(tracker, *job, options, *children, events) : serve_alone(tracker, *job, events);
}

}  // namespace rallypoint::cli
