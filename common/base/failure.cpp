#include "common/base/failure.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <cerrno>
#include <system_error>

#include "common/base/text.hpp"

namespace rallypoint::detail {

std::string describe(const WorkerId& who) {
  std::string task = who.task_id.empty() ? "" : "task " + in_quotes(who.task_id);
  if (!who.host.empty()) task += (task.empty() ? "on " : " on ") + printable(who.host);
  if (!who.rank) return who.task_id.empty() ? std::string(trim("a worker " + task)) : task;
  return task.empty() ? fmt::format("rank {}", *who.rank) : fmt::format("rank {} ({})", *who.rank, task);
}

Failure blame(ErrorCode code, const WorkerId& culprit, std::string_view what, std::optional<int> other_rank) {
  return {code, fmt::format("{} {}", describe(culprit), what), culprit.rank, culprit.task_id, culprit.host, other_rank};
}

Failure to_failure(const Error& error) {
  return {error.code(), error.what(), error.rank(), error.task_id(), error.host(), error.other_rank()};
}

Error to_error(const Failure& failure) {
  return {failure.code, failure.message, failure.rank, failure.task_id, failure.host, failure.other_rank};
}

void raise(const Failure& failure) { throw to_error(failure); }

void reject_argument(const std::string& message) { throw Error(ErrorCode::invalid_argument, message); }

void raise_system(std::string_view what, int error_number) {
  throw Error(ErrorCode::system, fmt::format("{}: {}", what, system_message(error_number)));
}

std::string system_message(int error_number) {
  std::string text = std::generic_category().message(error_number);
  rlimit limit{};
  if (error_number != EMFILE || getrlimit(RLIMIT_NOFILE, &limit) != 0) return text;
  return fmt::format("{}; this process is out of file descriptors: raise `ulimit -n`, which is {}", text,
                     limit.rlim_cur);
}

}  // namespace rallypoint::detail
