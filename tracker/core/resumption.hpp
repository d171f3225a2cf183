#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tracker/core/generation_record.hpp"
#include "tracker/core/roster.hpp"

namespace rallypoint::detail {

/// Finds the job's newest generation for a replacement tracker, from what the workers remember and from the earlier
/// tracker's record if there is one.
class Resumption {
 public:
  /// What is known of the newest generation that anybody has heard of.
  struct Group {
    int generation = -1;
    /// By rank; null for those who have not come.
    std::vector<Member*> members{};
    int heard = 0;
    int restarts = 0;
    bool checkpointed = false;
    bool committed = false;
    bool has_started = false;
    /// Those who have not come, if there is a record to name them.
    std::vector<GenerationRecord::Entry> absent{};
    /// No later generation can have started, so ending or continuing this one makes no second group.
    bool is_surely_newest = false;
  };

  /// Long enough for a worker's longest rest between two attempts to connect.
  static constexpr Duration time_to_redial = std::chrono::seconds(2);

  Resumption(const TrackerConfig& config, std::optional<GenerationRecord> record)
      : config_(config), record_(std::move(record)) {}

  [[nodiscard]] Group survey(Roster& roster) const;
  /// How long to wait for the rest of a group, before they count as lost.
  [[nodiscard]] Duration wait_limit(const Group& group, const Roster& roster) const;
  /// Why nothing can be done with `group` yet.
  [[nodiscard]] std::string explain_doubt(const Group& group) const;

  /// Why `group` cannot go on, if some of it are missing.
  [[nodiscard]] std::optional<Failure> explain_end(const Group& group) const;
  /// A failure that a worker has told of, and that no recovery gets past.
  [[nodiscard]] std::optional<Failure> fatal_cause() const;

  // Those who have left never come back, so the record stands in for them.
  [[nodiscard]] bool has_record() const { return record_.has_value(); }
  [[nodiscard]] bool was_committed() const { return record_ && record_->committed; }
  void add_leavers(Roster& roster, Instant now) const;
  /// By its launcher's word.
  void note_left(const std::string& task_id, const std::string& launcher, Roster& roster, Instant now) const;

  /// Keeps what a worker says before its group is known.
  void defer(const std::string& task_id, const wire::Message& message);
  void forget(const std::string& task_id);
  std::vector<std::pair<std::string, wire::Message>> take_deferred() { return std::exchange(deferred_, {}); }
  /// Keeps the report if that worker's `leave` is kept, since it must be judged after it. Returns whether it did.
  bool defer_exit(const std::string& launcher, const wire::Exited& report);
  std::vector<std::pair<std::string, wire::Exited>> take_deferred_exits() { return std::exchange(exits_, {}); }

  Instant started_at = never;
  bool has_explained_doubt = false;
  /// When a tracker that only fresh workers have come to will tell them so.
  Instant gives_up_at = never;

 private:
  void add_leaver(const GenerationRecord::Entry& entry, Roster& roster, Instant now) const;

  const TrackerConfig& config_;
  std::optional<GenerationRecord> record_;
  std::vector<std::pair<std::string, wire::Message>> deferred_;
  /// With their launchers.
  std::vector<std::pair<std::string, wire::Exited>> exits_;
};

}  // namespace rallypoint::detail
